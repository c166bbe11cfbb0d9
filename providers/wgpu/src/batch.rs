//! Gathers dispatches and copies, and submits them together.

use std::num::NonZeroU64;
use std::sync::Arc;

use placewise_contract::{Allocation, Buffers, Fault, Span};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::context::Context;
use super::memory::{OwnedBuffer, WgpuAllocation};
use super::pipeline::Dispatch;
use super::wgsl::{Binding, GROUPS_PER_ROW};

/// A submission costs as much as many dispatches, but the device is idle until the first one.
const MAX_COMMANDS: usize = 32;
const MAX_BIND_GROUPS: usize = 4096;
/// Five words: whether an index was out of range, the operator, the index and the axis's size.
pub(super) const FAULT_BYTES: usize = 20;

pub(super) struct BufferOffset {
    pub buffer: wgpu::Buffer,
    pub offset: usize,
}

enum Command {
    Dispatch {
        pipeline: wgpu::ComputePipeline,
        bind_group: wgpu::BindGroup,
        groups: u32,
    },
    Copy {
        from: BufferOffset,
        to: BufferOffset,
        bytes: usize,
    },
}

pub(super) struct Batch {
    context: Arc<Context>,
    commands: Vec<Command>,
    /// Keeps the commands' buffers until they are submitted. From then on wgpu does.
    held: Vec<Arc<OwnedBuffer>>,
    /// Keyed by a dispatch's id and its spans. Ids are never reused, so an entry is never stale.
    bind_groups: FxHashMap<(usize, SmallVec<[Span; 6]>), wgpu::BindGroup>,
    pub faults: WgpuAllocation,
    /// Whether a dispatch may have written `faults` since this was last cleared.
    pub checks_indices: bool,
}

impl Batch {
    pub fn new(context: &Arc<Context>) -> Result<Self, Fault> {
        Ok(Self {
            context: context.clone(),
            commands: Vec::new(),
            held: Vec::new(),
            bind_groups: FxHashMap::default(),
            faults: WgpuAllocation::new(context, FAULT_BYTES)?,
            checks_indices: false,
        })
    }

    /// The buffer behind a span, which stays alive for the commands that are added next.
    pub fn hold(&mut self, span: Span) -> Result<wgpu::Buffer, Fault> {
        let owned = self.context.buffer_of(span)?;
        let buffer = owned.0.clone();
        self.held.push(owned);
        Ok(buffer)
    }

    /// The start of a span, whose buffer is held likewise.
    pub fn start_of(&mut self, span: Span) -> Result<BufferOffset, Fault> {
        Ok(BufferOffset {
            buffer: self.hold(span)?,
            offset: span.offset,
        })
    }

    pub fn dispatch(&mut self, dispatch: &Dispatch, buffers: Buffers<'_>) -> Result<(), Fault> {
        let key = (dispatch.id, dispatch.spans(buffers, self.faults.span()));
        let bound: SmallVec<[_; 6]> = key
            .1
            .iter()
            .map(|&span| self.hold(span))
            .collect::<Result<_, _>>()?;
        let bind_group = match self.bind_groups.get(&key) {
            Some(known) => known.clone(),
            None => {
                let made = bind(&self.context, dispatch, &bound, &key.1)?;
                if self.bind_groups.len() == MAX_BIND_GROUPS {
                    self.bind_groups.clear();
                }
                self.bind_groups.entry(key).or_insert(made).clone()
            }
        };
        self.checks_indices |= dispatch.bindings.contains(&Binding::Faults);
        let pipeline = dispatch.pipeline.pipeline.clone();
        self.add(Command::Dispatch {
            pipeline,
            bind_group,
            groups: dispatch.groups,
        })
    }

    /// Copies whole words between two buffers.
    pub fn copy(&mut self, from: BufferOffset, to: BufferOffset, bytes: usize) -> Result<(), Fault> {
        self.add(Command::Copy { from, to, bytes })
    }

    fn add(&mut self, command: Command) -> Result<(), Fault> {
        self.commands.push(command);
        if self.commands.len() < MAX_COMMANDS {
            Ok(())
        } else {
            self.submit()
        }
    }

    /// Submits the commands, if there are any.
    pub fn flush(&mut self) -> Result<(), Fault> {
        if self.commands.is_empty() {
            Ok(())
        } else {
            self.submit()
        }
    }

    /// Submits the commands, after the writes that wgpu has staged.
    pub fn submit(&mut self) -> Result<(), Fault> {
        let Context { device, queue, .. } = &*self.context;
        let outcome = self.context.queued(0, || {
            let mut encoder = device.create_command_encoder(&Default::default());
            let is_dispatch = |command: &Command| matches!(command, Command::Dispatch { .. });
            for run in self
                .commands
                .chunk_by(|first, second| is_dispatch(first) && is_dispatch(second))
            {
                encode(&mut encoder, run);
            }
            queue.submit([encoder.finish()]);
        });
        self.commands.clear();
        self.held.clear();
        outcome
    }
}

/// Encodes one copy, or a run of dispatches as one pass.
fn encode(encoder: &mut wgpu::CommandEncoder, run: &[Command]) {
    if let [Command::Copy { from, to, bytes }] = run {
        let [from_offset, to_offset, bytes] = [from.offset, to.offset, *bytes].map(|size| size as u64);
        return encoder.copy_buffer_to_buffer(&from.buffer, from_offset, &to.buffer, to_offset, bytes);
    }
    let mut pass = encoder.begin_compute_pass(&Default::default());
    for command in run {
        if let Command::Dispatch {
            pipeline,
            bind_group,
            groups,
        } = command
        {
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, bind_group, &[]);
            pass.dispatch_workgroups(GROUPS_PER_ROW.min(*groups), groups.div_ceil(GROUPS_PER_ROW), 1);
        }
    }
}

fn bind(
    context: &Context,
    dispatch: &Dispatch,
    buffers: &[wgpu::Buffer],
    spans: &[Span],
) -> Result<wgpu::BindGroup, Fault> {
    let storage = buffers.iter().zip(spans).map(|(buffer, span)| {
        let size = NonZeroU64::new(span.bytes.next_multiple_of(16) as u64);
        wgpu::BindingResource::Buffer(wgpu::BufferBinding {
            buffer,
            offset: span.offset as u64,
            size,
        })
    });
    let resources = [dispatch.parameters.as_entire_binding()]
        .into_iter()
        .chain(storage);
    let entries: Vec<_> = (0..)
        .zip(resources)
        .map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource })
        .collect();
    let descriptor = wgpu::BindGroupDescriptor {
        label: None,
        layout: &dispatch.pipeline.layout,
        entries: &entries,
    };
    context.queued(0, || context.device.create_bind_group(&descriptor))
}
