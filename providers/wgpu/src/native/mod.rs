//! Opening a device and waiting for it, where a thread may block.

mod adapter;

use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::Duration;

use placewise_contract::Fault;

use crate::Handles;
use crate::context::{Context, ErrorScopes};

#[derive(Clone, Debug, Default)]
pub struct WgpuOptions {
    /// The caller's own device. Without one, the best adapter is opened.
    pub device: Option<Handles>,
}

/// What a context keeps in order to wait, which here is nothing.
pub(crate) struct Waiter;

impl WgpuOptions {
    pub(crate) fn is_open(&self) -> bool {
        self.device.is_some()
    }

    pub(crate) fn may_have_gpu(&self) -> bool {
        self.is_open() || adapter::may_have_gpu()
    }

    pub(crate) fn open(&self) -> Result<(Handles, Waiter), Fault> {
        Ok((self.device.clone().map_or_else(adapter::open, Ok)?, Waiter))
    }
}

impl Waiter {
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        pollster::block_on(future)
    }
}

impl Context {
    pub fn is_lost(&self) -> bool {
        self.device.as_core().is_some_and(|core| !core.is_valid())
    }

    /// Errors are known at once here, so none is left for [`Self::finish`].
    pub fn check_soon(&self, scopes: ErrorScopes) -> Result<(), Fault> {
        self.check(scopes)
    }

    /// Waits for all submitted work, and runs its callbacks.
    pub fn finish(&self) -> Result<(), Fault> {
        // `wgpu::Device::poll` panics if the device is lost, where the core returns the error.
        let core = self
            .device
            .as_core()
            .ok_or_else(|| Fault::Failed("the device is not native".into()))?;
        let wait = wgpu::wgt::PollType::Wait {
            submission_index: None,
            timeout: None,
        };
        self.checked(0, || core.poll(wait))?
            .map(drop)
            .map_err(|error| Fault::Lost(error.to_string()))
    }

    /// Waits for all submitted work, and maps the start of a buffer for reading.
    pub fn map(
        &self,
        buffer: &wgpu::Buffer,
        bytes: u64,
    ) -> Result<Result<(), wgpu::BufferAsyncError>, Fault> {
        let (sender, receiver) = sync_channel(1);
        self.checked(0, || {
            buffer.map_async(wgpu::MapMode::Read, ..bytes, move |mapped| {
                _ = sender.send(mapped)
            })
        })?;
        // Another thread's wait may be the one that runs the callback.
        loop {
            self.finish()?;
            match receiver.recv_timeout(Duration::from_millis(1)) {
                Err(RecvTimeoutError::Timeout) => {}
                received => return Ok(received.unwrap_or(Err(wgpu::BufferAsyncError))),
            }
        }
    }
}
