"""Runs ONNX models where they are cheapest, on the CPU or a GPU, and says why.

    model = placewise.load("model.onnx")
    outputs = model(input_ids=ids)
    print(model.explain(input_ids=ids))

`placewise.onnxruntime` has ONNX Runtime's interface, `placewise.placement` is the planner alone, and
`placewise.ray` has a predictor for Ray Data.
"""

from . import placement
from ._errors import (
    CancelledError,
    DeadlineExceededError,
    DeviceFailedError,
    DeviceMissingError,
    Error,
    FormatError,
    InputError,
    ModelNotFoundError,
    NoPlanError,
    OptionsError,
    OutOfMemoryError,
    PlacewiseWarning,
    ProgramError,
    ValueLostError,
)
from ._load import load
from ._machine import Device, calibrate, devices
from ._model import Counters, Model, Port
from ._native import VERSION, Cancellation, Tensor
from ._outputs import Outputs, State
from ._plan import Explanation, Plan

__version__ = VERSION

__all__ = [
    "Cancellation",
    "CancelledError",
    "Counters",
    "DeadlineExceededError",
    "Device",
    "DeviceFailedError",
    "DeviceMissingError",
    "Error",
    "Explanation",
    "FormatError",
    "InputError",
    "Model",
    "ModelNotFoundError",
    "NoPlanError",
    "OptionsError",
    "OutOfMemoryError",
    "Outputs",
    "PlacewiseWarning",
    "Plan",
    "Port",
    "ProgramError",
    "State",
    "Tensor",
    "ValueLostError",
    "calibrate",
    "devices",
    "load",
    "placement",
]
