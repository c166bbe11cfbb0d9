//! Builds a program in code.

mod control;
mod creation;
mod elementwise;
mod indexing;
mod layers;
mod manipulation;
mod onnx;
mod statistics;

use std::fmt;

use placewise_program::builder::{self, BuildError, Opaque};
use placewise_program::graph::{BinaryOp, ReduceOp, UnaryOp};
use placewise_program::tensor::{Scalar, Tensor};

pub use layers::Window;

use super::{Dim, Program, Var};
use crate::{DType, Error, ErrorKind, Operator, Result, TensorView};

/// Builds a [`Program`]. Types and symbolic sizes are checked as each operator is added.
///
/// Operands of one operator have one type, and their shapes broadcast as in NumPy. Methods follow the Python
/// array API standard. Each node is named for its operator and its position, such as `matmul_3`.
///
/// ```
/// use placewise::{DType, Program};
///
/// let mut builder = Program::builder();
/// let x = builder.input("x", DType::F32, &["rows".into(), 3.into()])?;
/// let squares = builder.mul(x, x)?;
/// let sums = builder.sum(squares, &[1], false)?;
/// let lengths = builder.sqrt(sums)?;
/// builder.output("lengths", lengths)?;
/// assert_eq!(builder.finish()?.outputs()[0].to_string(), "`lengths` (f32 [rows])");
/// # Ok::<(), placewise::Error>(())
/// ```
#[derive(Default)]
pub struct ProgramBuilder {
    inner: builder::ProgramBuilder,
    operators: Vec<Operator>,
}

fn built<T>(outcome: Result<T, BuildError>) -> Result<T> {
    outcome.map_err(|error| Error::new(ErrorKind::Program, error))
}

fn refusal(operator: &str, cause: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Program, format_args!("{operator}: {cause}"))
}

macro_rules! unary {
    ($($name:ident $op:ident $doc:literal)*) => {$(
        #[doc = $doc]
        pub fn $name(&mut self, x: Var) -> Result<Var> {
            built(self.inner.unary(UnaryOp::$op, x))
        }
    )*};
}

macro_rules! binary {
    ($($name:ident $op:ident $doc:literal)*) => {$(
        #[doc = $doc]
        pub fn $name(&mut self, left: Var, right: Var) -> Result<Var> {
            built(self.inner.binary(BinaryOp::$op, left, right))
        }
    )*};
}

macro_rules! reductions {
    ($($name:ident $op:ident $doc:literal)*) => {$(
        #[doc = concat!($doc, " along some axes, which are dropped, or with `keep_axes` left at size 1.")]
        pub fn $name(&mut self, x: Var, axes: &[usize], keep_axes: bool) -> Result<Var> {
            built(self.inner.reduce(ReduceOp::$op, x, axes, keep_axes))
        }
    )*};
}

impl ProgramBuilder {
    /// Adds the next input. With no axes it is a scalar argument, whose value is no part of any plan.
    pub fn input(&mut self, name: &str, dtype: DType, dims: &[Dim]) -> Result<Var> {
        built(self.inner.input(name, dtype, dims))
    }

    /// A number, rounded to a type.
    pub fn number(&mut self, dtype: DType, value: f64) -> Var {
        self.inner
            .constant(Tensor::from_scalar(Scalar::from_f64(dtype, value)))
    }

    /// A copy of an array, as a constant.
    pub fn constant(&mut self, value: &TensorView<'_>) -> Result<Var> {
        Ok(self.inner.constant(value.to_constant()?))
    }

    /// A constant that can be replaced by name. Like any weight it is packed or uploaded once, so values that change
    /// with every call do better as [state](crate::Call::state).
    pub fn parameter(&mut self, name: &str, value: &TensorView<'_>) -> Result<Var> {
        built(self.inner.parameter(name, value.to_constant()?))
    }

    /// Adds the next output.
    pub fn output(&mut self, name: &str, value: Var) -> Result<()> {
        built(self.inner.output(name, value))
    }

    /// The program, which needs at least one output.
    pub fn finish(self) -> Result<Program> {
        Ok(Program(built(self.inner.finish())?, self.operators.into()))
    }

