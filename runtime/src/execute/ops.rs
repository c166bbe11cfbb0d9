//! Puts one of a schedule's ops on a queue.

use placewise_providers::contract::{Fault, Queue, Span};

use super::PreparedSchedule;
use crate::devices::Direction;
use crate::schedule::Op;

/// # Safety
///
/// `spans` are those of the schedule's slots, and stay valid until the queue has been drained or waited for. The queue
/// is the op's device's, and the ops before it have been performed, so the checker has proved the rest of what the
/// contract asks.
#[inline]
pub(super) unsafe fn enqueue(
    prepared: &PreparedSchedule,
    op: &Op,
    spans: &[Span],
    queue: &mut dyn Queue,
) -> Result<(), Fault> {
    // SAFETY: the caller's promise.
    unsafe {
        match op {
            Op::Launch(launch) => prepared.kernels[*launch]
                .executable
                .run(queue, prepared.buffers(*launch, spans)),
            Op::Copy(copy) if spans[copy.from].bytes == 0 => Ok(()),
            Op::Copy(copy) => match copy.link.direction {
                Direction::Upload => queue.upload(spans[copy.from], spans[copy.to]),
                Direction::Download => queue.download(spans[copy.from], spans[copy.to]),
                Direction::ToPeer => queue.copy_to_peer(spans[copy.from], spans[copy.to]),
            },
            Op::Prefetch(copy) => queue.prefetch(spans[copy.from], spans[copy.to], copy.event()),
            Op::WaitForEvent(_, event) => queue.wait_for(*event),
            Op::Concurrent(_) | Op::Replay(_) | Op::Wait(_) => {
                unreachable!("an execution performs these itself")
            }
        }
    }
}
