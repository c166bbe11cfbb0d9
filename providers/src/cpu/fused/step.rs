//! The interpreter's instructions. Each runs one vector loop over a whole tile.

use std::cell::Cell;
use std::mem::MaybeUninit;

use placewise_program::graph::{BinaryOp, IndexedAxis, MapOp, SourceId};
use placewise_program::region::Kernel;
use placewise_program::tensor::{DType, MAX_RANK};

use super::routines::pipeline::Pipeline;
use crate::cpu::grid::{Grid, Transfer};
use crate::cpu::queue::{BadIndex, Outcome};
use crate::cpu::simd::Compiled;

/// The base address of temporaries.
pub(super) const WORKSPACE: usize = 0;
/// The base address of literals and parameters.
pub(super) const CONSTANTS: usize = 1;
/// The base address of the partial results for one part of a long row.
pub(super) const PARTIALS: usize = 2;
/// The base addresses from here on are the current tile's, one for each access.
pub(super) const FIRST_ACCESS: usize = 3;
/// One gather with an index for each axis can pass [`Kernel::MOST_ACCESSES`].
pub(super) const MOST_ACCESSES: usize = Kernel::MOST_ACCESSES + MAX_RANK;

/// Which of a tile's two axes a value changes along. It is only worked out along those.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Varies {
    pub by_line: bool,
    pub by_column: bool,
}

impl Varies {
    pub fn or(self, other: Self) -> Self {
        Self {
            by_line: self.by_line | other.by_line,
            by_column: self.by_column | other.by_column,
        }
    }
}

/// A [`Grid`] whose start is known only when a tile runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Place {
    pub base: usize,
    pub offset: isize,
    pub line: isize,
    pub column: isize,
}

/// The loops that a step runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Extent {
    One,
    /// One element for each line, taken as a single line.
    Lines,
    Columns,
    Tile,
    /// A tile whose lines follow one another in every operand, so a full one is a single line.
    Flat,
}

/// What the few routines that serve many operations or types need to be told.
#[derive(Clone, Debug)]
pub(super) enum Detail {
    None,
    Pipeline(Box<Pipeline>),
    Copy(Compiled<Transfer>),
    Map {
        op: MapOp,
        from: [DType; 3],
        to: DType,
    },
    Fold(BinaryOp, DType),
    /// The axis has its stride in bytes.
    Index(IndexedAxis, SourceId),
}

/// A step's routine is sound if its places hold its extent, with the types and strides that it was chosen for.
pub(super) type Run = Compiled<Step, Frame>;

#[derive(Clone, Debug)]
pub(super) struct Step {
    pub run: Run,
    pub extent: Extent,
    pub to: Place,
    /// Those that the routine does not read repeat the first.
    pub from: [Place; 3],
    /// Part of the next tile, to fetch while this step computes.
    pub ahead: Option<Place>,
    pub detail: Detail,
}

/// One thread's state: where the current tile is, and how large.
pub(super) struct Frame {
    bases: [MaybeUninit<*mut u8>; FIRST_ACCESS + MOST_ACCESSES],
    extents: [(usize, usize); 5],
    fault: Cell<Option<BadIndex>>,
}

impl Frame {
    #[inline(always)]
    pub fn new() -> Self {
        Self {
            bases: [const { MaybeUninit::uninit() }; _],
            extents: [(1, 1); 5],
            fault: Cell::new(None),
        }
    }

    #[inline(always)]
    pub fn set_base(&mut self, base: usize, address: *mut u8) {
        self.bases[base].write(address);
    }

    /// `pitch` is the width of a full tile.
    #[inline(always)]
    pub fn set_size(&mut self, lines: usize, width: usize, pitch: usize) {
        let flat = if width == pitch {
            (1, lines * width)
        } else {
            (lines, width)
        };
        self.extents = [(1, 1), (1, lines), (1, width), (lines, width), flat];
    }

    /// The lines and columns that a step covers.
    #[inline(always)]
    pub fn size(&self, step: &Step) -> (usize, usize) {
        self.extents[step.extent as usize]
    }

    /// # Safety
    ///
    /// The place's base has been set.
    #[inline(always)]
    pub unsafe fn grid(&self, place: &Place) -> Grid {
        // SAFETY: the caller's promise.
        let base = unsafe { self.bases.get_unchecked(place.base).assume_init() };
        Grid {
            start: base.wrapping_offset(place.offset),
            line: place.line,
            column: place.column,
        }
    }

    /// A step's target and its three sources.
    ///
    /// # Safety
    ///
    /// Their bases have been set.
    #[inline(always)]
    pub unsafe fn grids(&self, step: &Step) -> (Grid, [Grid; 3]) {
        let [a, b, c] = &step.from;
        // SAFETY: the caller's promise.
        unsafe { (self.grid(&step.to), [self.grid(a), self.grid(b), self.grid(c)]) }
    }

    /// # Safety
    ///
    /// The frame is set to a tile of the program that the steps belong to.
    #[inline(always)]
    pub unsafe fn run(&self, steps: &[Step]) {
        for step in steps {
            // SAFETY: the compiler chose each routine for its step's places.
            unsafe { (step.run)(step, self) };
        }
    }

    /// Keeps the first fault. The tile goes on with a position that is in range.
    #[cold]
    pub fn report(&self, fault: BadIndex) {
        self.fault.set(self.fault.get().or(Some(fault)));
    }

    #[inline(always)]
    pub fn outcome(&self) -> Outcome {
        self.fault.get().map_or(Ok(()), Err)
    }
}
