//! Operators that placewise lacks, handed whole to a provider that knows ONNX.

use placewise_program::tensor::{DType, Tensor};

use super::Fault;

/// A dense, row-major value in the host's memory.
#[derive(Clone, Copy, Debug)]
pub struct ForeignInput<'a> {
    pub dtype: DType,
    pub shape: &'a [usize],
    /// Aligned to the element.
    pub bytes: &'a [u8],
}

/// A loaded model. The shapes of its results are known only once it has run. Several threads may run it at once.
pub trait ForeignExecutable: Send + Sync {
    /// Takes and gives values in the model's order.
    fn run(&self, inputs: &[ForeignInput<'_>]) -> Result<Vec<Tensor>, Fault>;
}
