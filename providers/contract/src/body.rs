//! What a region computes.

use placewise_program::region::derived;

use crate::convert::{ToIr, ToView};
use crate::{Access, DType, IndexedAxis, Kernel, ReduceOp, View};

/// A region's work, with every setting.
///
/// The structs that describe work never gain a field, since code that ignored it would compute something else. New
/// work comes as a new variant of this or of an operation, so decline a region with one that you do not know.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Body {
    /// Maps, gathers and reductions.
    Fused(Kernel),
    /// Without an epilogue, the matmul is output 0. An epilogue's rows, if it has any, are the matmul's rows.
    MatMul {
        matmul: MatMul,
        epilogue: Option<Kernel>,
    },
    /// Its epilogue is as for [`Body::MatMul`].
    QuantizedMatMul {
        matmul: Box<QuantizedMatMul>,
        epilogue: Option<Kernel>,
    },
    /// Without an epilogue, the result is output 0. An epilogue has no rows.
    Conv {
        conv: Box<Conv>,
        epilogue: Option<Kernel>,
    },
    Attention(Box<Attention>),
    SoftmaxAttention(Box<SoftmaxAttention>),
    /// Copies, each into its own part of output 0.
    Concat(Vec<Kernel>),
    /// Running sums along the last axis, each including its own element.
    Scan(Access),
    Pool(Box<Pool>),
    Scatter(Box<Scatter>),
    Sort(Sort),
    /// Work that only its owner can run, such as an embedder's operator.
    Opaque,
}

/// A batch of matrix products, with `k > 0`. The operands share the accumulator's type (`F32`, `F64`, or an integer of 32
/// or 64 bits), or share a half type and it is `F32`, or each is `U8` or `I8` and it is `I32`.
#[derive(Clone, Debug)]
pub struct MatMul {
    /// `[batch.., m, k]`, with any strides.
    pub left: Access,
    /// `[batch.., k, n]`, with any strides.
    pub right: Access,
    /// The accumulator's type. The result has whatever type the epilogue stores.
    pub dtype: DType,
}

/// The sizes of a matmul.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatMulSizes {
    pub batch: usize,
    pub m: usize,
    pub k: usize,
    pub n: usize,
}

/// Floats times a weight that is quantised by groups along `k`. The accumulator is `F32` `[m, n]`.
#[derive(Clone, Debug)]
pub struct QuantizedMatMul {
    /// `[m, k]`, with any strides.
    pub left: Access,
    /// `[n, groups, group bytes]`, contiguous.
    pub packed: Access,
    /// `[n, groups]`, contiguous.
    pub scales: Access,
    /// `[n, groups]`, contiguous, one in each byte.
    pub zero_points: Option<Access>,
    pub format: Quantization,
}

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

/// A grouped correlation. The operands share the accumulator's type (`F32`, `F64` or `I32`), or share a half type and it
/// is `F32`, or the input is `U8` or `I8`, the weights `I8` and it is `I32`.
#[derive(Clone, Debug)]
pub struct Conv {
    /// `[n, channels, space..]`.
    pub input: Access,
    /// `[filters, channels / groups, window..]`.
    pub weights: Access,
    pub window: Window,
    pub groups: usize,
    /// The accumulator's type.
    pub dtype: DType,
    /// Subtracted from each element of an 8-bit input, and 0 for other types. Padding adds nothing to a sum.
    pub input_zero_point: i32,
    /// The order of the accumulator, and so of the epilogue's space.
    pub layout: Layout,
}

/// A sliding window, with one entry for each spatial axis.
///
/// Result position `o` and window position `w` meet input position `o × stride + w × dilation - pad_before`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub size: Vec<usize>,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub pads_before: Vec<usize>,
    /// The result's spatial sizes, which imply the padding after.
    pub output: Vec<usize>,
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

/// Two batched `F32` matmuls with work along the rows between them, such as a masked softmax.
///
/// Each row of the result needs one row of the scores, so the scores need never be whole.
#[derive(Clone, Debug)]
pub struct Attention {
    /// Queries `[batch.., m, k]` times keys `[batch.., k, n]`.
    pub scores: MatMul,
    /// Has rows of `n`. It loads the scores from the accumulator, and its only store is `F32`, to that same access.
    pub weights: Kernel,
    /// `[batch.., n, d]`, which the weights multiply.
    pub values: Access,
    /// `[batch.., m, d]`: where the result goes. It covers output 0, perhaps with the batch and row axes permuted.
    pub result: Access,
}

