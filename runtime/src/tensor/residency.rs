//! Which memories hold a current copy of a tensor, and how it migrates between them.

use std::sync::{Arc, OnceLock, PoisonError};

use placewise_providers::contract::{Fault, Span};
use smallvec::SmallVec;

use super::Tensor;
use super::copy_log::logged;
use super::padded::PaddedCopy;
use crate::devices::{Direction, Failure, MemoryId, MemorySet, device_error};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Buffer, Memory};
use crate::sync::lock;

pub(super) struct FailedDownload {
    /// The memory that was tried last, if there was any to try.
    source: Option<Arc<Memory>>,
    pub fault: Fault,
}

impl Tensor {
    #[inline]
    pub(crate) fn host_span(&self) -> Option<Span> {
        self.host.get().map(Buffer::span)
    }

    /// Its bytes, if the host has a copy.
    #[inline]
    pub(crate) fn host_bytes(&self) -> Option<&[u8]> {
        // SAFETY: the host's copy is written before it is set, and changes only through `&mut self`.
        self.host_span().map(|span| unsafe { span.as_slice() })
    }

    #[inline]
    pub(crate) fn is_pinned(&self) -> bool {
        self.host.get().is_some_and(Buffer::is_pinned)
    }

    /// Its copy in one memory.
    pub(crate) fn span_in(&self, memory: &Arc<Memory>) -> Option<Span> {
        if memory.is_host() {
            return self.host_span();
        }
        lock(&self.devices)
            .iter()
            .find(|copy| is_in(copy, memory))
            .map(Buffer::span)
    }

    /// The memories that hold it, of the engine whose host memory this is.
    pub(crate) fn memories(&self, host: &Arc<Memory>) -> MemorySet {
        let mut memories = MemorySet::EMPTY;
        if self.host.get().is_some() {
            memories.insert(MemoryId::HOST);
        }
        for memory in lock(&self.devices).iter().filter_map(Buffer::device_memory) {
            if !memory.is_lost() && Arc::ptr_eq(memory.host(), host) {
                memories.insert(memory.id);
            }
        }
        memories
    }

    pub(crate) fn is_lost(&self) -> bool {
        let is_gone = |copy: &Buffer| copy.device_memory().is_none_or(|memory| memory.is_lost());
        self.host_span().is_none() && lock(&self.devices).iter().all(is_gone) && self.sound_padded().is_none()
    }

    fn sound_padded(&self) -> Option<&PaddedCopy> {
        self.padded()
            .filter(|copy| copy.device_memory().is_none_or(|memory| !memory.is_lost()))
    }

    /// Makes a dense copy beside its padded one, if that is the only one.
    fn crop(&self) -> Result<(), FailedDownload> {
        let Some(padded) = self.sound_padded() else {
            return Ok(());
        };
        let is_sound = |copy: &Buffer| copy.device_memory().is_some_and(|memory| !memory.is_lost());
        if self.host.get().is_none() && !lock(&self.devices).iter().any(is_sound) {
            let cropped = padded.cropped(self.dtype(), self.shape());
            self.add_copy(cropped.map_err(|fault| FailedDownload {
                source: padded.device_memory().cloned(),
                fault,
            })?);
        }
        Ok(())
    }

    /// As [`crop`](Self::crop), in a call of the engine whose host memory this is.
    #[inline]
    pub(crate) fn make_dense(&self, host: &Arc<Memory>) -> Result<(), Failure> {
        self.crop().map_err(|failed| self.blame(failed, host))
    }

    /// Leaves it with dense copies alone.
    pub(crate) fn drop_padding(&mut self) -> Result<()> {
        self.crop().map_err(|failed| self.unreadable(&failed.fault))?;
        self.padded.take();
        Ok(())
    }

    /// Lets a call write to it, and hand its buffer on to an output.
    pub(crate) fn donate(&mut self) {
        self.is_donated = true;
        self.padded.take();
        let copies: Vec<_> = self
            .host
            .take()
            .into_iter()
            .chain(std::mem::take(self.devices_mut()))
            .collect();
        for copy in copies {
            self.add_copy(copy);
        }
    }

    #[inline]
    pub(crate) fn is_donated(&self) -> bool {
        self.is_donated
    }

    /// The buffers that it shares with a donated tensor, or as one.
    pub(crate) fn shared_copies(&self) -> SmallVec<[Arc<Buffer>; 2]> {
        let devices = lock(&self.devices);
        self.host
            .get()
            .into_iter()
            .chain(&*devices)
            .filter_map(Buffer::as_shared)
            .cloned()
            .collect()
    }

    /// A donated tensor's copy in one memory, for the output that has taken it over.
    pub(crate) fn share(&self, memory: &Arc<Memory>) -> Option<Buffer> {
        let is_there = |copy: &Arc<Buffer>| {
            copy.device_memory()
                .map_or(memory.is_host(), |_| is_in(copy, memory))
        };
        self.shared_copies()
            .into_iter()
            .find(is_there)
            .map(Buffer::shared)
    }

    /// Takes a buffer that holds its current elements.
    #[inline]
    pub(crate) fn adopt(&mut self, copy: Buffer) {
        match copy.device_memory() {
            None => self.host = OnceLock::from(copy),
            Some(_) => self.devices_mut().push(copy),
        }
    }

