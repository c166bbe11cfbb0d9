//! Elementwise arithmetic by name, with plain numbers as operands.

use std::borrow::Cow;

use super::{Context, Lowered};
use crate::graph::{BinaryOp, Operand, UnaryOp};
use crate::tensor::{DType, Scalar, Tensor};

/// An operand, or a literal that takes the type of the operand beside it.
#[derive(Clone, Copy)]
pub(crate) enum Term<'a> {
    Operand(&'a Operand),
    Literal(f64),
}

impl<'a> From<&'a Operand> for Term<'a> {
    fn from(operand: &'a Operand) -> Self {
        Self::Operand(operand)
    }
}

impl From<f64> for Term<'_> {
    fn from(number: f64) -> Self {
        Self::Literal(number)
    }
}

macro_rules! unary_methods {
    ($($method:ident => $op:ident),*) => {
        $(pub fn $method(&self, x: &Operand) -> Lowered {
            self.unary(UnaryOp::$op, x)
        })*
    };
}

macro_rules! binary_methods {
    ($($method:ident => $op:ident),*) => {
        $(pub fn $method<'t>(&self, left: impl Into<Term<'t>>, right: impl Into<Term<'t>>) -> Lowered {
            self.combine(BinaryOp::$op, left.into(), right.into())
        })*
    };
}

impl Context<'_> {
    unary_methods!(neg => Neg, abs => Abs, not => Not, sqrt => Sqrt, exp => Exp, log => Log, tanh => Tanh, sigmoid => Sigmoid);
    binary_methods!(
        add => Add, sub => Sub, mul => Mul, div => Div, rem => Rem, min => Min, max => Max, equal => Equal,
        less => Less, less_or_equal => LessOrEqual, and => And, or => Or, xor => Xor
    );

    pub fn literal(&self, dtype: DType, number: f64) -> Operand {
        self.constant(Tensor::from_scalar(Scalar::from_f64(dtype, number)))
    }

    /// `then` where the condition holds, and `otherwise` elsewhere. One of the two must be an operand.
    pub fn choose<'t>(
        &self,
        condition: &Operand,
        then: impl Into<Term<'t>>,
        otherwise: impl Into<Term<'t>>,
    ) -> Lowered {
        let (then, otherwise) = self.operands(then.into(), otherwise.into());
        self.select(condition, &then, &otherwise)
    }

    /// Multiplies, unless the factor is 1.
    pub fn scaled(&self, x: &Operand, factor: f64) -> Lowered {
        if factor == 1.0 {
            Ok(x.clone())
        } else {
            self.mul(x, factor)
        }
    }

    pub fn is_nan(&self, x: &Operand) -> Lowered {
        self.not(&self.equal(x, x)?)
    }

    /// Applies a formula in the type that arithmetic is done in, so that `F16` is rounded once.
    pub fn in_wide(&self, x: &Operand, formula: impl FnOnce(&Operand) -> Lowered) -> Lowered {
        self.cast(&formula(&self.widened(x)?)?, x.dtype)
    }

    fn combine(&self, op: BinaryOp, left: Term<'_>, right: Term<'_>) -> Lowered {
        let (left, right) = self.operands(left, right);
        self.binary(op, &left, &right)
    }

    fn operands<'t>(&self, left: Term<'t>, right: Term<'t>) -> (Cow<'t, Operand>, Cow<'t, Operand>) {
        let dtype = match (left, right) {
            (Term::Operand(operand), _) | (_, Term::Operand(operand)) => operand.dtype,
            _ => DType::F32,
        };
        let operand = |term| match term {
            Term::Operand(operand) => Cow::Borrowed(operand),
            Term::Literal(number) => Cow::Owned(self.literal(dtype, number)),
        };
        (operand(left), operand(right))
    }
}
