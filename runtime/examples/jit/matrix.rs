//! The language's values. Operations on them compute nothing: they build a trace.

use std::ops::{Add, Div, Mul, Sub};
use std::rc::Rc;

use placewise::{Result, Tensor};

#[derive(Clone)]
pub struct Matrix(pub Rc<Node>);

pub enum Node {
    /// Column-major elements are the row-major elements of the transpose, so the shape is `[columns, rows]`.
    Stored(Tensor),
    Scalar(f64),
    Traced(Operation, Vec<Matrix>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Add,
    Sub,
    Mul,
    Div,
    Sqrt,
    MatMul,
    /// Of all elements.
    Sum,
    /// Down each column.
    CumSum,
}

impl Matrix {
    pub fn from_fn(rows: usize, columns: usize, entry: impl Fn(usize, usize) -> f64) -> Result<Self> {
        let elements: Vec<_> = (0..rows * columns)
            .map(|at| entry(at % rows, at / rows))
            .collect();
        Tensor::new(&elements, &[columns, rows]).map(Self::stored)
    }

    pub fn stored(tensor: Tensor) -> Self {
        Self(Rc::new(Node::Stored(tensor)))
    }

    pub fn scalar(value: f64) -> Self {
        Self(Rc::new(Node::Scalar(value)))
    }

    pub fn sqrt(&self) -> Self {
        Self::traced(Operation::Sqrt, &[self])
    }

    pub fn matmul(&self, right: &Self) -> Self {
        Self::traced(Operation::MatMul, &[self, right])
    }

    pub fn sum(&self) -> Self {
        Self::traced(Operation::Sum, &[self])
    }

    pub fn cumsum(&self) -> Self {
        Self::traced(Operation::CumSum, &[self])
    }

    /// The devices that hold it.
    pub fn residency(&self) -> String {
        if let Node::Stored(tensor) = &*self.0 {
            tensor.residency().join(" and ")
        } else {
            "no device yet".into()
        }
    }

    fn traced(operation: Operation, operands: &[&Self]) -> Self {
        Self(Rc::new(Node::Traced(
            operation,
            operands.iter().copied().cloned().collect(),
        )))
    }
}

macro_rules! elementwise {
    ($($operation:ident $method:ident),*) => {$(
        impl $operation for &Matrix {
            type Output = Matrix;

            fn $method(self, right: Self) -> Matrix {
                Matrix::traced(Operation::$operation, &[self, right])
            }
        }
    )*};
}

elementwise!(Add add, Sub sub, Mul mul, Div div);
