//! Multiplying one block of a matmul, on one thread.
//!
//! The right operand is taken in panels: a few vectors wide, with one row after another. A block of panels stays in
//! the L2 cache while strips of the left operand, read where they are, sweep across it.

mod blocked;
mod dots;
#[cfg(target_arch = "x86_64")]
mod fixed_point;
mod im2col;
mod pack;
mod quantized;
mod stored;
mod tile;

use placewise_program::tensor::DType;

pub(super) use blocked::{Blocked, Method, Right};
pub(super) use im2col::Im2col;
pub(super) use quantized::Quantized;
pub(super) use stored::{StoredMatrix, StoredOperands, WeightSource};
pub(super) use tile::{MOST_ROWS, Operands, Panels, RowStarts, Segment};

use super::convert::Conversion;
use super::prior;
use super::simd::Processor;

/// The bytes of the left operand's rows in one block. It also bounds how many terms are summed in sequence.
const K_BYTES: usize = 2048;
/// The bytes of a block of panels: under half of the smallest L2 cache in use.
const BLOCK_BYTES: usize = 192 << 10;
/// The work of calling [`Gemm::multiply`], in `f32` multiply-adds.
pub(super) const CALL: f64 = 500.0;

/// The multiply-add that a tile does in each lane at each step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Arithmetic {
    F32,
    F64,
    /// Wrapping, so signed or not.
    I32,
    I64,
    /// Two pairs of `i16`, summed in `i32`. Bytes are widened for it, since `vpmaddubsw` would saturate.
    Dot16,
    /// Four pairs of bytes, summed in `i32`.
    Dot8,
}

/// The matmuls of two operand types on one processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Gemm {
    pub processor: Processor,
    pub arithmetic: Arithmetic,
    left: DType,
    right: DType,
}

impl Gemm {
    pub fn new(processor: Processor, left: DType, right: DType) -> Self {
        let arithmetic = match (left, left.size()) {
            (DType::F64, _) => Arithmetic::F64,
            _ if left.is_float() => Arithmetic::F32,
            (_, 4) => Arithmetic::I32,
            (_, 8) => Arithmetic::I64,
            _ => Arithmetic::Dot16,
        };
        Self {
            processor,
            arithmetic,
            left,
            right,
        }
    }

    /// The same for a right operand that is a [`StoredMatrix`], which is the only kind that `Dot8` takes.
    pub fn for_stored(mut self) -> Self {
        if self.right.size() == 1 && self.processor.has_dot8() {
            self.arithmetic = Arithmetic::Dot8;
        }
        self
    }

    /// The family of work that it is counted in.
    pub fn family(self) -> &'static str {
        if self.right.is_integer() {
            prior::INTEGER_MATMUL
        } else if self.right.is_half() {
            prior::NARROW_MATMUL
        } else {
            prior::MATMUL
        }
    }

    /// The bytes in an element of the result, and in one step of a row or of a column.
    pub fn size(self) -> usize {
        if matches!(self.arithmetic, Arithmetic::F64 | Arithmetic::I64) {
            8
        } else {
            4
        }
    }

    pub fn lanes(self) -> usize {
        self.processor.vector_bytes() >> self.size().ilog2()
    }

    /// The columns of a panel.
    pub fn panel(self) -> usize {
        self.processor.tile_vectors() * self.lanes()
    }

    /// The type in which tiles read the left operand.
    pub fn left_form(self) -> DType {
        match self.arithmetic {
            Arithmetic::F32 => DType::F32,
            Arithmetic::Dot16 => DType::I16,
            Arithmetic::Dot8 if self.right.is_signed() == self.processor.mixes_signs() => DType::U8,
            Arithmetic::Dot8 => DType::I8,
            _ => self.left,
        }
    }

    /// What is added to an element of the left operand to bring it into the range of [`Self::left_form`].
    pub fn left_shift(self) -> i32 {
        match (self.left, self.left_form()) {
            (DType::I8, DType::U8) => 128,
            (DType::U8, DType::I8) => -128,
            _ => 0,
        }
    }

    fn left_conversion(self) -> Conversion {
        Conversion::new(self.processor, self.left, self.left_form(), self.left_shift())
    }

    /// The elements of K that one step multiplies.
    pub fn step_len(self) -> usize {
        match self.arithmetic {
            Arithmetic::Dot16 => 2,
            Arithmetic::Dot8 => 4,
            _ => 1,
        }
    }

    /// The rows of a panel for this much K.
    pub fn steps(self, k: usize) -> usize {
        (k + self.step_len() - 1) >> self.step_len().ilog2()
    }

    /// The most steps in one block.
    pub fn block_steps(self) -> usize {
        K_BYTES / self.size()
    }

    /// The columns in a block of panels with this many steps: a whole number of panels.
    pub fn block_width(self, steps: usize, most: usize) -> usize {
        let panels = BLOCK_BYTES / (steps * self.panel() * self.size());
        (panels.max(1) * self.panel()).min(most)
    }

    /// The work of one step in one lane, in `f32` multiply-adds.
    pub fn step_cost(self) -> f64 {
        match self.arithmetic {
            Arithmetic::F32 => 1.0,
            Arithmetic::Dot16 => 1.6,
            Arithmetic::F64 => 2.0,
            Arithmetic::I32 => 3.0,
            Arithmetic::I64 => 16.0,
            Arithmetic::Dot8 if self.processor.has_byte_dot() => 1.0,
            Arithmetic::Dot8 => 6.0,
        }
    }

    /// The work of multiplying rows by panels that are ready, in `f32` multiply-adds or what would take as long.
    pub fn operations(self, rows: usize, steps: usize, columns: usize) -> f64 {
        let (rows, width) = (rows as f64, columns.next_multiple_of(self.lanes()) as f64);
        let blocks = steps.div_ceil(self.block_steps()) as f64;
        // The panels are loaded as well as multiplied, which shows when few rows share them.
        self.step_cost() * width * steps as f64 * (rows + 1.0) + 3.0 * width * rows * blocks + CALL * blocks
    }

    /// The bytes of panels whose elements are as wide as the arithmetic's.
    pub fn packed_bytes(self, k: usize, columns: usize) -> usize {
        self.steps(k) * columns.next_multiple_of(self.panel()) * self.size()
    }

    /// Such panels, one after another.
    pub fn panels(self, start: *mut u8, k: usize) -> Panels {
        let row = (self.panel() * self.size()) as isize;
        Panels {
            start,
            row,
            panel: row * self.steps(k) as isize,
            is_narrow: false,
        }
    }
}
