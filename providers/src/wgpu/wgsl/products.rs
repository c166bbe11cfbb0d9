//! Matrix products and attention, and what follows any product.

use std::sync::Arc;

use placewise_program::graph::{BinaryOp, MapOp, ReduceOp};
use placewise_program::region::{
    Access, Attention, Code, Instruction, Kernel, Level, MatMul, Op, Register, Slot,
};
use placewise_program::tensor::{DType, View};

use super::tiles::Factors;
use super::{Method, Recipe};
use crate::contract::Unsupported;
use crate::gpu::{result_shape, store_product};

pub(super) fn dense(slot: Slot, dtype: DType, shape: &[usize]) -> Access {
    Access {
        slot,
        dtype,
        view: View::dense(shape),
    }
}

/// The product as a reduction over `[batch.., m, n, k]`. It takes any type, and spreads thin products widely.
fn dot_products(product: &MatMul, target: &Access) -> Kernel {
    let (sizes, batch, dtype) = (product.sizes(), product.left.view.rank() - 2, product.dtype);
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
        spread(&product.left, &|m, k| [m, 0, k]),
        spread(&product.right, &|k, n| [0, n, k]),
        spread(target, &|m, n| [m, n, 0]),
    ];
    let code: [(Op, &[u16], DType, Level); 7] = [
        (Op::Load(0), &[], product.left.dtype, Level::Element),
        (Op::Load(1), &[], product.right.dtype, Level::Element),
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

fn factors(product: &MatMul) -> Factors<'_> {
    let MatMul { left, right, dtype } = product;
    Factors {
        left,
        right,
        window: None,
        sizes: product.sizes(),
        dtype: *dtype,
    }
}

impl Recipe {
    pub(super) fn matmul(&mut self, product: &MatMul, epilogue: Option<&Kernel>) -> Result<(), Unsupported> {
        let shape = result_shape(product);
        match epilogue {
            None => self.multiply(product, &dense(Slot::Output(0), product.dtype, &shape)),
            Some(epilogue) if epilogue.row_axes == 0 && self.method == Method::Tiled => {
                self.tiles(&factors(product), epilogue)
            }
            Some(epilogue) => {
                self.product = self.scratch(epilogue.elements() * product.dtype.size());
                self.multiply(product, &dense(Slot::Product, product.dtype, &shape))?;
                self.kernel(epilogue)
            }
        }
    }

    /// The scores go to the scratch, where they become the weights.
    pub(super) fn attention(&mut self, attention: &Attention) -> Result<(), Unsupported> {
        self.matmul(&attention.scores, Some(&attention.weights))?;
        let weights = dense(Slot::Product, DType::F32, &result_shape(&attention.scores));
        let mixing = MatMul {
            left: weights,
            right: attention.values.clone(),
            dtype: DType::F32,
        };
        self.multiply(&mixing, &attention.result)
    }

    fn multiply(&mut self, product: &MatMul, target: &Access) -> Result<(), Unsupported> {
        match self.method {
            Method::Tiled => self.tiles(&factors(product), &store_product(target)),
            Method::Direct => self.kernel(&dot_products(product, target)),
        }
    }
}
