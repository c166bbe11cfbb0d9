//! The few primitives to which every operator is lowered. The reference evaluator defines their results.

use smallvec::SmallVec;

use crate::tensor::{DType, Scalar, Shape, View};

/// What a node computes. It reads its operands through views and writes dense, row-major results.
///
/// `F16` and `BF16` have no elementwise arithmetic. They are seen by the primitives that only move elements (`Cast`,
/// `Select`, `Gather`, `Concat`, a replacing `Scatter` and a `Max` pool), and by matmuls, convolutions and attention.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Primitive {
    /// Elementwise. Every operand's view has the result's shape.
    Map(MapOp),
    /// Folds away the operand's last `axes` axes, which hold two elements or more.
    Reduce { op: ReduceOp, axes: usize },
    /// Running sums along the last axis, each including its own element.
    Scan,
    /// `[batch.., m, k]` times `[batch.., k, n]`, with equal batch shapes and `k > 0`. The operands share the
    /// result's type (`F32`, `F64`, or an integer of 32 or 64 bits), or share a half type and the result is `F32`, or
    /// each is `U8` or `I8` and the result `I32`.
    MatMul,
    /// Floats `[m, k]` times a weight that is quantised by groups along `k`, giving `F32` `[m, n]`. The weight is three
    /// contiguous operands: packed levels `[n, groups, group bytes]` of `U8`, float scales `[n, groups]`, and optional
    /// `U8` zero points `[n, groups]`.
    QuantizedMatMul(Quantization),
    /// `[n, channels, space..]` correlated with weights `[filters, channels / groups, window..]`. Operands and result
    /// share one type (`F32`, `F64` or `I32`), or the operands share a half type and the result is `F32`, or the input
    /// is `U8` or `I8`, the weights `I8` and the result `I32`.
    Conv(Box<ConvParams>),
    /// `Sum` or `Max` over windows of `[n, channels, space..]`. Padding takes no part.
    Pool {
        window: Box<Window>,
        op: ReduceOp,
        layout: Layout,
    },
    /// `softmax(scale × Q Kᵀ + bias) V`, with `F32` scores and sums. Every view has five axes, of which the first three
    /// are `[batch, key heads, group]`. Q `[.., m, k]`, K `[.., n, k]`, V `[.., n, d]` and the result share one type:
    /// `F32` or a half type. An optional float bias `[.., m, n]` follows. Causal attention then has the `Bool`
    /// `[.., m, n]` that [`Softmax::causal`] implies, for code that cannot work the mask out. Last comes an optional
    /// `I64` length with no axes: only so many keys and values count, whatever the others hold. It is clamped to `1..=n`.
    Attention(Softmax),
    /// Operand 0 is the data, and the others are `I64` or `I32` indices, one for each of `axes`. All views have the
    /// result's shape, and the element read is at the data view's position plus each index times its stride.
    Gather { axes: IndexedAxes },
    /// Operand 0 is copied to the result, which has its shape. Then each element of operand 1 is combined into the
    /// position that `base` and the indices (the other operands) give, as for `Gather`, in row-major order: with
    /// no `combine`, the last write wins.
    Scatter {
        base: Box<View>,
        axes: IndexedAxes,
        combine: Option<ReduceOp>,
    },
    /// The operands side by side along `axis`. None is empty.
    Concat { axis: usize },
    /// The `I64` positions of the first `count` elements of the last axis, in sorted order. Ties keep their
    /// order, and NaN counts as the greatest.
    ArgSort { count: usize, descending: bool },
    /// Work that only its owner can run, with any number of results. The number is the owner's.
    Opaque(u32),
}

/// Whether no two of a scatter's updates can meet, since all have the same indices. `indices` are its operands' views.
pub fn are_disjoint<'a>(base: &View, mut indices: impl Iterator<Item = &'a View>) -> bool {
    !base.may_overlap() && indices.all(|view| view.distinct_len() == 1)
}

impl Primitive {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Map(_) => "map",
            Self::Reduce { .. } => "reduce",
            Self::Scan => "scan",
            Self::MatMul => "matmul",
            Self::QuantizedMatMul(_) => "quantized_matmul",
            Self::Attention(_) => "attention",
            Self::Conv(_) => "convolution",
            Self::Pool { .. } => "pool",
            Self::Gather { .. } => "gather",
            Self::Scatter { .. } => "scatter",
            Self::Concat { .. } => "concat",
            Self::ArgSort { .. } => "sort",
            Self::Opaque(_) => "opaque",
        }
    }
}

/// An axis of a buffer that is addressed by an index. `-extent..0` counts from the end, and an index outside
/// `-extent..extent` is an error that fails the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IndexedAxis {
    pub extent: usize,
    pub stride: isize,
}