    /// The type of a value's elements.
    pub fn dtype(&self, value: Var) -> Result<DType> {
        built(self.inner.dtype(value))
    }

    /// A value's size along each axis.
    pub fn dims(&self, value: Var) -> Result<&[Dim]> {
        built(self.inner.dims(value))
    }

    /// The size of an axis, as one `i64`.
    pub fn size(&mut self, x: Var, axis: usize) -> Result<Var> {
        built(self.inner.size(x, axis))
    }

    /// Names the size that one `i64` holds, for the methods that take [`Dim`]s. One that is worked out from other
    /// [sizes](Self::size) costs nothing. One that comes from data needs a plan for each of its values.
    pub fn symbol(&mut self, name: &str, size: Var) -> Result<Dim> {
        built(self.inner.symbol(name, size))
    }

    /// Applies an operator of the caller's own. Each size of a result is fixed or a symbol, unless the operator has a
    /// [shape function](Operator::with_shapes).
    pub fn apply(
        &mut self,
        operator: &Operator,
        operands: &[Var],
        results: &[(DType, &[Dim])],
    ) -> Result<Vec<Var>> {
        let results: Vec<_> = results
            .iter()
            .map(|&(dtype, dims)| (dtype, dims.to_vec()))
            .collect();
        let id = self.operators.len() as u32;
        let opaque = Opaque {
            id,
            name: operator.name(),
            shapes: operator.shape_function(),
            gradient: operator.gradient().map(|_| id + 1),
        };
        let made = built(self.inner.opaque(opaque, operands, &results))?;
        self.operators.push(operator.clone());
        self.operators.extend(operator.gradient().cloned());
        Ok(made)
    }

    unary! {
        neg Neg "`-x`."
        abs Abs "The absolute value."
        sign Sign "-1, 0 or 1."
        not Not "Flips a `bool`, or an integer's bits."
        floor Floor "Rounds down."
        ceil Ceil "Rounds up."
        round Round "Rounds to the nearest integer, with ties to even."
        sqrt Sqrt "The square root."
        exp Exp "`e` to the power `x`."
        expm1 Expm1 "`exp(x) - 1`, exact near 0."
        log Log "The natural logarithm."
        log1p Log1p "`log(1 + x)`, exact near 0."
        erf Erf "The error function."
        sigmoid Sigmoid "`1 / (1 + exp(-x))`."
        sin Sin "The sine."
        cos Cos "The cosine."
        tan Tan "The tangent."
        asin Asin "The inverse sine."
        acos Acos "The inverse cosine."
        atan Atan "The inverse tangent."
        sinh Sinh "The hyperbolic sine."
        cosh Cosh "The hyperbolic cosine."
        tanh Tanh "The hyperbolic tangent."
        asinh Asinh "The inverse hyperbolic sine."
        acosh Acosh "The inverse hyperbolic cosine."
        atanh Atanh "The inverse hyperbolic tangent."
    }

    binary! {
        add Add "The sum. Integer arithmetic wraps."
        sub Sub "The difference."
        mul Mul "The elementwise product."
        div Div "The quotient. For integers it is truncated, and dividing by zero gives 0."
        rem Rem "The remainder, with the dividend's sign."
        pow Pow "`left` to the power `right`."
        minimum Min "The lesser, or NaN if either is."
        maximum Max "The greater, or NaN if either is."
        equal Equal "`left == right`, as `bool`."
        less Less "`left < right`, as `bool`."
        less_or_equal LessOrEqual "`left <= right`, as `bool`."
        and And "The conjunction of `bool`s, or of integers' bits."
        or Or "The disjunction of `bool`s, or of integers' bits."
        xor Xor "The exclusive disjunction of `bool`s, or of integers' bits."
        shift_left ShiftLeft "Shifts unsigned integers' bits up."
        shift_right ShiftRight "Shifts unsigned integers' bits down."
    }

    reductions! {
        sum Sum "The sum"
        product Product "The product"
        min Min "The least element"
        max Max "The greatest element"
    }

