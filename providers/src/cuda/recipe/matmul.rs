//! Matmuls by the generated, tiled kernel, with their epilogue fused.

use placewise_cost_model::Work;
use placewise_program::graph::Layout;
use placewise_program::region::derived::{coalesce, result_shape, store_accumulator};
use placewise_program::region::{Access, Kernel, MatMul, MatMulSizes};
use placewise_program::tensor::{DType, View};

use super::epilogue::LibraryEpilogue;
use super::packing::pack_width;
use super::tiling::{TiledProblem, Tiling};
use super::{Buffer, Builder, Launch, Multiplier, Outcome, distinct_bytes, output, unsupported};
use crate::cuda::prior::{DOUBLE_TILED, TILED};
use crate::cuda::source::{Packing, Template, Weight};

/// Which operand of a matmul a matrix is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Left,
    Right,
}

/// A matmul as `matmul.cu` sees it, apart from its operands.
pub(super) struct Tiled<'a> {
    pub template: Template,
    pub sizes: MatMulSizes,
    pub dtype: DType,
    /// The batch axes of the two operands.
    pub batch: [&'a View; 2],
    /// The columns that lie side by side in the result.
    pub positions: usize,
    /// With the channels last, the batch lies between the rows and the columns of the result.
    pub layout: Layout,
    pub operand_bytes: usize,
    /// The instructions to read an element of the right operand, beyond those of a plain matrix.
    pub reading: f64,
    pub epilogue: &'a Kernel,
}

impl Builder {
    pub(super) fn matmul(&mut self, matmul: &MatMul, epilogue: Option<&Kernel>) -> Outcome {
        let Some(epilogue) = epilogue else {
            return self.matmul_into(matmul, &output(matmul.dtype, &result_shape(matmul)));
        };
        if self.multiplier == Multiplier::CublasLt
            && let Some(fused) = self.cublaslt_epilogue(matmul, epilogue)
        {
            return self.with_library_epilogue(&fused, |builder, fused| builder.cublaslt(matmul, fused));
        }
        match self.multiplier {
            Multiplier::Tiled if epilogue.row_axes == 0 => self.tiled_matmul(matmul, epilogue),
            Multiplier::Mma if epilogue.row_axes == 0 => self.mma_matmul(matmul, epilogue),
            _ => {
                self.matmul_to_scratch(matmul)?;
                self.fused(epilogue)
            }
        }
    }

    /// Writes the matmul to memory, where later kernels find it.
    pub(super) fn matmul_to_scratch(&mut self, matmul: &MatMul) -> Outcome<Access> {
        let result = self.temporary(matmul.dtype, &result_shape(matmul));
        self.matmul_into(matmul, &result)?;
        self.accumulator = Some(self.place(&result));
        Ok(result)
    }

    pub(super) fn matmul_into(&mut self, matmul: &MatMul, result: &Access) -> Outcome {
        match self.multiplier {
            Multiplier::Tiled => self.tiled_matmul(matmul, &store_accumulator(result)),
            Multiplier::Mma => self.mma_matmul(matmul, &store_accumulator(result)),
            Multiplier::CublasLt if result.view.is_contiguous() => {
                self.cublaslt(matmul, &LibraryEpilogue::store(result))
            }
            Multiplier::CublasLt => {
                self.matmul_to_scratch(matmul)?;
                self.fused(&store_accumulator(result))
            }
        }
    }

    fn tiled_matmul(&mut self, matmul: &MatMul, epilogue: &Kernel) -> Outcome {
        let (left, right, sizes) = (&matmul.left, &matmul.right, matmul.sizes());
        if left.dtype.is_half() {
            return unsupported("only tensor cores multiply half-precision operands as they are");
        }
        let batch = coalesce(&[&left.view, &right.view], left.view.rank() - 2);
        let packs_bytes = left.dtype.size() == 1;
        let tiled = Tiled {
            template: if packs_bytes {
                Template::ByteMatMul
            } else {
                Template::MatMul
            },
            sizes: MatMulSizes {
                k: sizes.k.div_ceil(if packs_bytes { 4 } else { 1 }),
                ..sizes
            },
            dtype: matmul.dtype,
            batch: [&batch[0], &batch[1]],
            positions: sizes.n,
            layout: Layout::ChannelsFirst,
            operand_bytes: distinct_bytes(left) + distinct_bytes(right),
            reading: 0.0,
            epilogue,
        };
        self.tiled(&tiled, |builder, launch| {
            launch
                .define_type("LEFT", left.dtype)
                .define_type("RIGHT", right.dtype);
            builder.matrix(launch, "LEFT_ALONG_K", left, Side::Left);
            builder.matrix(launch, "RIGHT_ALONG_K", right, Side::Right);
            if packs_bytes {
                launch.define("PACKS_BYTES", true).size(sizes.k);
            }
        })
    }

