//! The elementwise functions that are made of others. Fusion joins their parts again.

use std::f64::consts::{FRAC_PI_2, LOG2_E, LOG10_E, PI};

use super::ProgramBuilder;
use crate::{Attribute, DType, Result, Var};

impl ProgramBuilder {
    /// `left > right`, as `bool`.
    pub fn greater(&mut self, left: Var, right: Var) -> Result<Var> {
        self.less(right, left)
    }

    /// `left >= right`, as `bool`.
    pub fn greater_equal(&mut self, left: Var, right: Var) -> Result<Var> {
        self.less_or_equal(right, left)
    }

    /// `left != right`, as `bool`.
    pub fn not_equal(&mut self, left: Var, right: Var) -> Result<Var> {
        let is_equal = self.equal(left, right)?;
        self.not(is_equal)
    }

    /// Whether each element is NaN.
    pub fn isnan(&mut self, x: Var) -> Result<Var> {
        self.not_equal(x, x)
    }

    /// Whether each element is infinite.
    pub fn isinf(&mut self, x: Var) -> Result<Var> {
        let (is_finite, is_nan) = (self.isfinite(x)?, self.isnan(x)?);
        self.equal(is_finite, is_nan)
    }

    /// Whether each element is neither infinite nor NaN.
    pub fn isfinite(&mut self, x: Var) -> Result<Var> {
        let zero_or_nan = self.sub(x, x)?;
        self.equal(zero_or_nan, zero_or_nan)
    }

    /// Whether each float is negative or -0. For NaN it is false.
    pub fn signbit(&mut self, x: Var) -> Result<Var> {
        let reciprocal = self.reciprocal(x)?;
        let lesser = self.minimum(x, reciprocal)?;
        self.is_negative(lesser)
    }

    /// The magnitude of `left` with the [sign](Self::signbit) of `right`.
    pub fn copysign(&mut self, left: Var, right: Var) -> Result<Var> {
        let (magnitude, is_negative) = (self.abs(left)?, self.signbit(right)?);
        let negated = self.neg(magnitude)?;
        self.select(is_negative, negated, magnitude)
    }

    /// `x × x`.
    pub fn square(&mut self, x: Var) -> Result<Var> {
        self.mul(x, x)
    }

    /// `1 / x`, for floats.
    pub fn reciprocal(&mut self, x: Var) -> Result<Var> {
        let one = self.number(self.require("Reciprocal", x, DType::is_float)?, 1.0);
        self.div(one, x)
    }

    /// `x`, raised to `low` and then lowered to `high`.
    pub fn clip(&mut self, x: Var, low: Var, high: Var) -> Result<Var> {
        let raised = self.maximum(x, low)?;
        self.minimum(raised, high)
    }

    /// Rounds floats towards zero.
    pub fn trunc(&mut self, x: Var) -> Result<Var> {
        let (up, down, is_negative) = (self.ceil(x)?, self.floor(x)?, self.is_negative(x)?);
        self.select(is_negative, up, down)
    }

    /// The logarithm to base 2.
    pub fn log2(&mut self, x: Var) -> Result<Var> {
        self.scaled_log(x, LOG2_E)
    }

    /// The logarithm to base 10.
    pub fn log10(&mut self, x: Var) -> Result<Var> {
        self.scaled_log(x, LOG10_E)
    }

    /// `log(exp(left) + exp(right))`, with no overflow.
    pub fn logaddexp(&mut self, left: Var, right: Var) -> Result<Var> {
        let (greater, lesser) = (self.maximum(left, right)?, self.minimum(left, right)?);
        // Equal infinities have no difference.
        let (gap, is_tie, zero) = (
            self.sub(lesser, greater)?,
            self.equal(left, right)?,
            self.like(left, 0.0)?,
        );
        let gap = self.select(is_tie, zero, gap)?;
        let ratio = self.exp(gap)?;
        let excess = self.log1p(ratio)?;
        self.add(greater, excess)
    }

    /// `sqrt(left² + right²)`, with no overflow.
    pub fn hypot(&mut self, left: Var, right: Var) -> Result<Var> {
        let (a, b, one) = (self.abs(left)?, self.abs(right)?, self.like(left, 1.0)?);
        let (ratio, greater) = (self.lesser_over_greater(a, b)?, self.maximum(a, b)?);
        let square = self.square(ratio)?;
        let sum = self.add(one, square)?;
        let root = self.sqrt(sum)?;
        let length = self.mul(greater, root)?;
        // An infinity wins even over NaN.
        let (first, second, infinity) = (self.isinf(a)?, self.isinf(b)?, self.like(a, f64::INFINITY)?);
        let is_infinite = self.or(first, second)?;
        self.select(is_infinite, infinity, length)
    }

    /// The angle of the point `(x, y)`, from -π to π.
    pub fn atan2(&mut self, y: Var, x: Var) -> Result<Var> {
        let (height, width) = (self.abs(y)?, self.abs(x)?);
        let ratio = self.lesser_over_greater(height, width)?;
        let mut angle = self.atan(ratio)?;
        for (is_mirrored, turn) in [(self.less(width, height)?, FRAC_PI_2), (self.signbit(x)?, PI)] {
            let turn = self.like(x, turn)?;
            let mirrored = self.sub(turn, angle)?;
            angle = self.select(is_mirrored, mirrored, angle)?;
        }
        self.copysign(angle, y)
    }