    /// As [`adopt`](Self::adopt), unless another thread has put a copy in that memory meanwhile.
    pub(crate) fn add_copy(&self, mut copy: Buffer) {
        if self.is_donated {
            copy = Buffer::shared(copy.into_shared());
        }
        let Some(memory) = copy.device_memory() else {
            self.host.get_or_init(|| copy);
            return;
        };
        let mut devices = lock(&self.devices);
        if !devices.iter().any(|held| is_in(held, memory)) {
            devices.push(copy);
        }
    }

    /// Makes sure that a memory holds it, and returns that copy. A failure names a device of that memory's engine.
    pub(crate) fn migrate_to(&self, memory: &Arc<Memory>) -> Result<Span, Failure> {
        self.make_dense(memory.host())?;
        if !memory.is_lost()
            && let Some(span) = self.span_in(memory)
        {
            return Ok(span);
        }
        let bytes = self
            .download()
            .map_err(|failed| self.blame(failed, memory.host()))?;
        if !memory.is_host() {
            self.add_copy(
                logged(memory, Direction::Upload, bytes.len(), || memory.upload(bytes))
                    .map_err(|fault| Failure::on(memory.owner, fault))?,
            );
        }
        Ok(self.span_in(memory).unwrap_or_default())
    }

    /// Another tensor with the same elements, which only this memory holds.
    pub(crate) fn duplicate_in(&self, memory: &Arc<Memory>) -> Result<Self, Failure> {
        let (from, on_owner) = (self.migrate_to(memory)?, |fault| Failure::on(memory.owner, fault));
        let copy = memory.allocate(from.bytes).map_err(on_owner)?;
        // SAFETY: the source is this tensor's copy in the memory, and the target is new and as long.
        unsafe { memory.copy_within(from, copy.span()) }.map_err(on_owner)?;
        let mut duplicate = Self::without_copies(self.dtype(), self.shape());
        duplicate.adopt(copy);
        Ok(duplicate)
    }

    fn blame(&self, FailedDownload { source, fault }: FailedDownload, host: &Arc<Memory>) -> Failure {
        match source {
            Some(source) if Arc::ptr_eq(source.host(), host) => Failure::on(source.owner, fault),
            _ => self.unreadable(&fault).into(),
        }
    }

    /// As [`migrate_to`](Self::migrate_to), outside a call, where there is no fallback.
    pub(crate) fn copy_to(&self, memory: &Arc<Memory>) -> Result<Span> {
        self.check_elements()?;
        self.migrate_to(memory).map_err(|failure| match failure {
            Failure::Final(error) => error,
            Failure::Device { fault, .. } if self.is_lost() => self.unreadable(&fault),
            Failure::Device { fault, .. } => device_error(memory.name(), &fault),
        })
    }

    /// Drops every copy but the one in a device's memory, which is about to be written.
    #[cfg(not(target_family = "wasm"))]
    pub(crate) fn keep_only(&mut self, memory: &Arc<Memory>) {
        self.host.take();
        self.padded.take();
        self.devices_mut().retain(|copy| is_in(copy, memory));
    }

    /// Drops every copy, so that reading it is an error from now on.
    #[cfg(not(target_family = "wasm"))]
    pub(crate) fn lose(&mut self) {
        self.host.take();
        self.padded.take();
        self.devices_mut().clear();
    }

    /// The host's copy, downloaded now if there is none.
    pub(super) fn download(&self) -> Result<&[u8], FailedDownload> {
        // A failed copy leaves its source whole, so each is worth a second try.
        const TRIES: usize = 2;
        let mut failed = FailedDownload {
            source: None,
            fault: Fault::Lost(match self.padded().and_then(PaddedCopy::device_memory) {
                Some(memory) => format!("{} is gone", memory.name()),
                None => "a write to it failed".into(),
            }),
        };
        self.crop().or_else(|_| self.crop())?;
        for position in (0..).flat_map(|position| [position; TRIES]) {
            if let Some(bytes) = self.host_bytes() {
                return Ok(bytes);
            }
            let Some((memory, span)) = self.device_copy(position) else {
                break;
            };
            let downloaded = if memory.is_lost() {
                Err(Fault::Lost(format!("{} is gone", memory.name())))
            } else {
                // SAFETY: a copy is written before it is added, and is changed or removed only through `&mut self`.
                logged(&memory, Direction::Download, span.bytes, || unsafe {
                    memory.download(span)
                })
            };
            match downloaded {
                Ok(buffer) => self.add_copy(buffer),
                Err(fault) => {
                    failed = FailedDownload {
                        source: Some(memory),
                        fault,
                    }
                }
            }
        }
        Err(failed)
    }

    fn device_copy(&self, position: usize) -> Option<(Arc<Memory>, Span)> {
        let devices = lock(&self.devices);
        let copy = devices.get(position)?;
        Some((copy.device_memory()?.clone(), copy.span()))
    }

    pub(super) fn unreadable(&self, fault: &Fault) -> Error {
        let (dtype, shape) = (self.dtype(), self.shape());
        match fault {
            Fault::Lost(cause) => Error::new(
                ErrorKind::ValueLost,
                format_args!("the only copy of a {dtype} tensor of shape {shape:?} is lost: {cause}"),
            ),
            _ => device_error("reading a tensor back", fault),
        }
    }

    pub(super) fn devices_mut(&mut self) -> &mut Vec<Buffer> {
        self.devices.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

fn is_in(copy: &Buffer, memory: &Arc<Memory>) -> bool {
    copy.device_memory()
        .is_some_and(|holder| Arc::ptr_eq(holder, memory))
}
