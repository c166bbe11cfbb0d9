//! Matmuls and attention, and what follows any matmul.

use std::sync::Arc;

use placewise_program::graph::{BinaryOp, MapOp, ReduceOp};
use placewise_program::region::{
    Access, Attention, Code, Instruction, Kernel, Level, MatMul, Op, Register, Slot,
};
use placewise_program::tensor::{DType, View};

use super::tiles::Factors;
use super::{Method, Recipe};
use crate::contract::Unsupported;
use crate::gpu::{result_shape, store_accumulator};

pub(super) fn dense(slot: Slot, dtype: DType, shape: &[usize]) -> Access {
    Access {
        slot,
        dtype,
        view: View::dense(shape),
    }
}

/// The matmul as a reduction over `[batch.., m, n, k]`. It takes any type, and spreads thin matmuls widely.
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
            ..access.clone()
        }
    };
    let accesses = vec![
        spread(&matmul.left, &|m, k| [m, 0, k]),
        spread(&matmul.right, &|k, n| [0, n, k]),
        spread(target, &|m, n| [m, n, 0]),
    ];
    let code: [(Op, &[u16], DType, Level); 7] = [
        (Op::Load(0), &[], matmul.left.dtype, Level::Element),
        (Op::Load(1), &[], matmul.right.dtype, Level::Element),
        (Op::Map(MapOp::Cast), &[0], dtype, Level::Element),
        (Op::Map(MapOp::Cast), &[1], dtype, Level::Element),
        (
            Op::Map(MapOp::Binary(BinaryOp::Mul)),
            &[2, 3],
            dtype,
            Level::Element,
        ),
        (Op::Reduce(ReduceOp::Sum), &[4], dtype, Level::Row),
        (Op::Store(2), &[5], dtype, Level::Row),
    ];
    let instructions = code.map(|(op, arguments, dtype, level)| Instruction {
        op,
        arguments: arguments.iter().copied().map(Register).collect(),
        dtype,
        level,
    });
    Kernel {
        code: Arc::new(Code {
            instructions: instructions.into(),
        }),
        shape: accesses[0].view.shape.clone(),
        row_axes: 1,
        accesses,
        parameters: Default::default(),
        indexed: Default::default(),
    }
}

fn factors(matmul: &MatMul) -> Factors<'_> {
    let MatMul { left, right, dtype } = matmul;
    Factors {
        left,
        right,
        window: None,
        sizes: matmul.sizes(),
        dtype: *dtype,
    }
}

impl Recipe {
    pub(super) fn matmul(&mut self, matmul: &MatMul, epilogue: Option<&Kernel>) -> Result<(), Unsupported> {
        let shape = result_shape(matmul);
        match epilogue {
            None => self.multiply(matmul, &dense(Slot::Output(0), matmul.dtype, &shape)),
            Some(epilogue) if epilogue.row_axes == 0 && self.method == Method::Tiled => {
                self.tiles(&factors(matmul), epilogue)
            }
            Some(epilogue) => {
                self.slots.accumulator = self.scratch(epilogue.elements() * matmul.dtype.size());
                self.multiply(matmul, &dense(Slot::Accumulator, matmul.dtype, &shape))?;
                self.kernel(epilogue)
            }
        }
    }

    /// The scores go to the scratch, where they become the weights.
    pub(super) fn attention(&mut self, attention: &Attention) -> Result<(), Unsupported> {
        self.matmul(&attention.scores, Some(&attention.weights))?;
        let weights = dense(Slot::Accumulator, DType::F32, &result_shape(&attention.scores));
        let mixing = MatMul {
            left: weights,
            right: attention.values.clone(),
            dtype: DType::F32,
        };
        self.multiply(&mixing, &attention.result)
    }

    fn multiply(&mut self, matmul: &MatMul, target: &Access) -> Result<(), Unsupported> {
        match self.method {
            Method::Tiled => self.tiles(&factors(matmul), &store_accumulator(target)),
            Method::Direct => self.kernel(&dot_products(matmul, target)),
        }
    }
}
