//! A loop's scan output, which each trip adds a row to.

use std::sync::Arc;

use placewise_program::tensor::Shape;
use placewise_providers::contract::{Fault, Span};

use crate::devices::{Failure, MemoryId};
use crate::error::Error;
use crate::execute::Executor;
use crate::memory::{Buffer, Memory};
use crate::tensor::{DType, Input, Tensor, byte_count};

/// The rows lie in the memory where the first was made.
pub(super) struct Stack {
    memory: Arc<Memory>,
    buffer: Buffer,
    dtype: DType,
    row_shape: Shape,
    row_bytes: usize,
    rows: usize,
}

impl Stack {
    /// An empty stack with room for `capacity` rows like this one.
    pub fn new(executor: &Executor, row: &Input<'_>, capacity: usize) -> Result<Self, Failure> {
        let host = executor.memory(MemoryId::HOST);
        let home = row
            .tensor()
            .and_then(|tensor| tensor.memories(host).iter().next());
        let memory = executor.memory(home.unwrap_or(MemoryId::HOST)).clone();
        let row_bytes = byte_count(row.dtype(), row.shape())?;
        let buffer = memory.allocate(row_bytes.saturating_mul(capacity));
        Ok(Self {
            buffer: buffer.map_err(|fault| Failure::on(memory.owner, fault))?,
            memory,
            dtype: row.dtype(),
            row_shape: row.shape().into(),
            row_bytes,
            rows: 0,
        })
    }

    pub fn push(&mut self, row: &Input<'_>, name: &str) -> Result<(), Failure> {
        if (row.dtype(), row.shape()) != (self.dtype, &self.row_shape[..]) {
            let (trip, first, now) = (
                self.rows,
                (self.dtype, &self.row_shape),
                (row.dtype(), row.shape()),
            );
            return Err(Error::input(format_args!(
                "a loop stacks `{name}`, which is {} {:?} in its first trip, and {} {:?} in trip {trip}",
                first.0, first.1, now.0, now.1
            ))
            .into());
        }
        let used = self.rows * self.row_bytes;
        if used + self.row_bytes > self.buffer.span().bytes {
            self.grow(used)
                .map_err(|fault| Failure::on(self.memory.owner, fault))?;
        }
        let copied;
        let source = match (row.tensor(), row.host_bytes()) {
            (_, Some(bytes)) if self.memory.is_host() && row.strided().is_none() => Span::of(bytes),
            (Some(tensor), _) => tensor.migrate_to(&self.memory)?,
            (None, _) => {
                copied = row.contents()?.to_tensor()?;
                copied.migrate_to(&self.memory)?
            }
        };
        // SAFETY: the row is in this memory while it is borrowed, and the target is an unused part of the buffer.
        let outcome = unsafe {
            self.memory
                .copy_within(source, self.buffer.span().part(used, self.row_bytes))
        };
        self.rows += 1;
        outcome.map_err(|fault| Failure::on(self.memory.owner, fault))
    }

    /// Doubles the room, so that each row is moved once on average.
    fn grow(&mut self, used: usize) -> Result<(), Fault> {
        let larger = self.memory.allocate(used.saturating_mul(2).max(self.row_bytes))?;
        // SAFETY: the rows so far are written, and the target is new.
        unsafe {
            self.memory
                .copy_within(self.buffer.span().part(0, used), larger.span().part(0, used))?
        };
        self.buffer = larger;
        Ok(())
    }

    pub fn into_tensor(mut self) -> Result<Tensor, Failure> {
        self.row_shape.insert(0, self.rows);
        self.buffer.truncate(byte_count(self.dtype, &self.row_shape)?);
        let mut tensor = Tensor::without_copies(self.dtype, &self.row_shape);
        tensor.adopt(self.buffer);
        Ok(tensor)
    }
}
