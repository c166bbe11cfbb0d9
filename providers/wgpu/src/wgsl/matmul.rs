//! Matmuls, and how an epilogue follows one.

use placewise_contract::{
    Access, BinaryOp, Code, DType, Instruction, Kernel, Level, MapOp, MatMul, Op, ReduceOp, Register, Slot,
    Unsupported, View,
};

use super::matrix::Matrix;
use super::tiles::TiledMatMul;
use super::{Algorithm, Recipe};

fn instruction(op: Op, arguments: &[u16], dtype: DType, level: Level) -> Instruction {
    Instruction {
        op,
        arguments: arguments.iter().copied().map(Register).collect(),
        dtype,
        level,
    }
}

/// The matmul as a reduction over `[batch.., m, n, k]`. It takes any type, and fills the device even when the result is
/// small.
fn dot_products(matmul: &MatMul, target: &Access) -> Kernel {
    let (sizes, batch, dtype) = (matmul.sizes(), matmul.left.view.rank() - 2, matmul.dtype);
    let spread = |access: &Access, strides: &dyn Fn(isize, isize) -> [isize; 3]| {
        let strides = strides(access.view.strides[batch], access.view.strides[batch + 1]);
        let axes = access
            .view
            .axes()
            .take(batch)
            .chain([sizes.m, sizes.n, sizes.k].into_iter().zip(strides));
        Access {
            view: View::from_axes(access.view.offset, axes),
            ..*access
        }
    };
    let accesses = vec![
        spread(&matmul.left, &|m, k| [m, 0, k]),
        spread(&matmul.right, &|k, n| [0, n, k]),
        spread(target, &|m, n| [m, n, 0]),
    ];
    let instructions = vec![
        instruction(Op::Load(0), &[], matmul.left.dtype, Level::Element),
        instruction(Op::Load(1), &[], matmul.right.dtype, Level::Element),
        instruction(Op::Map(MapOp::Cast), &[0], dtype, Level::Element),
        instruction(Op::Map(MapOp::Cast), &[1], dtype, Level::Element),
        instruction(
            Op::Map(MapOp::Binary(BinaryOp::Mul)),
            &[2, 3],
            dtype,
            Level::Element,
        ),
        instruction(Op::Reduce(ReduceOp::Sum), &[4], dtype, Level::Row),
        instruction(Op::Map(MapOp::Cast), &[5], target.dtype, Level::Row),
        instruction(Op::Store(2), &[6], target.dtype, Level::Row),
    ];
    Kernel {
        code: Code { instructions },
        shape: accesses[0].view.shape.clone(),
        row_axes: 1,
        accesses,
        parameters: Default::default(),
        indexed: Default::default(),
    }
}

/// The epilogue that converts an accumulator of `dtype` to the target's type, and stores it.
fn convert_and_store(dtype: DType, target: &Access) -> Kernel {
    let mut kernel = Kernel::store_accumulator(target);
    kernel.accesses[0].dtype = dtype;
    let instructions = vec![
        instruction(Op::Load(0), &[], dtype, Level::Element),
        instruction(Op::Map(MapOp::Cast), &[0], target.dtype, Level::Element),
        instruction(Op::Store(1), &[1], target.dtype, Level::Element),
    ];
    kernel.code = Code { instructions };
    kernel
}

fn tiled(matmul: &MatMul) -> TiledMatMul<'static> {
    TiledMatMul {
        left: Matrix::strided(&matmul.left),
        right: Matrix::strided(&matmul.right),
        result: View::dense(&matmul.result_shape()),
        k: matmul.sizes().k,
        dtype: matmul.dtype,
    }
}

impl Recipe {
    pub(super) fn matmul(&mut self, matmul: &MatMul, epilogue: Option<&Kernel>) -> Result<(), Unsupported> {
        let (shape, dtype) = (matmul.result_shape(), matmul.dtype);
        if self.variant.algorithm == Algorithm::Tiled {
            return self.with_epilogue(dtype, &shape, epilogue, |recipe, epilogue| {
                recipe.tiles(&tiled(matmul), epilogue)
            });
        }
        let Some(epilogue) = epilogue else {
            return self.multiply(matmul, &Access::dense(Slot::Output(0), dtype, &shape));
        };
        self.accumulator = self.scratch(epilogue.elements() * dtype.size());
        self.multiply(matmul, &Access::dense(Slot::Accumulator, dtype, &shape))?;
        self.kernel(epilogue)
    }

    /// Has `multiply` add a shader that ends in an elementwise epilogue. An epilogue that has rows cannot be fused so,
    /// and runs afterwards on an accumulator in scratch memory.
    pub(super) fn with_epilogue(
        &mut self,
        dtype: DType,
        shape: &[usize],
        epilogue: Option<&Kernel>,
        multiply: impl FnOnce(&mut Self, &Kernel) -> Result<(), Unsupported>,
    ) -> Result<(), Unsupported> {
        match epilogue {
            None => multiply(
                self,
                &Kernel::store_accumulator(&Access::dense(Slot::Output(0), dtype, shape)),
            ),
            Some(epilogue) if epilogue.row_axes == 0 => multiply(self, epilogue),
            Some(epilogue) => {
                self.accumulator = self.scratch(epilogue.elements() * dtype.size());
                multiply(
                    self,
                    &Kernel::store_accumulator(&Access::dense(Slot::Accumulator, dtype, shape)),
                )?;
                self.kernel(epilogue)
            }
        }
    }

    /// Stores a matmul's result, converted to the target's type.
    pub(super) fn multiply(&mut self, matmul: &MatMul, target: &Access) -> Result<(), Unsupported> {
        if self.variant.algorithm == Algorithm::Tiled {
            self.tiles(&tiled(matmul), &convert_and_store(matmul.dtype, target))
        } else {
            self.kernel(&dot_products(matmul, target))
        }
    }
}