pub type IndexedAxes = SmallVec<[IndexedAxis; 1]>;

/// How a weight is quantised: each element is `(level - zero point) × scale`, with one scale and zero point for each
/// group. The last group may be partly used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quantization {
    /// 4 or 8. Levels are unsigned, and of two in a byte the low one comes first.
    pub bits: u8,
    /// A multiple of 16.
    pub group_size: usize,
    /// Whether a kernel may round the left operand to 8 bits, by groups.
    pub allows_int8_left: bool,
}

impl Quantization {
    pub fn group_bytes(self) -> usize {
        self.group_size / 8 * usize::from(self.bits)
    }

    /// The zero point of a weight that has none of its own.
    pub fn default_zero_point(self) -> u8 {
        1 << (self.bits - 1)
    }
}

/// How attention turns scores into probabilities.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Softmax {
    /// An `F32`.
    pub scale: Scalar,
    /// With `Some(offset)`, query `i` sees only the keys up to `i + offset`.
    pub causal: Option<usize>,
    /// Whether a row whose scores are all minus infinity gives zeros, and not NaN.
    pub zeroes_masked_rows: bool,
}

/// The settings of a convolution.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvParams {
    pub window: Window,
    pub groups: usize,
    /// Subtracted from each element of an 8-bit input, and 0 for other types. Padding adds nothing to a sum.
    pub input_zero_point: i32,
    pub layout: Layout,
}

/// The order of the axes of a convolution's or a pool's dense result. An input's layout is in its strides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Layout {
    /// `[n, channels, space..]`.
    #[default]
    ChannelsFirst,
    /// `[n, space.., channels]`.
    ChannelsLast,
}

impl Layout {
    /// For each stored axis, the axis of `[n, channels, space..]` that it is.
    pub fn order(self, rank: usize) -> Shape {
        match self {
            Self::ChannelsFirst => (0..rank).collect(),
            Self::ChannelsLast => [0].into_iter().chain(2..rank).chain([1]).collect(),
        }
    }

    /// The view as `shape`, which is `[n, channels, space..]`, of a dense value in this layout.
    pub fn view(self, shape: &[usize]) -> View {
        View::stored_as(shape, &self.order(shape.len()))
    }
}

/// A sliding window, with one entry for each spatial axis.
///
/// Result position `o` and window position `w` meet input position `o × stride + w × dilation - pad_before`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub size: Shape,
    pub strides: Shape,
    pub dilations: Shape,
    pub pads_before: Shape,
    /// The result's spatial sizes, which imply the padding after.
    pub output: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MapOp {
    /// Converts as [`Scalar::cast`] does. To the same type, it is a copy.
    Cast,
    Unary(UnaryOp),
    /// Both operands have one type.
    Binary(BinaryOp),
    /// A `Bool`, the value where it holds, and the value where it does not.
    Select,
}

/// `Neg`, `Abs` and `Sign` take any number, and wrap. `Not` flips a `Bool` or an integer's bits. The rest take floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

/// Float sums are kept accurate however long they are: pairwise, blocked or in `F64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReduceOp {
    Sum,
    Product,
    Min,
    Max,
}

impl UnaryOp {
    pub fn accepts(self, dtype: DType) -> bool {
        match self {
            Self::Neg | Self::Abs | Self::Sign => dtype != DType::Bool,
            Self::Not => !dtype.is_float(),
            _ => dtype.is_float(),
        }
    }
}

impl BinaryOp {
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Equal | Self::Less | Self::LessOrEqual)
    }

    pub fn accepts(self, dtype: DType) -> bool {
        match self {
            Self::Add | Self::Sub | Self::Mul | Self::Div | Self::Rem | Self::Pow => dtype != DType::Bool,
            Self::Min | Self::Max | Self::Equal | Self::Less | Self::LessOrEqual => true,
            Self::And | Self::Or | Self::Xor => !dtype.is_float(),
            Self::ShiftLeft | Self::ShiftRight => dtype.is_unsigned(),
        }
    }
}

impl ReduceOp {
    /// The operation that joins two partial results.
    pub fn combiner(self) -> BinaryOp {
        match self {
            Self::Sum => BinaryOp::Add,
            Self::Product => BinaryOp::Mul,
            Self::Min => BinaryOp::Min,
            Self::Max => BinaryOp::Max,
        }
    }

    /// The result for no elements.
    pub fn identity(self, dtype: DType) -> Scalar {
        match self {
            Self::Sum => Scalar::from_i128(dtype, 0),
            Self::Product => Scalar::from_i128(dtype, 1),
            Self::Min => Scalar::highest(dtype),
            Self::Max => Scalar::lowest(dtype),
        }
    }
}
