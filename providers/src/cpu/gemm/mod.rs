//! Multiplying one block of a matmul, on one thread.
//!
//! The right operand is taken in panels: a few vectors wide, with one row after another. A block of panels stays in
//! the L2 cache while strips of the left operand, read where they are, sweep across it.

mod dots;
mod im2col;
mod pack;
mod tile;

use std::ops::Range;

use placewise_program::tensor::DType;

pub(super) use im2col::Im2col;

use super::grid::Grid;
use super::simd::Processor;
use tile::{MOST_ROWS, Panels};

/// The bytes of the left operand's rows in one block. It also bounds how many terms are summed in sequence.
const K_BYTES: usize = 2048;
/// The bytes of a block of panels: under half of the smallest L2 cache in use.
const BLOCK_BYTES: usize = 192 << 10;
/// The rows read side by side from a right operand that is not packed: as many as prefetchers follow.
const STREAMS: usize = 16;

/// The types of a matmul.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Arithmetic {
    F32,
    F64,
    /// Wrapping, so signed or not.
    I32,
    I64,
    /// 8-bit operands and `I32` sums. Two steps of K are done at once, as a pair of `i16`.
    Bytes {
        left_is_signed: bool,
        right_is_signed: bool,
    },
}

/// The matmuls of one arithmetic on one processor.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gemm {
    pub processor: Processor,
    pub arithmetic: Arithmetic,
}

/// How the right operand becomes panels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    /// It does not: both operands are contiguous in K and one is thin, so each result is a dot product.
    Dots,
    /// Its rows serve as they are, since a single strip reads them.
    InPlace,
    /// Each block is packed when it is needed.
    Pack { is_contiguous: bool },
    /// It was packed beforehand.
    Packed,
    /// It is gathered from a convolution's input, whose channels have this many taps each.
    Im2col { taps: usize },
}

/// The right operand of one matrix, to suit the [`Method`].
#[derive(Clone, Copy)]
pub(super) enum Right<'a> {
    Strided(Grid),
    Packed(*mut u8),
    Im2col(&'a Im2col, *mut u8),
}

/// A way to multiply matrices of one K, block by block.
#[derive(Clone, Copy, Debug)]
pub(super) struct Blocked {
    pub gemm: Gemm,
    pub method: Method,
    k: usize,
    block_k: usize,
    /// A whole number of panels.
    pub block_width: usize,
    copies_left: bool,
}

impl Gemm {
    pub fn new(processor: Processor, left: DType, right: DType) -> Self {
        let arithmetic = match (left, left.size()) {
            (DType::F32, _) => Arithmetic::F32,
            (DType::F64, _) => Arithmetic::F64,
            (_, 4) => Arithmetic::I32,
            (_, 8) => Arithmetic::I64,
            _ => Arithmetic::Bytes {
                left_is_signed: left.is_signed(),
                right_is_signed: right.is_signed(),
            },
        };
        Self {
            processor,
            arithmetic,
        }
    }

    fn is_bytes(self) -> bool {
        matches!(self.arithmetic, Arithmetic::Bytes { .. })
    }

    /// The bytes in an element of the result, or of a panel.
    pub fn size(self) -> usize {
        if matches!(self.arithmetic, Arithmetic::F64 | Arithmetic::I64) {
            8
        } else {
            4
        }
    }

    fn lanes(self) -> usize {
        self.processor.vector_bytes() / self.size()
    }

    /// The columns of a panel.
    pub fn panel(self) -> usize {
        self.processor.tile_vectors() * self.lanes()
    }

    /// The rows of a panel for this K.
    fn steps(self, k: usize) -> usize {
        if self.is_bytes() { k.div_ceil(2) } else { k }
    }

    pub fn packed_bytes(self, k: usize, columns: usize) -> usize {
        self.steps(k) * columns.next_multiple_of(self.panel()) * self.size()
    }

    /// The bytes of a weight that is packed beforehand.
    pub fn stored_bytes(self, k: usize, columns: usize) -> usize {
        self.packed_bytes(k, columns) / if self.is_bytes() { 2 } else { 1 }
    }

