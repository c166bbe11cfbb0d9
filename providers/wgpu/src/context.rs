//! The open device that everything else shares. All calls into wgpu go through it, so that errors become faults.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use placewise_contract::Fault;
use rustc_hash::FxHashMap;
use wgpu::{BufferUsages, ErrorFilter};

use super::Handles;
use super::memory::OwnedBuffer;

pub(super) struct Context {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    /// The live allocations, by the id that is their spans' base.
    pub buffers: Mutex<FxHashMap<usize, Arc<OwnedBuffer>>>,
    ids: AtomicUsize,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Context {
    pub fn new((device, queue): Handles) -> Self {
        Self {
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
    ///
    /// Error scopes belong to the thread, so a device's owner keeps the handlers that it has set.
    pub fn checked<T>(&self, bytes: usize, calls: impl FnOnce() -> T) -> Result<T, Fault> {
        let filters = [
            ErrorFilter::Validation,
            ErrorFilter::Internal,
            ErrorFilter::OutOfMemory,
        ];
        let [invalid, internal, memory] = filters.map(|filter| self.device.push_error_scope(filter));
        let result = calls();
        let errors = [memory, internal, invalid].map(|scope| pollster::block_on(scope.pop()));
        if self.device.as_core().is_some_and(|core| !core.is_valid()) {
            return Err(Fault::Lost("the driver or its owner has closed it".into()));
        }
        match errors.into_iter().flatten().next() {
            None => Ok(result),
            Some(wgpu::Error::OutOfMemory { .. }) => Err(Fault::OutOfMemory { bytes }),
            Some(error) => Err(Fault::Failed(error.to_string())),
        }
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
        self.checked(bytes.len(), || {
            self.queue.write_buffer(buffer, offset as u64, bytes)
        })
    }
}
