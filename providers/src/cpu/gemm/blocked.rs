//! Cutting a matmul of two strided matrices into blocks that stay in cache.

use std::ops::Range;

use super::quantized::{GROUP_UNIT, Quantized, QuantizedBlock};
use super::tile::StripCopy;
use super::{
    CALL, Gemm, Im2col, MOST_ROWS, Operands, Panels, RowStarts, Segment, StoredMatrix, StoredOperands,
};
use crate::contract::Buffers;
use crate::cpu::grid::Grid;

/// The rows read side by side from a right operand that is not packed: as many as prefetchers follow.
const STREAMS: usize = 16;

/// How the right operand becomes panels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::cpu) enum Method {
    /// It does not: both operands are contiguous in K and one is thin, so each result is a dot product.
    Dots,
    /// Its rows serve as they are, since a single strip reads them.
    InPlace,
    /// Each block is packed when it is needed.
    Pack { is_contiguous: bool },
    /// It was packed beforehand.
    Stored(StoredMatrix),
    /// It is gathered from a convolution's input, whose channels have this many taps each.
    Im2col { taps: usize },
    /// It has 4 or 8 bits in groups, which are expanded when they are needed.
    Quantized,
}

/// The right operand of one matrix, to suit the [`Method`].
#[derive(Clone, Copy)]
pub(in crate::cpu) enum Right<'a> {
    Strided(Grid),
    Stored(&'a StoredMatrix, *mut u8),
    Im2col(&'a Im2col, *mut u8),
    Quantized(&'a Quantized, &'a Buffers<'a>),
}

/// A way to multiply matrices of one K, block by block.
#[derive(Clone, Copy, Debug)]
pub(in crate::cpu) struct Blocked {
    pub gemm: Gemm,
    pub method: Method,
    k: usize,
    block_k: usize,
    /// A whole number of panels.
    pub block_width: usize,
    copies_left: bool,
}

/// One block of the right operand, with the left rows that meet it.
struct Block {
    rows: RowStarts,
    k: Range<usize>,
    columns: Range<usize>,
    result: Grid,
}

impl Gemm {
    /// The method for a right operand that is not packed. Each operand has its strides in elements, by row and column.
    pub fn method(self, (m, n): (usize, usize), left: (isize, isize), right: (isize, isize)) -> Method {
        if self.right.is_float() && !self.right.is_half() && left.1 == 1 && right.0 == 1 && m.min(n) <= 3 {
            Method::Dots
        } else if self.right.size() > 1 && right.1 == 1 && m <= MOST_ROWS {
            Method::InPlace
        } else {
            Method::Pack {
                is_contiguous: right.1 == 1,
            }
        }
    }

    /// The layout in which a `k` by `columns` weight is kept.
    pub fn stored_matrix(self, k: usize, columns: usize) -> StoredMatrix {
        let gemm = self.for_stored();
        StoredMatrix {
            gemm,
            steps: gemm.steps(k),
            columns,
            left_excess: gemm.left_shift(),
        }
    }
}

impl Blocked {
    /// `left_step` is the left operand's stride in K.
    pub fn new(gemm: Gemm, method: Method, k: usize, left_step: isize) -> Self {
        let (most, multiple) = match method {
            Method::InPlace => (STREAMS, 1),
            Method::Im2col { taps } => (gemm.block_steps(), taps),
            Method::Quantized => (gemm.block_steps(), GROUP_UNIT),
            _ => (gemm.block_steps() * gemm.step_len(), gemm.step_len()),
        };
        let block_k = k.div_ceil(k.div_ceil(most)).next_multiple_of(multiple);
        let widest = if method == Method::InPlace { 2048 } else { 512 };
        let is_contiguous = left_step == 1 || k == 1;
        let is_ready = gemm.left == gemm.left_form() && is_contiguous && k.is_multiple_of(gemm.step_len());
        Self {
            gemm,
            method,
            k,
            block_k,
            block_width: gemm.block_width(gemm.steps(block_k), widest),
            copies_left: !is_ready,
        }
    }

    fn panel_bytes(&self) -> usize {
        let columns = match self.method {
            Method::Dots => 0,
            Method::Stored(matrix) => {
                return matrix.workspace_bytes(self.gemm.steps(self.block_k), self.block_width);
            }
            Method::Quantized => {
                let expanded = self.gemm.packed_bytes(self.block_k, self.block_width);
                // A lone row is held whole, in fixed point.
                let row = (4 * self.k).next_multiple_of(64);
                return row.max(expanded + Quantized::workspace_bytes(self.gemm, self.block_k));
            }
            Method::InPlace => 1,
            Method::Pack { .. } => self.block_width,
            // One more panel's room holds which taps meet the input.
            Method::Im2col { .. } => self.block_width + 1,
        };
        self.gemm.packed_bytes(self.block_k, columns).next_multiple_of(64)
    }

    pub fn workspace_bytes(&self, rows: usize) -> usize {
        let copied_rows = if self.copies_left { rows } else { 0 };
        let left = copied_rows * self.gemm.steps(self.block_k) * self.gemm.size();
        self.panel_bytes() + left.next_multiple_of(64)
    }

    /// The work of one block of the result, in `f32` multiply-adds or what would take as long.
    pub fn operations(&self, rows: usize, columns: usize) -> f64 {
        let Self { gemm, k, .. } = *self;
        let right_elements = k as f64 * columns.next_multiple_of(gemm.lanes()) as f64;
        let packing = gemm.step_cost() * right_elements;
        let preparing = match self.method {
            Method::Dots => {
                return CALL + (rows * columns) as f64 * (2.0 * gemm.step_cost() * k as f64 + 150.0);
            }
            Method::Stored(matrix) => matrix.widening_operations(rows, columns),
            Method::Quantized if Quantized::multiplies_in_registers(rows, k) => 2.0 * packing,
            Method::Quantized => 6.0 * packing,
            // Each block of a few rows loads and stores the sums again.
            Method::InPlace => (0.5 + 3.0 * rows as f64 / STREAMS as f64) * packing,
            Method::Pack { is_contiguous: false } if gemm.right.size() < 4 => 32.0 * right_elements,
            Method::Pack { is_contiguous: true } => 4.0 * packing,
            Method::Pack { .. } | Method::Im2col { .. } => 8.0 * packing,
        };
        let sweeps = columns.div_ceil(self.block_width) as f64;
        let copying = if self.copies_left {
            4.0 * rows as f64 * k as f64 * sweeps
        } else {
            0.0
        };
        let further_calls = k.div_ceil(self.block_k) as f64 * sweeps - 1.0;
        gemm.operations(rows, gemm.steps(k), columns) + preparing + copying + CALL * further_calls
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
            #[cfg(target_arch = "x86_64")]
            if let Right::Quantized(weight, buffers) = right
                && rows == 1
                && !self.copies_left
            {
                let whole = QuantizedBlock {
                    weight,
                    buffers,
                    k: 0..self.k,
                    columns: columns.clone(),
                    workspace,
                };
                if whole.multiply_in_fixed_point(left.at(0, 0), result) {
                    return;
                }
            }
            for first in columns.clone().step_by(self.block_width) {
                for start in (0..self.k).step_by(self.block_k) {
                    let k = start..self.k.min(start + self.block_k);
                    let block = Block {
                        rows: self.left_rows(left.from(0, start), rows, k.len(), workspace),
                        k,
                        columns: first..columns.end.min(first + self.block_width),
                        result: result.from(0, first - columns.start),
                    };
                    self.multiply(block, right, workspace);
                }
            }
        }
    }

    /// The rows for one block of K, which are copied now or strip by strip if tiles cannot read them as they are.
    unsafe fn left_rows(&self, left: Grid, rows: usize, k: usize, workspace: *mut u8) -> RowStarts {
        let in_place = RowStarts::of_matrix(left, rows);
        if !self.copies_left {
            return in_place;
        }
        let to = workspace.wrapping_add(self.panel_bytes());
        if rows > MOST_ROWS && left.column == self.gemm.left.size() as isize {
            return RowStarts {
                copy: Some(StripCopy { k, to }),
                ..in_place
            };
        }
        // SAFETY: the caller promises the rows, and the workspace has room for them after the panels.
        RowStarts::of_matrix(unsafe { self.gemm.copy_left(left, rows, k, to) }, rows)
    }

    unsafe fn multiply(
        &self,
        Block {
            rows,
            k,
            columns,
            result,
        }: Block,
        right: Right<'_>,
        workspace: *mut u8,
    ) {
        let gemm = self.gemm;
        let segments = &[Segment {
            offset: 0,
            steps: gemm.steps(k.len()),
        }];
        let packed = gemm.panels(workspace, k.len());
        // SAFETY: as for `run`.
        unsafe {
            let multiply = |right, part: Range<usize>| {
                let result = result.from(0, part.start);
                let addend = (k.start > 0).then_some(result);
                gemm.multiply(&Operands {
                    rows,
                    segments,
                    right,
                    columns: part.len(),
                    addend,
                    result,
                    ahead: 0,
                });
            };
            match right {
                Right::Stored(matrix, memory) => {
                    let steps = gemm.steps(k.start)..gemm.steps(k.end);
                    matrix.multiply(
                        memory,
                        &StoredOperands {
                            rows,
                            segments,
                            steps,
                            columns,
                            result,
                        },
                        workspace,
                    );
                }
                Right::Im2col(im2col, input) => {
                    im2col.pack(gemm, input, k.clone(), columns.clone(), workspace);
                    multiply(packed, 0..columns.len());
                }
                Right::Quantized(weight, buffers) => {
                    let block = QuantizedBlock {
                        weight,
                        buffers,
                        k: k.clone(),
                        columns: columns.clone(),
                        workspace: workspace.add(gemm.packed_bytes(self.block_k, self.block_width)),
                    };
                    if Quantized::multiplies_in_registers(rows.count, k.len()) {
                        return block.multiply(gemm, rows, result);
                    }
                    block.expand(gemm, workspace);
                    multiply(
                        gemm.panels(workspace, k.len().next_multiple_of(GROUP_UNIT)),
                        0..columns.len(),
                    );
                }
                Right::Strided(right) => {
                    let right = right.from(k.start, columns.start);
                    // Tiles load whole vectors, so the last few columns are packed even when the rest are not.
                    let in_place = match self.method {
                        Method::InPlace => columns.len() & !(gemm.lanes() - 1),
                        _ => 0,
                    };
                    if in_place > 0 {
                        let panel = (gemm.panel() * gemm.right.size()) as isize;
                        let is_narrow = gemm.right.is_half();
                        multiply(
                            Panels {
                                start: right.start,
                                row: right.line,
                                panel,
                                is_narrow,
                            },
                            0..in_place,
                        );
                    }
                    if in_place < columns.len() {
                        gemm.pack(
                            right.from(0, in_place),
                            k.len(),
                            columns.len() - in_place,
                            workspace,
                        );
                        multiply(packed, in_place..columns.len());
                    }
                }
            }
        }
    }
}