    fn stored_panels(self, start: *mut u8, k: usize) -> Panels {
        let [row, panel] = [1, k].map(|k| self.stored_bytes(k, 1) as isize);
        Panels {
            start,
            row,
            panel,
            holds_bytes: self.is_bytes(),
        }
    }

    fn panels(self, start: *mut u8, k: usize) -> Panels {
        let row = (self.panel() * self.size()) as isize;
        Panels {
            start,
            row,
            panel: row * self.steps(k) as isize,
            holds_bytes: false,
        }
    }

    /// The method for a right operand that is not packed. Each operand has its strides in elements, by row and column.
    pub fn method(self, (m, n): (usize, usize), left: (isize, isize), right: (isize, isize)) -> Method {
        let is_float = matches!(self.arithmetic, Arithmetic::F32 | Arithmetic::F64);
        if is_float && left.1 == 1 && right.0 == 1 && m.min(n) <= 3 {
            Method::Dots
        } else if !self.is_bytes() && right.1 == 1 && m <= MOST_ROWS {
            Method::InPlace
        } else {
            Method::Pack {
                is_contiguous: right.1 == 1,
            }
        }
    }
}

impl Blocked {
    /// `left_step` is the left operand's stride in K.
    pub fn new(gemm: Gemm, method: Method, k: usize, left_step: isize) -> Self {
        let (most, multiple) = match method {
            Method::InPlace => (STREAMS, 1),
            Method::Im2col { taps } => (K_BYTES / gemm.size(), taps),
            _ if gemm.is_bytes() => (K_BYTES / 2, 2),
            _ => (K_BYTES / gemm.size(), 1),
        };
        let block_k = k.div_ceil(k.div_ceil(most)).next_multiple_of(multiple);
        let panels = (BLOCK_BYTES / gemm.packed_bytes(block_k, 1)).max(1);
        let widest = if method == Method::InPlace { 2048 } else { 512 };
        let block_width = (panels * gemm.panel()).min(widest);
        let copies_left = gemm.is_bytes() || left_step != 1 && k > 1;
        Self {
            gemm,
            method,
            k,
            block_k,
            block_width,
            copies_left,
        }
    }

    fn panel_bytes(&self) -> usize {
        let columns = match self.method {
            Method::Dots | Method::Packed => 0,
            Method::InPlace => 1,
            Method::Pack { .. } => self.block_width,
            // One more panel's room holds which taps meet the input.
            Method::Im2col { .. } => self.block_width + 1,
        };
        self.gemm.packed_bytes(self.block_k, columns).next_multiple_of(64)
    }

    pub fn workspace_bytes(&self, rows: usize) -> usize {
        let left = if self.copies_left {
            rows * self.gemm.steps(self.block_k) * self.gemm.size()
        } else {
            0
        };
        self.panel_bytes() + left.next_multiple_of(64)
    }

    /// The work of one block of the result, in `f32` multiply-adds or what would take as long.
    pub fn operations(&self, rows: usize, columns: usize) -> f64 {
        const CALL: f64 = 500.0;
        let Self { gemm, k, .. } = *self;
        let weight = match gemm.arithmetic {
            Arithmetic::F32 => 1.0,
            Arithmetic::F64 => 2.0,
            Arithmetic::I32 => 3.0,
            Arithmetic::I64 => 16.0,
            Arithmetic::Bytes { .. } => 0.55,
        };
        // The right operand is loaded as well as multiplied, which shows when few rows share it.
        let (rows, width) = (rows as f64, columns.next_multiple_of(gemm.lanes()) as f64);
        let preparing = match self.method {
            Method::Dots => return CALL + rows * columns as f64 * (2.0 * weight * k as f64 + 150.0),
            Method::Packed => 1.0,
            Method::InPlace => 1.5,
            _ if gemm.is_bytes() => 16.0,
            Method::Pack { is_contiguous: true } => 5.0,
            Method::Pack { .. } | Method::Im2col { .. } => 9.0,
        };
        let (blocks, sweeps) = (
            k.div_ceil(self.block_k) as f64,
            columns.div_ceil(self.block_width) as f64,
        );
        let copying = if self.copies_left {
            4.0 * rows * k as f64 * sweeps
        } else {
            0.0
        };
        weight * width * (k as f64 * (rows + preparing) + 3.0 * rows * blocks)
            + copying
            + CALL * blocks * sweeps
    }

