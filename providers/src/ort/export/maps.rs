//! Elementwise primitives, with the cases that ONNX leaves undefined written out.

use placewise_program::graph::{BinaryOp, MapOp, UnaryOp};
use placewise_program::tensor::{DType, Scalar};

use super::model::{Attribute, Model, Term};

/// The type that a type's arithmetic is done in. ONNX Runtime has few kernels for the others.
pub(super) fn carrier(dtype: DType) -> DType {
    match dtype {
        DType::F16 => DType::F32,
        DType::F32 | DType::F64 => dtype,
        DType::U32 | DType::U64 | DType::I64 => DType::I64,
        _ => DType::I32,
    }
}

impl Model {
    pub(super) fn elementwise(&mut self, op: MapOp, arguments: &[Term], dtype: DType) -> Term {
        let result = match (op, arguments) {
            (MapOp::Cast, [x]) if x.dtype.is_float() && dtype.is_integer() => self.saturate(x, dtype),
            (MapOp::Cast, [x]) if x.dtype.is_float() && dtype == DType::Bool => {
                let x = self.carried(x);
                let is_zero = self.with_number("Equal", &x, 0.0);
                self.map("Not", &[&is_zero])
            }
            (MapOp::Cast, [x]) => x.clone(),
            (MapOp::Unary(UnaryOp::Not), [x]) if dtype == DType::Bool => self.map("Not", &[x]),
            (MapOp::Unary(op), [x]) => {
                let x = self.carried(x);
                self.unary(op, &x)
            }
            (MapOp::Binary(op), [a, b]) if a.dtype == DType::Bool && !op.is_comparison() => {
                let name = match op {
                    BinaryOp::And | BinaryOp::Min => "And",
                    BinaryOp::Or | BinaryOp::Max => "Or",
                    _ => "Xor",
                };
                self.map(name, &[a, b])
            }
            (MapOp::Binary(op), [a, b]) => {
                let (a, b) = (self.carried(a), self.carried(b));
                self.binary(op, &a, &b)
            }
            (MapOp::Select, [condition, then, otherwise]) => {
                let (then, otherwise) = (self.carried(then), self.carried(otherwise));
                self.map("Where", &[condition, &then, &otherwise])
            }
            _ => unreachable!("the builder gives {op:?} its operands"),
        };
        self.convert(&result, dtype)
    }

    pub(super) fn carried(&mut self, x: &Term) -> Term {
        self.convert(x, carrier(x.dtype))
    }

    /// `x` and a number, in that order.
    pub(super) fn with_number(&mut self, name: &'static str, x: &Term, number: f64) -> Term {
        let number = self.number(x, number);
        let is_comparison = matches!(name, "Less" | "Equal" | "Greater" | "GreaterOrEqual");
        if is_comparison {
            self.test(name, &[x, &number])
        } else {
            self.map(name, &[x, &number])
        }
    }

    /// `x`, with a number in the places where `condition` holds.
    pub(super) fn replace(&mut self, x: &Term, condition: &Term, number: f64) -> Term {
        let number = self.number(x, number);
        self.map("Where", &[condition, &number, x])
    }

    /// OpenVINO lacks `IsNaN`.
    pub(super) fn is_nan(&mut self, x: &Term) -> Term {
        let is_number = self.test("Equal", &[x, x]);
        self.map("Not", &[&is_number])
    }

    /// `result`, with NaN wherever `x` has one.
    pub(super) fn with_nan_of(&mut self, result: &Term, x: &Term) -> Term {
        let is_number = self.test("Equal", &[x, x]);
        self.map("Where", &[&is_number, result, x])
    }

    fn unary(&mut self, op: UnaryOp, x: &Term) -> Term {
        let name = match op {
            UnaryOp::Expm1 => return self.exp_minus_one(x),
            UnaryOp::Log1p => return self.log_of_one_plus(x),
            UnaryOp::Sign => return self.sign(x),
            UnaryOp::Not => "BitwiseNot",
            UnaryOp::Neg => "Neg",
            UnaryOp::Abs => "Abs",
            UnaryOp::Floor => "Floor",
            UnaryOp::Ceil => "Ceil",
            UnaryOp::Round => "Round",
            UnaryOp::Sqrt => "Sqrt",
            UnaryOp::Exp => "Exp",
            UnaryOp::Log => "Log",
            UnaryOp::Erf => "Erf",
            UnaryOp::Sigmoid => "Sigmoid",
            UnaryOp::Sin => "Sin",
            UnaryOp::Cos => "Cos",
            UnaryOp::Tan => "Tan",
            UnaryOp::Asin => "Asin",
            UnaryOp::Acos => "Acos",
            UnaryOp::Atan => "Atan",
            UnaryOp::Sinh => "Sinh",
            UnaryOp::Cosh => "Cosh",
            UnaryOp::Tanh => "Tanh",
            UnaryOp::Asinh => "Asinh",
            UnaryOp::Acosh => "Acosh",
            UnaryOp::Atanh => "Atanh",
        };
        self.map(name, &[x])
    }

    /// Some releases' `Sign` is wrong for NaN, and for `I64` past 31 bits.
    fn sign(&mut self, x: &Term) -> Term {
        let (is_positive, is_negative) = (
            self.with_number("Greater", x, 0.0),
            self.with_number("Less", x, 0.0),
        );
        let raised = self.replace(x, &is_positive, 1.0);
        self.replace(&raised, &is_negative, -1.0)
    }

    /// Some releases' `Min` and `Max` are wrong for `I64` past 31 bits.
    fn choose(&mut self, op: BinaryOp, a: &Term, b: &Term) -> Term {
        let is_first = self.test(if op == BinaryOp::Min { "Less" } else { "Greater" }, &[a, b]);
        self.map("Where", &[&is_first, a, b])
    }

