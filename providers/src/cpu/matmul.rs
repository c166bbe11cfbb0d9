//! Matmuls, and channels-first convolutions, as stacks of strided matrices for the GEMM.

use placewise_program::graph::Layout;
use placewise_program::region::{Access, Body, Conv, MatMul, MatMulSizes, QuantizedMatMul, Region};
use placewise_program::tensor::{DType, View};

use super::blockwise::{Block, BlockKernel, RESULT_BYTES, Tiling};
use super::gemm::{Blocked, Gemm, Im2col, MOST_ROWS, Method, Quantized, Right};
use super::simd::Processor;
use super::stack::Stack;
use super::weights::{Form, Packing};
use crate::contract::Buffers;

/// A region as a stack of matmuls whose results follow one another.
#[derive(Clone)]
pub(super) struct StackedMatMul {
    sizes: MatMulSizes,
    left: Stack,
    right: Stack,
    source: Source,
    blocked: Blocked,
    operand_bytes: usize,
}

/// What the right operand's stack stands for.
#[derive(Clone)]
enum Source {
    Strided,
    Stored(Packing),
    Im2col(Im2col),
    Quantized(Quantized),
}

fn distinct_bytes(access: &Access) -> usize {
    access.view.distinct_len() * access.dtype.size()
}

impl StackedMatMul {
    /// The form that packs nothing beforehand.
    pub fn new(region: &Region, processor: Processor) -> Option<Self> {
        match &region.body {
            Body::MatMul { matmul, .. } => Some(Self::of_matmul(matmul, processor)),
            Body::QuantizedMatMul { matmul, .. } => Self::of_quantized(matmul, processor),
            Body::Conv { conv, .. } => Self::of_conv(conv, processor),
            _ => None,
        }
    }

    fn of_matmul(matmul: &MatMul, processor: Processor) -> Self {
        let (mut sizes, mut left) = (matmul.sizes(), Stack::of_matrices(&matmul.left));
        let right = Stack::of_matrices(&matmul.right);
        if right.is_repeated()
            && let Some(all) = left.as_one(sizes.m)
        {
            left = all;
            sizes = MatMulSizes {
                batch: 1,
                m: sizes.batch * sizes.m,
                ..sizes
            };
        }
        let gemm = Gemm::new(processor, matmul.left.dtype, matmul.right.dtype);
        let method = gemm.method((sizes.m, sizes.n), left.strides, right.strides);
        Self {
            sizes,
            blocked: Blocked::new(gemm, method, sizes.k, left.strides.1),
            left,
            right,
            source: Source::Strided,
            operand_bytes: distinct_bytes(&matmul.left) + distinct_bytes(&matmul.right),
        }
    }

    fn of_quantized(matmul: &QuantizedMatMul, processor: Processor) -> Option<Self> {
        let (left, shape) = (Stack::of_matrices(&matmul.left), &matmul.left.view.shape);
        let sizes = MatMulSizes {
            batch: 1,
            m: shape[0],
            k: shape[1],
            n: matmul.packed.view.shape[0],
        };
        let gemm = Gemm::new(processor, matmul.left.dtype, DType::F32);
        let operands = [&matmul.left, &matmul.packed, &matmul.scales]
            .into_iter()
            .chain(&matmul.zero_points);
        Some(Self {
            sizes,
            blocked: Blocked::new(gemm, Method::Quantized, sizes.k, left.strides.1),
            left,
            right: Stack::new(&matmul.packed, [], (0, 0)),
            source: Source::Quantized(Quantized::new(matmul, processor)?),
            operand_bytes: operands.map(distinct_bytes).sum(),
        })
    }

