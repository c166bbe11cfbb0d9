//! The operations on elements.

use crate::convert::{ToIr, ToView};
use crate::{DType, Scalar};

/// An elementwise operation. `F16` and `BF16` are only cast and selected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MapOp {
    /// Converts as [`Scalar::cast`](crate::Scalar::cast) does. To the same type, it is a copy.
    Cast,
    Unary(UnaryOp),
    /// Both operands have one type.
    Binary(BinaryOp),
    /// A `Bool`, the value where it holds, and the value where it does not.
    Select,
}

/// `Neg`, `Abs` and `Sign` take any number, and wrap. `Not` flips a `Bool` or an integer's bits. The rest take floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum UnaryOp {
    Neg,
    Abs,
    /// -1, 0 or 1; NaN for NaN.
    Sign,
    Not,
    Floor,
    Ceil,
    /// To the nearest integer, with ties to even.
    Round,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Erf,
    Sigmoid,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
}

/// Integer arithmetic wraps. Comparisons give `Bool`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// For integers it truncates, and dividing by zero gives 0.
    Div,
    /// C's `fmod` and `%`: exact, with the dividend's sign. For integers, by zero gives 0.
    Rem,
    /// C's `pow`. For integers, a negative power is the real result truncated, and that of zero is 0.
    Pow,
    /// NaN if either is.
    Min,
    /// NaN if either is.
    Max,
    Equal,
    Less,
    LessOrEqual,
    And,
    Or,
    Xor,
    /// Unsigned only. Shifting by the width or more gives 0.
    ShiftLeft,
    /// Unsigned only. Shifting by the width or more gives 0.
    ShiftRight,
}

/// A fold. Float sums are kept accurate however long they are: pairwise, blocked or in `F64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReduceOp {
    Sum,
    Product,
    Min,
    Max,
}

impl BinaryOp {
    /// Whether it gives a `Bool`, whatever it takes.
    pub fn is_comparison(self) -> bool {
        self.to_ir().is_comparison()
    }
}

impl ReduceOp {
    /// The operation that joins two partial results.
    pub fn combiner(self) -> BinaryOp {
        self.to_ir().combiner().to_view()
    }

    /// The result for no elements.
    pub fn identity(self, dtype: DType) -> Scalar {
        self.to_ir().identity(dtype)
    }
}