    /// The remainder with the divisor's sign, as Python's `%` gives.
    pub fn remainder(&mut self, left: Var, right: Var) -> Result<Var> {
        let rest = self.rem(left, right)?;
        let (wrapped, is_opposed) = (self.add(rest, right)?, self.is_opposed(rest, right)?);
        self.select(is_opposed, wrapped, rest)
    }

    /// The quotient rounded down.
    pub fn floor_divide(&mut self, left: Var, right: Var) -> Result<Var> {
        let (quotient, dtype) = (self.div(left, right)?, self.dtype(left)?);
        if dtype.is_float() {
            return self.floor(quotient);
        }
        let rest = self.rem(left, right)?;
        let is_opposed = self.is_opposed(rest, right)?;
        let excess = self.cast(is_opposed, dtype)?;
        self.sub(quotient, excess)
    }

    /// Shifts any integers' bits up.
    pub fn bitwise_left_shift(&mut self, x: Var, bits: Var) -> Result<Var> {
        let dtype = self.require("ShiftLeft", x, is_integer)?;
        let (x, bits) = (self.cast(x, unsigned(dtype))?, self.cast(bits, unsigned(dtype))?);
        let shifted = self.shift_left(x, bits)?;
        self.cast(shifted, dtype)
    }

    /// Shifts any integers' bits down, and keeps their signs.
    pub fn bitwise_right_shift(&mut self, x: Var, bits: Var) -> Result<Var> {
        let (dtype, is_negative) = (self.require("ShiftRight", x, is_integer)?, self.is_negative(x)?);
        let flip_negatives = |builder: &mut Self, x| {
            let flipped = builder.not(x)?;
            builder.select(is_negative, flipped, x)
        };
        let x = flip_negatives(self, x)?;
        let (x, bits) = (self.cast(x, unsigned(dtype))?, self.cast(bits, unsigned(dtype))?);
        let shifted = self.shift_right(x, bits)?;
        let shifted = self.cast(shifted, dtype)?;
        flip_negatives(self, shifted)
    }

    /// The `f32` or `f64` next to `x` in the direction of `target`. Its bits are read on the host.
    pub fn nextafter(&mut self, x: Var, target: Var) -> Result<Var> {
        // ONNX's numbers for the float and the integer of its size.
        let (dtype, integer, codes) =
            match self.require("NextAfter", x, |dtype| dtype.is_float() && !dtype.is_half())? {
                DType::F32 => (DType::F32, DType::I32, [1, 6]),
                _ => (DType::F64, DType::I64, [11, 7]),
            };
        let reinterpret = |builder: &mut Self, x: Var, dtype, code| {
            let dims = builder.dims(x)?.to_vec();
            let attributes = [("to", Attribute::Int(code))];
            builder
                .standard("BitCast", &attributes, &[Some(x)], &[(dtype, &dims)])
                .map(|results| results[0])
        };
        // From zero, the step is away from the zero that has the target's sign.
        let zero = self.like(x, 0.0)?;
        let (is_zero, signed_zero) = (self.equal(x, zero)?, self.copysign(zero, target)?);
        let start = self.select(is_zero, signed_zero, x)?;
        let (falls, is_negative) = (self.less(target, start)?, self.signbit(start)?);
        let [outwards, inwards] = [1.0, -1.0].map(|step| self.number(integer, step));
        let grows = self.equal(falls, is_negative)?;
        let (step, bits) = (
            self.select(grows, outwards, inwards)?,
            reinterpret(self, start, integer, codes[1])?,
        );
        let bits = self.add(bits, step)?;
        let (next, is_there) = (reinterpret(self, bits, dtype, codes[0])?, self.equal(x, target)?);
        let (next, greater) = (self.select(is_there, target, next)?, self.maximum(x, target)?);
        let is_nan = self.isnan(greater)?;
        self.select(is_nan, greater, next)
    }

    fn is_negative(&mut self, x: Var) -> Result<Var> {
        let zero = self.like(x, 0.0)?;
        self.less(x, zero)
    }

    /// Whether a remainder is not 0, and its sign is not the divisor's.
    fn is_opposed(&mut self, rest: Var, divisor: Var) -> Result<Var> {
        let (own, other) = (self.is_negative(rest)?, self.is_negative(divisor)?);
        let (differs, is_left) = (self.xor(own, other)?, self.cast(rest, DType::Bool)?);
        self.and(differs, is_left)
    }

    fn scaled_log(&mut self, x: Var, scale: f64) -> Result<Var> {
        let (logarithm, scale) = (self.log(x)?, self.like(x, scale)?);
        self.mul(logarithm, scale)
    }

    /// Of two magnitudes. It is 0 for two zeros, and 1 for two infinities.
    fn lesser_over_greater(&mut self, a: Var, b: Var) -> Result<Var> {
        let is_first = self.less_or_equal(a, b)?;
        let (lesser, greater) = (self.select(is_first, a, b)?, self.select(is_first, b, a)?);
        let (ratio, is_tie) = (self.div(lesser, greater)?, self.equal(a, b)?);
        let (is_nan, limit) = (self.isnan(ratio)?, self.sign(a)?);
        let is_limit = self.and(is_nan, is_tie)?;
        self.select(is_limit, limit, ratio)
    }
}

fn is_integer(dtype: DType) -> bool {
    !dtype.is_float() && dtype != DType::Bool
}

fn unsigned(dtype: DType) -> DType {
    match dtype.size() {
        1 => DType::U8,
        2 => DType::U16,
        4 => DType::U32,
        _ => DType::U64,
    }
}