    /// Near zero, `tanh(x / 2) × (exp(x) + 1)` keeps the digits that subtracting 1 would lose.
    fn exp_minus_one(&mut self, x: &Term) -> Term {
        let (power, half) = (self.map("Exp", &[x]), self.with_number("Mul", x, 0.5));
        let (tangent, sum) = (self.map("Tanh", &[&half]), self.with_number("Add", &power, 1.0));
        let (near, far) = (
            self.map("Mul", &[&tangent, &sum]),
            self.with_number("Sub", &power, 1.0),
        );
        let size = self.map("Abs", &[x]);
        let is_near = self.with_number("Less", &size, 0.5);
        self.map("Where", &[&is_near, &near, &far])
    }

    /// Scaling by `x / ((1 + x) - 1)` undoes the rounding of `1 + x`.
    fn log_of_one_plus(&mut self, x: &Term) -> Term {
        let sum = self.with_number("Add", x, 1.0);
        let (logarithm, rounded) = (self.map("Log", &[&sum]), self.with_number("Sub", &sum, 1.0));
        let (correction, is_exact) = (
            self.map("Div", &[x, &rounded]),
            self.test("Equal", &[x, &rounded]),
        );
        let correction = self.replace(&correction, &is_exact, 1.0);
        let (corrected, is_tiny) = (
            self.map("Mul", &[&logarithm, &correction]),
            self.with_number("Equal", &sum, 1.0),
        );
        self.map("Where", &[&is_tiny, x, &corrected])
    }

    fn binary(&mut self, op: BinaryOp, a: &Term, b: &Term) -> Term {
        let name = match op {
            BinaryOp::Div | BinaryOp::Rem if a.dtype.is_integer() => return self.divide_integers(op, a, b),
            BinaryOp::Min | BinaryOp::Max if a.dtype == DType::I64 => return self.choose(op, a, b),
            BinaryOp::ShiftLeft => return self.shift("LEFT", a, b),
            BinaryOp::ShiftRight => return self.shift("RIGHT", a, b),
            BinaryOp::Equal => return self.test("Equal", &[a, b]),
            BinaryOp::Less => return self.test("Less", &[a, b]),
            BinaryOp::LessOrEqual => return self.test("LessOrEqual", &[a, b]),
            BinaryOp::Rem => return self.map_with("Mod", a, b, ("fmod", Attribute::Int(1))),
            BinaryOp::Add => "Add",
            BinaryOp::Sub => "Sub",
            BinaryOp::Mul => "Mul",
            BinaryOp::Div => "Div",
            BinaryOp::Pow => "Pow",
            BinaryOp::Min => "Min",
            BinaryOp::Max => "Max",
            BinaryOp::And => "BitwiseAnd",
            BinaryOp::Or => "BitwiseOr",
            BinaryOp::Xor => "BitwiseXor",
        };
        self.map(name, &[a, b])
    }

    fn map_with(
        &mut self,
        name: &'static str,
        a: &Term,
        b: &Term,
        attribute: (&'static str, Attribute),
    ) -> Term {
        let result = self.map(name, &[a, b]);
        self.operators
            .last_mut()
            .expect("one was just added")
            .attributes
            .push(attribute);
        result
    }

    /// Dividing by 0, or the least integer by -1, would stop the process. For both, the quotient is the product.
    fn divide_integers(&mut self, op: BinaryOp, a: &Term, b: &Term) -> Term {
        let (is_zero, is_minus_one) = (
            self.with_number("Equal", b, 0.0),
            self.with_number("Equal", b, -1.0),
        );
        let is_special = self.map("Or", &[&is_zero, &is_minus_one]);
        let divisor = self.replace(b, &is_special, 1.0);
        let quotient = self.map("Div", &[a, &divisor]);
        if op == BinaryOp::Div {
            let product = self.map("Mul", &[a, b]);
            return self.map("Where", &[&is_special, &product, &quotient]);
        }
        let multiple = self.map("Mul", &[&quotient, &divisor]);
        self.map("Sub", &[a, &multiple])
    }

    /// The operands have 32 bits or fewer, so in 64 bits a shift by 63 clears them as any longer one should.
    fn shift(&mut self, direction: &'static str, a: &Term, amount: &Term) -> Term {
        let is_long = self.with_number("GreaterOrEqual", amount, 63.0);
        let amount = self.replace(amount, &is_long, 63.0);
        let (a, amount) = (self.convert(a, DType::U64), self.convert(&amount, DType::U64));
        self.map_with("BitShift", &a, &amount, ("direction", Attribute::Text(direction)))
    }

    /// Truncates, stops at the type's limits, and takes NaN to 0.
    fn saturate(&mut self, x: &Term, dtype: DType) -> Term {
        let x = self.carried(x);
        let limits = [Scalar::lowest(dtype), Scalar::highest(dtype)];
        let is_below = self.with_number("Less", &x, limits[0].to_f64());
        let is_above = self.with_number("GreaterOrEqual", &x, (limits[1].to_i128() + 1) as f64);
        let (is_outside, is_nan) = (self.map("Or", &[&is_below, &is_above]), self.is_nan(&x));
        let is_undefined = self.map("Or", &[&is_outside, &is_nan]);
        let defined = self.replace(&x, &is_undefined, 0.0);
        let truncated = self.convert(&defined, dtype);
        let mut result = self.carried(&truncated);
        for (is_past, limit) in [is_below, is_above].iter().zip(limits) {
            let limit = self.scalar(limit.cast(result.dtype));
            result = self.map("Where", &[is_past, &limit, &result]);
        }
        result
    }
}
