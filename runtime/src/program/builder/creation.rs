//! Arrays from a few numbers.

use placewise_program::builder::OnnxCall;

use super::onnx::flag;
use super::{ProgramBuilder, built, refusal};
use crate::{DType, Dim, Result, Var};

impl ProgramBuilder {
    /// One number in every element. It takes no memory until it is written.
    pub fn full(&mut self, dtype: DType, dims: &[Dim], number: f64) -> Result<Var> {
        let number = self.number(dtype, number);
        self.broadcast(number, dims)
    }

    /// The same with the type and shape of `x`.
    pub fn full_like(&mut self, x: Var, number: f64) -> Result<Var> {
        let number = self.like(x, number)?;
        self.broadcast_like(number, x)
    }

    /// The numbers from `start`, in steps of `step`, that come before `stop`. All three are scalars of one type. Unless
    /// they come from [sizes](Self::size), each set of their values needs a plan.
    pub fn arange(&mut self, start: Var, stop: Var, step: Var) -> Result<Var> {
        let dtype = self.require("Range", start, |dtype| dtype != DType::Bool)?;
        for bound in [start, stop, step] {
            if self.dtype(bound)? != dtype || !self.dims(bound)?.is_empty() {
                return Err(refusal(
                    "Range",
                    "its start, stop and step must be scalars of one type",
                ));
            }
        }
        self.standard_one("Range", &[], &[start, stop, step], &[Dim::Unknown])
    }

    /// The `i64` numbers from 0 up to a size.
    pub fn iota(&mut self, len: Dim) -> Result<Var> {
        let holder = self.full(DType::Bool, &[len], 0.0)?;
        self.positions(holder, 0)
    }

    /// `count` evenly spaced floats from the scalar `start` to the scalar `stop`, both included.
    pub fn linspace(&mut self, start: Var, stop: Var, count: Dim) -> Result<Var> {
        let dtype = self.require("Linspace", start, DType::is_float)?;
        let (positions, one) = (self.iota(count)?, self.integer(1));
        let count = self.size(positions, 0)?;
        let steps = self.sub(count, one)?;
        let steps = self.maximum(steps, one)?;
        let is_last = self.equal(positions, steps)?;
        let (positions, steps) = (self.cast(positions, dtype)?, self.cast(steps, dtype)?);
        let span = self.sub(stop, start)?;
        let step = self.div(span, steps)?;
        let distances = self.mul(positions, step)?;
        let numbers = self.add(start, distances)?;
        self.select(is_last, stop, numbers)
    }

    /// A matrix with ones on one diagonal, which is the main one for 0 and lies above that for more.
    pub fn eye(&mut self, dtype: DType, rows: Dim, columns: Dim, diagonal: i64) -> Result<Var> {
        let dims = [rows, columns];
        let zeros = self.full(dtype, &dims, 0.0)?;
        self.standard_one(
            "EyeLike",
            &[("k", crate::Attribute::Int(diagonal))],
            &[zeros],
            &dims,
        )
    }

    /// For each vector, its elements along an axis of their own, repeated along the other vectors' axes.
    pub fn meshgrid(&mut self, vectors: &[Var]) -> Result<Vec<Var>> {
        let mut spread = Vec::new();
        for (axis, &vector) in vectors.iter().enumerate() {
            let mut dims = vec![Dim::Fixed(1); vectors.len()];
            dims[axis] = Dim::Unknown;
            spread.push(self.reshape(vector, &dims)?);
        }
        self.broadcast_arrays(&spread)
    }

    /// Matrices with zeros above a diagonal, which is numbered as for [`eye`](Self::eye).
    pub fn tril(&mut self, x: Var, diagonal: i64) -> Result<Var> {
        self.triangle(x, diagonal, false)
    }

    /// Matrices with zeros below a diagonal.
    pub fn triu(&mut self, x: Var, diagonal: i64) -> Result<Var> {
        self.triangle(x, diagonal, true)
    }

    /// Floats that are spread evenly between 0 and 1, with 23 random bits each. They depend on nothing but the `i64`
    /// scalar `seed` and this node, so they are the same on every device. Give a loop's trips seeds of their own.
    pub fn random_uniform(&mut self, seed: Var, dtype: DType, dims: &[Dim]) -> Result<Var> {
        self.random("RandomUniformLike", seed, dtype, dims)
    }

    /// The same from the standard normal distribution.
    pub fn random_normal(&mut self, seed: Var, dtype: DType, dims: &[Dim]) -> Result<Var> {
        self.random("RandomNormalLike", seed, dtype, dims)
    }

    /// The `i64` positions along one axis of `x`, as a vector.
    pub(super) fn positions(&mut self, x: Var, axis: usize) -> Result<Var> {
        let (len, zero, one) = (self.size(x, axis)?, self.integer(0), self.integer(1));
        let dim = self.dims(x)?[axis].clone();
        self.standard_one("Range", &[], &[zero, len, one], &[dim])
    }

    fn triangle(&mut self, x: Var, diagonal: i64, is_upper: bool) -> Result<Var> {
        let (dims, diagonal) = (self.dims_with("Trilu", x, 1)?, self.integer(diagonal));
        self.standard_one("Trilu", &[flag("upper", is_upper)], &[x, diagonal], &dims)
    }

    fn random(&mut self, operator: &str, seed: Var, dtype: DType, dims: &[Dim]) -> Result<Var> {
        let like = self.full(dtype, dims, 0.0)?;
        self.require(operator, like, DType::is_float)?;
        if self.dtype(seed)? != DType::I64 || !self.dims(seed)?.is_empty() {
            return Err(refusal(operator, "the seed must be one i64"));
        }
        let half_width = self.integer(32);
        let seeds = [seed, self.bitwise_right_shift(seed, half_width)?];
        let call = OnnxCall {
            operator,
            attributes: &[],
            inputs: &[Some(like)],
            seeds: &seeds,
        };
        Ok(built(self.inner.onnx(call, &[(dtype, dims)]))?[0])
    }
}
