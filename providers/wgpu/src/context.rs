//! The open device that everything else shares. All calls into wgpu go through it, so that errors become faults.

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use placewise_contract::Fault;
use rustc_hash::FxHashMap;
use wgpu::{BufferUsages, ErrorFilter};

use super::Handles;
use super::memory::OwnedBuffer;
use super::platform::Waiter;

pub(super) struct Context {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub waiter: Waiter,
    /// The live allocations, by the id that is their spans' base.
    pub buffers: Mutex<FxHashMap<usize, Arc<OwnedBuffer>>>,
    ids: AtomicUsize,
}

/// The errors of some calls, which may not be known yet.
pub(super) struct ErrorScopes {
    first_error: Pin<Box<dyn Future<Output = Option<wgpu::Error>> + Send>>,
    bytes: usize,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Context {
    pub fn new((device, queue): Handles, waiter: Waiter) -> Self {
        Self {
            waiter,
            device,
            queue,
            buffers: Mutex::default(),
            ids: AtomicUsize::new(1),
        }
    }

    /// An id that is never given out again.
    pub fn next_id(&self) -> usize {
        self.ids.fetch_add(1, Relaxed)
    }

    /// Runs calls into wgpu that take about `bytes` of memory, and returns their first error.
    pub fn checked<T>(&self, bytes: usize, calls: impl FnOnce() -> T) -> Result<T, Fault> {
        let (result, scopes) = self.scoped(bytes, calls);
        self.check(scopes).map(|()| result)
    }

    /// The same for calls whose errors may be reported as late as the next wait.
    pub fn queued<T>(&self, bytes: usize, calls: impl FnOnce() -> T) -> Result<T, Fault> {
        let (result, scopes) = self.scoped(bytes, calls);
        self.check_soon(scopes).map(|()| result)
    }

    /// Error scopes belong to the thread, so a device's owner keeps the handlers that it has set.
    fn scoped<T>(&self, bytes: usize, calls: impl FnOnce() -> T) -> (T, ErrorScopes) {
        let filters = [
            ErrorFilter::Validation,
            ErrorFilter::Internal,
            ErrorFilter::OutOfMemory,
        ];
        let [invalid, internal, memory] = filters.map(|filter| self.device.push_error_scope(filter));
        let result = calls();
        let [memory, internal, invalid] = [memory, internal, invalid].map(|scope| scope.pop());
        let first_error = Box::pin(async { memory.await.or(internal.await).or(invalid.await) });
        (result, ErrorScopes { first_error, bytes })
    }

    pub fn check(&self, ErrorScopes { first_error, bytes }: ErrorScopes) -> Result<(), Fault> {
        match self.waiter.block_on(first_error) {
            _ if self.is_lost() => Err(Fault::Lost("the driver or its owner has closed it".into())),
            None => Ok(()),
            Some(wgpu::Error::OutOfMemory { .. }) => Err(Fault::OutOfMemory { bytes }),
            Some(error) => Err(Fault::Failed(error.to_string())),
        }
    }

    /// A buffer with room to bind its last bytes as a vector of four words.
    pub fn buffer(&self, bytes: usize, usage: BufferUsages) -> Result<wgpu::Buffer, Fault> {
        let size = (bytes as u64).checked_next_multiple_of(16);
        let size = size.filter(|&size| size <= self.device.limits().max_buffer_size);
        let size = size.ok_or(Fault::OutOfMemory { bytes })?;
        let descriptor = wgpu::BufferDescriptor {
            label: None,
            size,
            usage,
            mapped_at_creation: false,
        };
        self.checked(bytes, || self.device.create_buffer(&descriptor))
    }

    pub fn storage(&self, bytes: usize) -> Result<wgpu::Buffer, Fault> {
        self.buffer(
            bytes,
            BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST,
        )
    }

    pub fn uniform(&self, words: &[u32]) -> Result<wgpu::Buffer, Fault> {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let buffer = self.buffer(bytes.len(), BufferUsages::UNIFORM | BufferUsages::COPY_DST)?;
        self.write(&buffer, 0, &bytes)?;
        Ok(buffer)
    }

    /// Writes whole words, before any work that is submitted later.
    pub fn write(&self, buffer: &wgpu::Buffer, offset: usize, bytes: &[u8]) -> Result<(), Fault> {
        self.queued(bytes.len(), || {
            self.queue.write_buffer(buffer, offset as u64, bytes)
        })
    }
}