/// `softmax(scale × Q Kᵀ + bias) V`, with `F32` scores and sums. Queries, keys, values and the result share one type,
/// `F32` or a half type. A kernel may round the probabilities to the operands' type.
#[derive(Clone, Debug)]
pub struct SoftmaxAttention {
    /// `[batch, key heads, group, m, k]`.
    pub queries: Access,
    /// `[.., n, k]`. Grouped heads have stride 0 along the group.
    pub keys: Access,
    /// `[.., n, d]`.
    pub values: Access,
    /// `[.., m, n]`.
    pub bias: Option<Access>,
    /// One `I64`: how many of the keys count, clamped to `1..=n`.
    pub length: Option<Access>,
    /// `[.., m, d]`: where the result goes. It covers output 0, perhaps with all but the last axis permuted.
    pub result: Access,
    pub scale: f32,
    /// With `Some(offset)`, query `i` sees only the keys up to `i + offset`.
    pub causal: Option<usize>,
    /// Whether a row whose scores are all minus infinity gives zeros, and not NaN.
    pub zeroes_masked_rows: bool,
}

/// Folds each window of the input into output 0. Padding takes no part.
#[derive(Clone, Debug)]
pub struct Pool {
    /// `[n, channels, space..]`.
    pub input: Access,
    pub window: Window,
    /// `Sum` or `Max`.
    pub op: ReduceOp,
    pub layout: Layout,
}

/// Copies `data` to output 0, then combines each update into the position that `base` and its indices give, in
/// row-major order.
#[derive(Clone, Debug)]
pub struct Scatter {
    pub data: Access,
    pub updates: Access,
    /// `I64` or `I32`, one for each of `axes`, each in the shape of the updates.
    pub indices: Vec<Access>,
    /// Where each update goes in the output if its indices are 0.
    pub base: View,
    pub axes: Vec<IndexedAxis>,
    /// With none, the last write wins.
    pub combine: Option<ReduceOp>,
}

/// Writes the `I64` positions of the first `count` elements of the last axis, in sorted order. Ties keep their order,
/// and NaN counts as the greatest.
#[derive(Clone, Debug)]
pub struct Sort {
    pub input: Access,
    pub count: usize,
    pub descending: bool,
}

impl MatMul {
    /// Its sizes, with the batch axes multiplied together.
    pub fn sizes(&self) -> MatMulSizes {
        self.to_ir().sizes().to_view()
    }

    /// `[batch.., m, n]`.
    pub fn result_shape(&self) -> Vec<usize> {
        derived::result_shape(&self.to_ir()).to_vec()
    }
}

impl QuantizedMatMul {
    /// Its sizes. The batch is 1.
    pub fn sizes(&self) -> MatMulSizes {
        self.to_ir().sizes().to_view()
    }
}

impl Quantization {
    /// The bytes that one group's levels take.
    pub fn group_bytes(self) -> usize {
        self.to_ir().group_bytes()
    }

    /// The zero point of a weight that has none of its own.
    pub fn default_zero_point(self) -> u8 {
        self.to_ir().default_zero_point()
    }
}

impl Conv {
    /// The weights times each image, if the window is one element and the strides allow it. The result is channels first.
    pub fn as_matmul(&self) -> Option<MatMul> {
        derived::as_matmul(&self.to_ir()).to_view()
    }
}

impl Layout {
    /// The view as `shape`, which is `[n, channels, space..]`, of a dense value in this layout.
    pub fn view(self, shape: &[usize]) -> View {
        self.to_ir().view(shape).to_view()
    }
}

impl Scatter {
    /// Whether no two updates can meet, so that their order does not matter.
    pub fn is_disjoint(&self) -> bool {
        let indices: Vec<_> = self.indices.iter().map(|index| index.view.to_ir()).collect();
        placewise_program::graph::are_disjoint(&self.base.to_ir(), indices.iter())
    }
}
