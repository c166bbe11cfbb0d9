//! Matmuls and convolutions of `f16`, `bf16` and bytes by the generated tensor-core kernel, with the epilogue fused.

use placewise_cost_model::Work;
use placewise_program::graph::Layout;
use placewise_program::region::derived::{coalesce, store_accumulator};
use placewise_program::region::{Access, Conv, Kernel, MatMul, MatMulSizes};
use placewise_program::tensor::{DType, View};

use super::convolution::{channels_last, push_window, result_shape};
use super::mma_tiling::{MmaProblem, MmaTiling};
use super::packing::for_epilogue;
use super::panel::{CHUNK_BYTES, Copying, Panels, has_aligned_runs, transposed};
use super::{Buffer, Builder, Launch, Outcome, distinct_bytes, output, tma, unsupported};
use crate::cuda::api::tensor_map::MappedTensor;
use crate::cuda::prior::MMA;
use crate::cuda::source::{Define, Packing, Template, Weight};

/// The TMA is slow to fill panels that lie mostly outside a matrix, as they do with no more lines than this.
const FEW_LINES: usize = 32;

/// A matmul as `mma_matmul.cu` sees it.
struct MmaMatMul<'a> {
    sizes: MatMulSizes,
    left: Left<'a>,
    /// `[batch.., n, k]`.
    right: Access,
    /// The batch axes of the two operands.
    batch: [View; 2],
    epilogue: &'a Kernel,
}