    /// Writes `rows` rows of the given columns to `result`, which is contiguous along them. The columns start at a
    /// panel's edge.
    ///
    /// # Safety
    ///
    /// The operands and the result are valid for those sizes, `right` suits the method, and the workspace is this
    /// thread's and large enough.
    pub unsafe fn run(
        &self,
        left: Grid,
        right: Right<'_>,
        result: Grid,
        rows: usize,
        columns: Range<usize>,
        workspace: *mut u8,
    ) {
        // SAFETY: the caller's promise. Each block lies within the sizes given.
        unsafe {
            if let (Method::Dots, Right::Strided(right)) = (self.method, right) {
                return self.gemm.dots(
                    left,
                    right.from(0, columns.start),
                    result,
                    (rows, self.k, columns.len()),
                );
            }
            for first in columns.clone().step_by(self.block_width) {
                let (block, result) = (
                    first..columns.end.min(first + self.block_width),
                    result.from(0, first - columns.start),
                );
                for start in (0..self.k).step_by(self.block_k) {
                    let k = start..self.k.min(start + self.block_k);
                    let mut left = left.from(0, start);
                    if self.copies_left {
                        left = self
                            .gemm
                            .copy_left(left, rows, k.len(), workspace.add(self.panel_bytes()));
                    }
                    self.block(left, right, result, (rows, k, block.clone()), workspace);
                }
            }
        }
    }

    unsafe fn block(
        &self,
        left: Grid,
        right: Right<'_>,
        result: Grid,
        part: (usize, Range<usize>, Range<usize>),
        workspace: *mut u8,
    ) {
        let (gemm, (rows, k, columns)) = (self.gemm, part);
        let (steps, adds) = (gemm.steps(k.len()), k.start > 0);
        // SAFETY: as for `run`.
        unsafe {
            let multiply = |panels, skipped, width, ahead| {
                gemm.multiply(
                    left,
                    panels,
                    result.from(0, skipped),
                    (rows, steps, width),
                    adds,
                    ahead,
                );
            };
            match right {
                Right::Packed(start) => {
                    let whole = gemm.stored_panels(start, self.k);
                    let at = |k, column: usize| {
                        whole.row * gemm.steps(k) as isize + whole.panel * (column / gemm.panel()) as isize
                    };
                    let here = at(k.start, columns.start);
                    let next = if k.end < self.k {
                        at(k.end, columns.start)
                    } else {
                        at(0, columns.end)
                    };
                    multiply(
                        Panels {
                            start: start.offset(here),
                            ..whole
                        },
                        0,
                        columns.len(),
                        next - here,
                    );
                }
                Right::Im2col(im2col, input) => {
                    im2col.pack(gemm, input, k.clone(), columns.clone(), workspace);
                    multiply(gemm.panels(workspace, k.len()), 0, columns.len(), 0);
                }
                Right::Strided(right) => {
                    let right = right.from(k.start, columns.start);
                    // Tiles load whole vectors, so the last few columns are packed even when the rest are not.
                    let in_place = if self.method == Method::InPlace {
                        columns.len() / gemm.lanes() * gemm.lanes()
                    } else {
                        0
                    };
                    let panel = (gemm.panel() * gemm.size()) as isize;
                    let rows = Panels {
                        start: right.start,
                        row: right.line,
                        panel,
                        holds_bytes: false,
                    };
                    multiply(rows, 0, in_place, 0);
                    if in_place < columns.len() {
                        gemm.pack(
                            right.from(0, in_place),
                            k.len(),
                            columns.len() - in_place,
                            workspace,
                        );
                        multiply(
                            gemm.panels(workspace, k.len()),
                            in_place,
                            columns.len() - in_place,
                            0,
                        );
                    }
                }
            }
        }
    }
}