    /// The mean along some axes, which are dropped, or with `keep_axes` left at size 1.
    pub fn mean(&mut self, x: Var, axes: &[usize], keep_axes: bool) -> Result<Var> {
        built(self.inner.mean(x, axes, keep_axes))
    }

    /// `then` where the condition holds, and `otherwise` elsewhere.
    pub fn select(&mut self, condition: Var, then: Var, otherwise: Var) -> Result<Var> {
        built(self.inner.select(condition, then, otherwise))
    }

    /// Converts as Rust's `as` does, and to `bool` by comparing with zero.
    pub fn cast(&mut self, x: Var, dtype: DType) -> Result<Var> {
        built(self.inner.cast(x, dtype))
    }

    /// The exponentials along one axis, scaled to sum to 1.
    pub fn softmax(&mut self, x: Var, axis: usize) -> Result<Var> {
        built(self.inner.softmax(x, axis))
    }

    /// NumPy's matrix product: batch axes broadcast, and a vector is a row on the left and a column on the right.
    pub fn matmul(&mut self, left: Var, right: Var) -> Result<Var> {
        built(self.inner.matmul(left, right))
    }

    /// Axis `i` of the result is axis `order[i]` of `x`.
    pub fn transpose(&mut self, x: Var, order: &[usize]) -> Result<Var> {
        built(self.inner.transpose(x, order))
    }

    /// The same elements in row-major order. One size may be [`Dim::Unknown`], and is whatever the others leave.
    pub fn reshape(&mut self, x: Var, dims: &[Dim]) -> Result<Var> {
        built(self.inner.reshape(x, dims))
    }

    /// Repeats `x` along its axes of size 1 and along new leading axes.
    pub fn broadcast(&mut self, x: Var, dims: &[Dim]) -> Result<Var> {
        built(self.inner.broadcast(x, dims))
    }

    /// Python's `start:end:step` along one axis: negative bounds count from the end, and bounds are clamped.
    pub fn slice(&mut self, x: Var, axis: usize, start: i64, end: i64, step: i64) -> Result<Var> {
        built(self.inner.slice(x, axis, start, end, step))
    }

    /// The parts side by side along one axis.
    pub fn concat(&mut self, parts: &[Var], axis: usize) -> Result<Var> {
        built(self.inner.concat(parts, axis))
    }

    /// Picks positions of one axis, whose place the indices' axes take. A negative index counts from the end, and one
    /// that is out of range fails the call.
    pub fn gather(&mut self, x: Var, axis: usize, indices: Var) -> Result<Var> {
        built(self.inner.gather(x, axis, indices))
    }
}

/// What the methods that are made of others share.
impl ProgramBuilder {
    /// A number of the same type as a value.
    fn like(&mut self, x: Var, number: f64) -> Result<Var> {
        Ok(self.number(self.dtype(x)?, number))
    }

    fn integer(&mut self, number: i64) -> Var {
        self.inner.constant(Tensor::from_scalar(Scalar::of(number)))
    }

    fn integers(&mut self, numbers: &[i64]) -> Var {
        self.inner.constant(Tensor::from_slice(&[numbers.len()], numbers))
    }

    /// A value's sizes, if it has this axis.
    fn dims_with(&self, operator: &str, x: Var, axis: usize) -> Result<Vec<Dim>> {
        let dims = self.dims(x)?;
        if axis >= dims.len() {
            return Err(refusal(
                operator,
                format_args!("a value of {} axes has no axis {axis}", dims.len()),
            ));
        }
        Ok(dims.into())
    }

    /// Refuses a value whose type is not as `is_taken` wants.
    fn require(&self, operator: &str, x: Var, is_taken: impl Fn(DType) -> bool) -> Result<DType> {
        let dtype = self.dtype(x)?;
        if !is_taken(dtype) {
            return Err(refusal(operator, format_args!("it does not take {dtype}")));
        }
        Ok(dtype)
    }
}

impl fmt::Debug for ProgramBuilder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ProgramBuilder").finish_non_exhaustive()
    }
}
