//! A placement as steps that can be followed with no further thought, and the following of them.

mod arena;
mod frame;
mod outline;
mod prepare;
mod replay;
mod run;
mod side_by_side;
mod timing;
mod verify;

use std::ops::Range;
use std::sync::Arc;

use placewise_program::region::Region;
use placewise_program::tensor::{DType, Shape};
use placewise_providers::contract::{Buffers, Executable, Span};
use smallvec::SmallVec;

pub(crate) use frame::{Frame, Frames};
pub(crate) use outline::Outline;
pub(crate) use prepare::Setback;
pub(crate) use run::{Attention, CallersBuffer, Tensors};

use crate::memory::Resident;
use crate::planning::Task;

/// One stage of a program, prepared for one set of guards. Many threads may run it at once, each with a [`Frame`].
pub(crate) struct Script {
    /// Unique for the life of the process.
    id: u64,
    task: Arc<Task>,
    ops: Vec<Op>,
    /// One for each region.
    launches: Vec<Launch>,
    executables: Vec<Box<dyn Executable>>,
    /// What a call finds or allocates first.
    bases: Vec<Base>,
    /// The buffers of all ops, as parts of the bases.
    slots: Vec<Slot>,
    outputs: Vec<(DType, Shape)>,
    /// The sites whose queues it uses.
    pub sites: u32,
    /// The sites that run its regions.
    pub running_sites: u32,
    /// Whether nothing can fail once its buffers are allocated, so that it may write straight to the caller's.
    is_infallible: bool,
    /// The bytes that one run uploads to and downloads from each memory.
    traffic: SmallVec<[(usize, u64, u64); 1]>,
    _residents: Vec<Arc<Resident>>,
}

#[derive(Clone, Debug)]
enum Op {
    /// Runs this region.
    Launch(usize),
    /// Runs independent host regions at once.
    SideBySide(Vec<usize>),
    /// Runs consecutive regions of one device, captured as one if their buffers are where they were before.
    Replay(Range<usize>),
    /// Makes this one of the plan's transfers, from a slot to the next.
    Copy {
        transfer: usize,
        site: usize,
        is_upload: bool,
        slot: usize,
    },
    Wait(usize),
}

#[derive(Clone, Debug)]
struct Launch {
    site: usize,
    /// The plan's step that it is, or is part of.
    step: usize,
    /// Its inputs, then its outputs, then its scratch.
    slots: Range<usize>,
    inputs: usize,
    /// The memories that it reads and writes.
    reads: usize,
    writes: usize,
    /// What it runs, if that is its region joined with the next ones. Their launches are never made.
    run: Option<Arc<Region>>,
}

#[derive(Clone, Copy, Debug)]
enum Base {
    /// A weight, or nothing.
    Fixed(Span),
    Argument {
        position: usize,
        memory: usize,
    },
    /// A copy of an argument that the caller's tensor keeps after the call.
    ArgumentCopy {
        position: usize,
        memory: usize,
        bytes: usize,
    },
    Output {
        position: usize,
        memory: usize,
        bytes: usize,
    },
    Arena {
        memory: usize,
        bytes: usize,
    },
}

#[derive(Clone, Copy, Debug)]
struct Slot {
    base: usize,
    offset: usize,
    bytes: usize,
}

impl Launch {
    #[inline]
    fn buffers<'a>(&self, spans: &'a [Span]) -> Buffers<'a> {
        let (inputs, rest) = spans[self.slots.clone()].split_at(self.inputs);
        Buffers {
            inputs,
            outputs: &rest[..rest.len() - 1],
            scratch: rest[rest.len() - 1],
        }
    }
}

impl Op {
    fn site(&self, launches: &[Launch]) -> usize {
        match self {
            Self::Launch(region) => launches[*region].site,
            Self::SideBySide(regions) => launches[regions[0]].site,
            Self::Replay(regions) => launches[regions.start].site,
            Self::Copy { site, .. } | Self::Wait(site) => *site,
        }
    }

    fn regions(&self) -> impl Iterator<Item = usize> {
        let (range, list) = match self {
            Self::Launch(region) => (*region..region + 1, &[][..]),
            Self::SideBySide(regions) => (0..0, &regions[..]),
            Self::Replay(regions) => (regions.clone(), &[][..]),
            Self::Copy { .. } | Self::Wait(_) => (0..0, &[][..]),
        };
        range.chain(list.iter().copied())
    }
}
