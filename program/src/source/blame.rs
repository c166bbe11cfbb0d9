//! Says at which operator, and with what inputs, lowering has stopped.

use super::staging::Staging;
use super::{Action, LowerError};
use crate::ProgramError;
use crate::lower::Stop;

impl Staging<'_> {
    pub(super) fn blame(&self, stop: Stop) -> LowerError {
        let contents = &self.program.0;
        let step = contents
            .body
            .steps
            .get(self.position)
            .or(contents.body.steps.last());
        // A gradient's inputs are all that its forward pass reads.
        let operands = step
            .iter()
            .filter(|step| !matches!(step.action, Action::Gradient(_)))
            .flat_map(|step| step.inputs.iter().flatten())
            .filter_map(|&var| self.cx.get(var));
        let inputs: Vec<_> = operands
            .map(|operand| format!("{} {:?}", operand.dtype, operand.shape()))
            .collect();
        LowerError {
            operator: contents.sources[step.map_or(0, |step| step.source.0 as usize)].clone(),
            cause: match stop {
                Stop::Fault(cause) => *cause,
                Stop::Unpadded => ProgramError::invalid("it needs exact sizes"),
                Stop::Needs(_) | Stop::Unread => ProgramError::invalid("an input could not be read"),
            },
            inputs: if inputs.is_empty() {
                String::new()
            } else {
                format!(" (its inputs: {})", inputs.join(", "))
            },
        }
    }
}