enum Left<'a> {
    Matrix(&'a Access),
    Windows(&'a Conv),
}

fn check_operand(access: &Access) -> Outcome {
    if access.dtype.is_half() || matches!(access.dtype, DType::U8 | DType::I8) {
        Ok(())
    } else {
        unsupported("tensor cores lack this element type")
    }
}

/// Defines the operands' types for `mma.cu`.
pub(super) fn define_operands(launch: &mut Launch, left: DType, right: DType) {
    let name = |dtype| match dtype {
        DType::U8 => "u8",
        DType::I8 => "s8",
        DType::BF16 => "bf16",
        _ => "f16",
    };
    launch.define("MULTIPLIES_BYTES", left.size() == 1);
    launch.define_as("LEFT_PTX", Define::Name(name(left)));
    launch.define_as("RIGHT_PTX", Define::Name(name(right)));
}

impl Builder {
    pub(super) fn mma_matmul(&mut self, matmul: &MatMul, epilogue: &Kernel) -> Outcome {
        check_operand(&matmul.left)?;
        let (left, mut right) = (&matmul.left, transposed(&matmul.right));
        let (sizes, rank) = (matmul.sizes(), left.view.rank());
        let is_whole_chunks = (sizes.k * right.dtype.size()).is_multiple_of(CHUNK_BYTES);
        if Panels::of(&right).copying != Copying::Chunks && is_whole_chunks {
            right = self.packed_weight(&right).unwrap_or(right);
        }
        let batch = coalesce(&[&left.view, &right.view], rank - 2);
        self.mma(&MmaMatMul {
            sizes,
            left: Left::Matrix(left),
            batch: [batch[0].clone(), batch[1].clone()],
            right,
            epilogue,
        })
    }

    pub(super) fn mma_convolution(&mut self, conv: &Conv, epilogue: Option<&Kernel>) -> Outcome {
        check_operand(&conv.input)?;
        let shape = result_shape(&conv.input, conv.weights.view.shape[0], &conv.window);
        if conv.layout == Layout::ChannelsLast {
            let store = store_accumulator(&output(conv.dtype, &[shape.iter().product()]));
            return self.implicit_gemm(conv, epilogue.unwrap_or(&store));
        }
        // The kernel makes its results with the channels last, so they reach the epilogue through memory.
        let result = match epilogue {
            Some(_) => self.temporary(conv.dtype, &shape),
            None => output(conv.dtype, &shape),
        };
        self.implicit_gemm(conv, &store_accumulator(&channels_last(&result)))?;
        self.accumulator = Some(self.place(&result));
        epilogue.map_or(Ok(()), |epilogue| self.fused(epilogue))
    }

    /// The epilogue walks the results with the channels last.
    fn implicit_gemm(&mut self, conv: &Conv, epilogue: &Kernel) -> Outcome {
        let (input, groups) = (&conv.input.view, conv.groups);
        let (filters, channels) = (conv.weights.view.shape[0], conv.weights.view.shape[1]);
        let (n, k) = (filters / groups, conv.weights.view.len() / filters);
        let mut right = self.contiguous_weight(&channels_last(&conv.weights))?;
        right.view = View {
            offset: right.view.offset,
            ..View::dense(&[groups, n, k])
        };
        let m = input.shape[0] * conv.window.output.iter().product::<usize>();
        let group_strides = [channels as isize * input.strides[1], (n * k) as isize];
        self.mma(&MmaMatMul {
            sizes: MatMulSizes {
                batch: groups,
                m,
                k,
                n,
            },
            left: Left::Windows(conv),
            right,
            batch: group_strides.map(|stride| View::from_axes(0, [(groups, stride)])),
            epilogue,
        })
    }

    fn mma(&mut self, matmul: &MmaMatMul<'_>) -> Outcome {
        let MatMulSizes { batch, m, k, n } = matmul.sizes;
        let (left, right, epilogue) = (matmul.left.access(), &matmul.right, matmul.epilogue);
        let (left_panels, right_panels) = (matmul.left.panels(), Panels::of(right));
        let packing = for_epilogue(epilogue, n);
        let epilogue_bytes = epilogue.traffic_bytes() - batch * m * n * 4;
        let mapped = matmul.mapped_operands(left_panels, right_panels);
        let problem = MmaProblem {
            sizes: matmul.sizes,
            element_bytes: left.dtype.size(),
            copying: [left_panels.copying, right_panels.copying],
            epilogue_instructions: Weight::of(&epilogue.code).instructions + 24.0 / packing.width as f64,
            uses_tma: mapped.is_some(),
        };
        let Some(tiling) = MmaTiling::choose(&problem, self.choice) else {
            return unsupported("the matmul has no such tiling");
        };
        let (tile, blocks) = (tiling.tile, tiling.tiles * tiling.segments);
        let partial_tiles = if tiling.segments > 1 { blocks } else { 0 };
        let partials = self.scratch(partial_tiles * tile.rows * tile.columns * 4);

        let template = match matmul.left {
            Left::Matrix(_) => Template::MmaMatMul,
            Left::Windows(_) => Template::MmaConvolution,
        };
        let mut launch = Launch::new(template, blocks);
        launch.shared_bytes = tile.shared_bytes();
        define_operands(&mut launch, left.dtype, right.dtype);
        launch
            .define_type("LEFT", left.dtype)
            .define_type("RIGHT", right.dtype);
        launch
            .define("TILE_ROWS", tile.rows)
            .define("TILE_COLUMNS", tile.columns);
        launch
            .define("STAGES", tile.stages)
            .define("RESIDENT", tile.resident);
        launch.define("LEFT_TRANSPOSED", left_panels.is_transposed);
        launch.define("LEFT_COPYING", left_panels.copying as usize);
        launch.define("RIGHT_TRANSPOSED", right_panels.is_transposed);
        launch.define("RIGHT_COPYING", right_panels.copying as usize);
        let batch_rank = matmul.batch[0].rank();
        launch.define("BATCH_RANK", batch_rank.max(2));
        launch.define("HAS_TENSOR_MAPS", mapped.is_some());

        if let Some([left_tensor, right_tensor]) = mapped {
            launch.tensor_map(
                tma::map(left_tensor, left, left_panels, tile.rows),
                self.place(left),
            );
            launch.tensor_map(
                tma::map(right_tensor, right, right_panels, tile.columns),
                self.place(right),
            );
        }
        launch.size(m).size(n).size(k).divisor(tiling.segments);
        launch
            .divisor(m.div_ceil(tile.rows))
            .divisor(n.div_ceil(tile.columns));
        launch
            .size(tiling.segment_k)
            .pointer(partials)
            .pointer(Buffer::Arrivals);
        launch.axes(matmul.batch.iter(), 0..batch_rank, batch_rank.max(2));
        // An epilogue's walk may step a tile past the last row.
        launch.reaches((m + 2 * tile.rows).saturating_mul(batch * n));
        match matmul.left {
            Left::Matrix(left) => {
                launch.define("HAS_ZERO_POINT", false).size(m * n).size(n);
                self.strided(&mut launch, left);
            }
            Left::Windows(conv) => {
                launch.define("HAS_ZERO_POINT", conv.input_zero_point != 0);
                launch.size(n).size(batch * n).pointer(self.place(left));
                launch
                    .stride(conv.input_zero_point as isize)
                    .divisor(conv.weights.view.shape[1]);
                push_window(&mut launch, &left.view, &conv.window);
            }
        }
        self.strided(&mut launch, right);
        // A third block on a multiprocessor leaves each thread fewer registers.
        let unroll = packing.unroll.min(if tile.resident > 2 { 2 } else { 4 });
        self.space(&mut launch, epilogue, Packing { unroll, ..packing }, true);
        let bytes = distinct_bytes(left) + distinct_bytes(right) + epilogue_bytes;
        self.launch(launch, Work::new(MMA, tiling.cycles, bytes as u64))
    }
}

impl MmaMatMul<'_> {
    /// The two operands as the TMA sees them, if it should copy both.
    fn mapped_operands(&self, left_panels: Panels, right_panels: Panels) -> Option<[MappedTensor; 2]> {
        if self.sizes.m.min(self.sizes.n) <= FEW_LINES {
            return None;
        }
        let left = match self.left {
            Left::Matrix(left) => tma::matrices(left, &self.batch[0], left_panels)?,
            Left::Windows(conv) => tma::images(conv)?,
        };
        Some([left, tma::matrices(&self.right, &self.batch[1], right_panels)?])
    }
}

impl Left<'_> {
    fn access(&self) -> &Access {
        match self {
            Self::Matrix(access) => access,
            Self::Windows(conv) => &conv.input,
        }
    }

    fn panels(&self) -> Panels {
        let conv = match self {
            Self::Matrix(access) => return Panels::of(access),
            Self::Windows(conv) => conv,
        };
        let chunk_len = CHUNK_BYTES / conv.input.dtype.size();
        let is_whole_chunks = conv.weights.view.shape[1].is_multiple_of(chunk_len);
        let copying = if is_whole_chunks && has_aligned_runs(&conv.input, 1, chunk_len) {
            Copying::Chunks
        } else if conv.input.view.strides[1] == 1 && conv.weights.view.shape[1] >= chunk_len {
            Copying::ElementsAlongRows
        } else {
            Copying::ElementsAcrossRows
        };
        Panels {
            is_transposed: false,
            copying,
        }
    }
}