    /// Each group's filters times its im2col matrix. The weights must be evenly spaced within a filter.
    fn of_conv(conv: &Conv, processor: Processor) -> Option<Self> {
        let Conv {
            input,
            weights,
            window,
            groups,
            ..
        } = conv;
        if conv.layout != Layout::ChannelsFirst || input.dtype != conv.dtype {
            return None;
        }
        let (images, filters, channels) = (input.view.shape[0], weights.view.shape[0], weights.view.shape[1]);
        let sizes = MatMulSizes {
            batch: images * groups,
            m: filters / groups,
            k: weights.view.len() / filters,
            n: window.output.iter().product(),
        };
        let matrices = weights.view.reshaped(&[*groups, sizes.m, sizes.k])?.strides;
        let left = Stack::new(
            weights,
            [(images, 0), (*groups, matrices[0])],
            (matrices[1], matrices[2]),
        );
        let is_pointwise = window.size.iter().all(|&size| size == 1)
            && window.pads_before.iter().all(|&pad| pad == 0)
            && window.strides.iter().all(|&stride| stride == 1)
            && window.output[..] == input.view.shape[2..];
        let plane = View::from_axes(0, input.view.axes().skip(2))
            .reshaped(&[sizes.n])
            .filter(|_| is_pointwise);
        let (image_stride, channel_stride) = (input.view.strides[0], input.view.strides[1]);
        let starts = [
            (images, image_stride),
            (*groups, channel_stride * channels as isize),
        ];
        let right = Stack::new(
            input,
            starts,
            (channel_stride, plane.as_ref().map_or(0, |plane| plane.strides[0])),
        );
        let gemm = Gemm::new(processor, weights.dtype, input.dtype);
        let (method, source) = match plane {
            Some(_) => (
                gemm.method((sizes.m, sizes.n), left.strides, right.strides),
                Source::Strided,
            ),
            None => {
                let taps = window.size.iter().product();
                (
                    Method::Im2col { taps },
                    Source::Im2col(Im2col::new(&input.view, window)),
                )
            }
        };
        Some(Self {
            sizes,
            blocked: Blocked::new(gemm, method, sizes.k, left.strides.1),
            left,
            right,
            source,
            operand_bytes: distinct_bytes(weights) + distinct_bytes(input),
        })
    }

    /// The same with the right operand packed beforehand, if it is a weight that gains from that.
    pub fn with_stored_weight(&self, region: &Region) -> Option<Self> {
        let (MatMulSizes { k, n, .. }, right) = (self.sizes, &self.right);
        if !right.is_repeated() || !matches!(self.blocked.method, Method::InPlace | Method::Pack { .. }) {
            return None;
        }
        let matrix = self.blocked.gemm.stored_matrix(k, n);
        let view = View::from_axes(right.starts.offset, [(k, right.strides.0), (n, right.strides.1)]);
        let packing = Packing::new(region, right.slot, view, Form::Matrix(matrix), matrix.bytes())?;
        Some(Self {
            blocked: Blocked::new(matrix.gemm, Method::Stored(matrix), k, self.left.strides.1),
            source: Source::Stored(packing),
            ..self.clone()
        })
    }
}

impl BlockKernel for StackedMatMul {
    fn tiling(&self) -> Tiling {
        Tiling {
            matrices: self.sizes.batch,
            rows: self.sizes.m,
            columns: self.sizes.n,
            element_size: self.blocked.gemm.size(),
            row_unit: MOST_ROWS,
            column_unit: self.blocked.gemm.panel(),
            block_width: self.blocked.block_width,
            block_bytes: RESULT_BYTES,
            packs_columns: matches!(
                self.blocked.method,
                Method::Pack { .. } | Method::Im2col { .. } | Method::Quantized
            ),
        }
    }

    fn family(&self) -> &'static str {
        match self.blocked.method {
            Method::Quantized => super::prior::NARROW_MATMUL,
            _ => self.blocked.gemm.family(),
        }
    }

    fn operations(&self, rows: usize, columns: usize) -> f64 {
        self.blocked.operations(rows, columns)
    }

    fn operand_bytes(&self) -> usize {
        self.operand_bytes
    }

    fn workspace_bytes(&self, rows: usize, _: usize) -> usize {
        self.blocked.workspace_bytes(rows)
    }

    fn packing(&self) -> Option<Packing> {
        match &self.source {
            Source::Stored(packing) => Some(packing.clone()),
            _ => None,
        }
    }

    unsafe fn pack(&self, weight: *mut u8, to: *mut u8) {
        if let Method::Stored(matrix) = self.blocked.method {
            // SAFETY: an operand's view lies within its tensor, and the caller promises the room.
            unsafe { matrix.pack_matrix(self.right.matrix_in(weight, 0), self.sizes.k, to) };
        }
    }

    unsafe fn run(&self, buffers: &Buffers<'_>, block: &Block) {
        let strided = self.right.matrix(buffers, block.matrix);
        let right = match (&self.source, &self.blocked.method) {
            (_, Method::Stored(matrix)) => Right::Stored(matrix, block.packed),
            (Source::Im2col(im2col), _) => Right::Im2col(im2col, strided.start),
            (Source::Quantized(quantized), _) => Right::Quantized(quantized, buffers),
            _ => Right::Strided(strided),
        };
        let left = self.left.matrix(buffers, block.matrix).from(block.rows.start, 0);
        // SAFETY: the caller's promise, and `right` suits the method.
        unsafe {
            self.blocked.run(
                left,
                right,
                block.result,
                block.rows.len(),
                block.columns.clone(),
                block.workspace,
            )
        }
    }
}