    /// `operands` pushes the arguments that describe the two operands.
    pub(super) fn tiled(&mut self, tiled: &Tiled<'_>, operands: impl FnOnce(&Self, &mut Launch)) -> Outcome {
        let Tiled {
            sizes: MatMulSizes { batch, m, k, n },
            dtype,
            positions,
            epilogue,
            ..
        } = *tiled;
        let weight = Weight::of(&epilogue.code);
        let problem = TiledProblem {
            sizes: tiled.sizes,
            element_bytes: dtype.size(),
            reading: tiled.reading,
            finishing: weight.instructions,
        };
        let Some(mut tiling) = Tiling::choose(&problem, self.choice) else {
            return unsupported("the matmul has no such tiling");
        };
        // Integers are multiplied at half the rate of floats.
        tiling.cycles *= if dtype.is_integer() { 1.8 } else { 1.0 };
        let (tile, blocks) = (tiling.tile, tiling.tiles * tiling.segments);
        let partial_len = if tiling.segments > 1 {
            blocks * tile.rows * tile.columns
        } else {
            0
        };
        let partials = self.scratch(partial_len * dtype.size());
        let batch_rank = tiled.batch[0].rank();
        let mut launch = Launch::new(tiled.template, blocks);
        launch.shared_bytes = tile.shared_bytes(dtype.size());
        launch
            .define_type("T", dtype)
            .define("BATCH_RANK", batch_rank.max(2));
        launch
            .define("TILE_ROWS", tile.rows)
            .define("TILE_COLUMNS", tile.columns);
        launch.define("TILE_K", tile.k).define("TILE_CELL", tile.cell);
        launch.size(m).size(n).size(k).divisor(tiling.segments);
        launch
            .divisor(m.div_ceil(tile.rows))
            .divisor(n.div_ceil(tile.columns))
            .size(tiling.segment_k);
        launch.pointer(partials).pointer(Buffer::Arrivals);
        launch.axes(tiled.batch.into_iter(), 0..batch_rank, batch_rank.max(2));
        launch.divisor(positions).size(batch * m * positions);
        launch.define("CHANNELS_LAST", tiled.layout == Layout::ChannelsLast);
        match tiled.layout {
            Layout::ChannelsFirst => launch.size(m * positions).size(positions),
            Layout::ChannelsLast => launch.size(n).size(batch * n),
        };
        operands(self, &mut launch);
        let last = epilogue.shape[epilogue.shape.len() - 1];
        let width = if positions % 4 == 0 && last % 4 == 0 {
            pack_width(weight)
        } else {
            1
        };
        self.space(&mut launch, epilogue, Packing::plain(width), true);
        let bytes = tiled.operand_bytes + epilogue.traffic_bytes() - batch * m * n * dtype.size();
        let family = if dtype == DType::F64 { DOUBLE_TILED } else { TILED };
        self.launch(launch, Work::new(family, tiling.cycles, bytes as u64))
    }

    /// Pushes a `Matrix`, and defines whether it is read along K first.
    pub(super) fn matrix(&self, launch: &mut Launch, along_k: &'static str, access: &Access, side: Side) {
        let (view, rank) = (&access.view, access.view.rank());
        let (line, k_axis) = if side == Side::Left {
            (rank - 2, rank - 1)
        } else {
            (rank - 1, rank - 2)
        };
        let spacing = |axis: usize| match view.strides[axis] {
            stride if stride == 0 || view.shape[axis] == 1 => usize::MAX,
            stride => stride.unsigned_abs(),
        };
        let first = if spacing(k_axis) <= spacing(line) {
            k_axis
        } else {
            line
        };
        let keeps_alignment = |(axis, (size, stride)): (usize, (usize, isize))| match axis == first {
            true => stride == 1 && size % 4 == 0,
            false => size == 1 || stride % 4 == 0,
        };
        launch
            .define(along_k, first == k_axis)
            .spans(view)
            .pointer(self.place(access));
        launch.stride(view.strides[line]).stride(view.strides[k_axis]);
        launch.flag(view.offset % 4 == 0 && view.axes().enumerate().all(keeps_alignment));
    }
}
