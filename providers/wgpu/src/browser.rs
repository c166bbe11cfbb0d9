//! Opening a device and waiting for it in a browser, where every answer is a promise.

use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use futures_channel::oneshot;
use placewise_contract::Fault;

use crate::Handles;
use crate::context::{Context, ErrorScopes, lock};

/// Returns when the future has, and lets the event loop run meanwhile.
pub type BlockOn = fn(Pin<&mut dyn Future<Output = ()>>);

/// What the package around the module does for the provider.
#[derive(Clone)]
pub struct WgpuOptions {
    pub open: Arc<dyn Fn() -> Result<Handles, Fault> + Send + Sync>,
    /// Whether opening costs nothing, since the page has lent its device.
    pub is_open: bool,
    pub block_on: BlockOn,
}

pub(crate) struct Waiter {
    block_on: BlockOn,
    is_lost: Arc<AtomicBool>,
    /// Each answer is a round trip to the browser's GPU process, so those that can wait are taken together.
    unchecked: Mutex<Vec<ErrorScopes>>,
}

impl WgpuOptions {
    pub(crate) fn is_open(&self) -> bool {
        self.is_open
    }

    pub(crate) fn may_have_gpu(&self) -> bool {
        true
    }

    pub(crate) fn open(&self) -> Result<(Handles, Waiter), Fault> {
        let ((device, queue), is_lost) = ((self.open)()?, Arc::new(AtomicBool::new(false)));
        let flag = is_lost.clone();
        device.set_device_lost_callback(move |_, _| flag.store(true, Relaxed));
        Ok((
            (device, queue),
            Waiter {
                block_on: self.block_on,
                is_lost,
                unchecked: Mutex::default(),
            },
        ))
    }
}

impl Waiter {
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let mut output = None;
        (self.block_on)(pin!(async { output = Some(future.await) }));
        output.expect("the future has ended")
    }
}

impl Context {
    pub fn is_lost(&self) -> bool {
        self.waiter.is_lost.load(Relaxed)
    }

    /// Leaves the errors for [`Self::finish`].
    pub fn check_soon(&self, scopes: ErrorScopes) -> Result<(), Fault> {
        lock(&self.waiter.unchecked).push(scopes);
        Ok(())
    }

    /// Waits for all submitted work.
    pub fn finish(&self) -> Result<(), Fault> {
        let (sender, receiver) = oneshot::channel();
        self.queued(0, || {
            self.queue.on_submitted_work_done(move || _ = sender.send(()))
        })?;
        _ = self.waiter.block_on(receiver);
        self.check_all()
    }

    /// Waits for the work that writes a buffer, and maps its start for reading.
    pub fn map(
        &self,
        buffer: &wgpu::Buffer,
        bytes: u64,
    ) -> Result<Result<(), wgpu::BufferAsyncError>, Fault> {
        let (sender, receiver) = oneshot::channel();
        self.queued(0, || {
            buffer.map_async(wgpu::MapMode::Read, ..bytes, move |mapped| {
                _ = sender.send(mapped)
            })
        })?;
        let mapped = self
            .waiter
            .block_on(receiver)
            .unwrap_or(Err(wgpu::BufferAsyncError));
        // A map fails a moment before the loss of its device is reported.
        if mapped.is_err() {
            self.finish()
        } else {
            self.check_all()
        }
        .map(|()| mapped)
    }

    fn check_all(&self) -> Result<(), Fault> {
        let unchecked = std::mem::take(&mut *lock(&self.waiter.unchecked));
        unchecked.into_iter().try_for_each(|scopes| self.check(scopes))
    }
}
