//! Operators that placewise lacks, run as the model states them. There is no reference to compare them with.

use placewise_program::ProgramError;
use placewise_program::tensor::Tensor;

use super::session::{Pool, Session, Settings, describe};
use super::value::Value;
use crate::contract::{Fault, ForeignExecutable, ForeignInput, Span};

pub(super) struct ForeignSession(Session);

impl ForeignSession {
    pub fn load(settings: Settings, model: &[u8]) -> Result<Self, Fault> {
        Session::load(settings, Pool::Shared, model, &[])
            .map(Self)
            .map_err(|error| Fault::Prepare(describe(&error)))
    }

    fn results(&self, inputs: &[ForeignInput<'_>]) -> ort::Result<Vec<Tensor>> {
        // SAFETY: the bytes are borrowed for longer than the values live, and ONNX Runtime checks their length.
        let lend = |input: &ForeignInput<'_>| unsafe {
            self.0.lend(Span::of(input.bytes), input.dtype, input.shape)
        };
        let given: Vec<_> = inputs.iter().map(lend).collect::<Result<_, _>>()?;
        let mut made: Vec<_> = (0..self.0.output_count()).map(|_| None).collect();
        self.0.run(&given, &mut made)?;
        made.iter()
            .map(|value| {
                copy(
                    value
                        .as_ref()
                        .ok_or_else(|| ort::Error::new("a result is missing"))?,
                )
            })
            .collect()
    }
}

fn copy(value: &Value) -> ort::Result<Tensor> {
    let (dtype, shape, bytes) = value.contents()?;
    let fill = |target: &mut [u8]| {
        target.copy_from_slice(bytes);
        Ok::<_, ProgramError>(())
    };
    Tensor::build(dtype, &shape, fill).map_err(ort::Error::wrap)
}

impl ForeignExecutable for ForeignSession {
    fn run(&self, inputs: &[ForeignInput<'_>]) -> Result<Vec<Tensor>, Fault> {
        self.results(inputs)
            .map_err(|error| Fault::Failed(describe(&error)))
    }
}
