//! Internal to placewise: tensors, the program IR, regions and ONNX import.
