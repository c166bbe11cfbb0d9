//! Runs an offer that updates its output in place.

use placewise_providers::contract::{Buffers, Executable, Fault, Queue};

/// Fills the output with the data first, unless the schedule has given both one buffer.
pub(super) struct InPlace(pub Box<dyn Executable>);

// SAFETY: the copy writes all of the output, and the update nothing else.
unsafe impl Executable for InPlace {
    unsafe fn run(&self, queue: &mut dyn Queue, buffers: Buffers<'_>) -> Result<(), Fault> {
        let (data, result) = (buffers.inputs[0], buffers.outputs[0]);
        // SAFETY: the caller's promise. Such an offer reads and writes its device's own memory.
        unsafe {
            if data != result {
                queue.copy(data, result)?;
            }
            self.0.run(queue, buffers)
        }
    }
}
