//! Prepares checked schedules and runs them.

mod binding;
mod counters;
mod divided;
mod execution;
mod frame;
mod in_place;
mod interrupts;
mod ops;
mod prepare;
mod replay;
mod successor;
mod timing;
mod tune;
mod verify;

use std::sync::Arc;

use web_time::Instant;

pub(crate) use binding::{OutputBuffer, Tensors};
pub use counters::Counters;
#[cfg(test)]
pub(crate) use execution::{Execution, Progress};
pub(crate) use execution::{Invocation, ProfilingLevel, run};
pub(crate) use frame::Frame;
pub use interrupts::Cancellation;
pub(crate) use interrupts::Interrupts;
pub(crate) use prepare::{PrepareError, PreparedSchedule};
pub(crate) use successor::Successor;
pub use timing::{Event, EventKind};
pub(crate) use timing::{attribute_times, events, launch_times};
pub(crate) use tune::{PreparedRivals, RivalTimes};

use crate::devices::{DeviceId, Devices, MemoryId};
use crate::error::Result;
use crate::memory::{Memories, Memory};
use counters::LiveCounters;
use frame::FramePool;

/// Nanoseconds since any fixed moment.
pub(crate) type Clock = Arc<dyn Fn() -> u64 + Send + Sync>;

/// All that running a schedule needs. An engine has one, which all its programs share.
pub(crate) struct Executor {
    /// Its queues and captured graphs are dropped before the memories.
    pub frames: FramePool,
    pub memories: Memories,
    pub devices: Devices,
    pub counters: LiveCounters,
    pub clock: Clock,
}

impl Executor {
    pub fn new(devices: Devices, clock: Option<Clock>) -> Self {
        let start = Instant::now();
        Self {
            frames: FramePool::default(),
            memories: Memories::default(),
            devices,
            counters: LiveCounters::default(),
            clock: clock.unwrap_or_else(|| Arc::new(move || start.elapsed().as_nanos() as u64)),
        }
    }

    pub fn now_ns(&self) -> u64 {
        (self.clock)()
    }

    /// A memory whose device is known to be running, as are those of a prepared schedule.
    #[inline]
    pub fn memory(&self, memory: MemoryId) -> &Arc<Memory> {
        self.memories
            .get(&self.devices, memory)
            .expect("its device was started")
    }

    /// The memory that a device keeps its values in, if it is running.
    pub fn memory_of(&self, device: DeviceId) -> Option<&Arc<Memory>> {
        self.memories.get(&self.devices, self.devices[device].memory)
    }

    /// Starts the device that a user's name means, and returns its memory.
    pub fn memory_named(&self, device: &str) -> Result<&Arc<Memory>> {
        let device = self.devices.named(device)?;
        self.devices.require(device.id)?;
        Ok(self.memory(device.memory))
    }
}
