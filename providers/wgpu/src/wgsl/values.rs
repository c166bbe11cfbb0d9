//! How each element type is held in WGSL, and the operations on it.

use placewise_contract::{BinaryOp, DType, IndexedAxis, MapOp, OperatorId, Scalar, UnaryOp, Unsupported};

use super::library;
use super::shader::{ArrayOf, Binding, Shader};
use DType::{BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};

/// The type whose library functions serve an element type.
fn class(dtype: DType) -> DType {
    match dtype {
        Bool | U8 | U16 | F16 | BF16 => U32,
        I8 | I16 => I32,
        other => other,
    }
}

pub(super) fn type_name(dtype: DType) -> &'static str {
    if matches!(dtype, I64 | U64) {
        "vec2<u32>"
    } else {
        class(dtype).name()
    }
}

/// Cuts a 32-bit result down to a narrower type.
fn narrowed(dtype: DType, value: &str) -> String {
    match dtype {
        Bool => format!("({value} & 1u)"),
        U8 => format!("({value} & 0xffu)"),
        U16 | F16 | BF16 => format!("({value} & 0xffffu)"),
        I8 | I16 => format!("(({value} << {0}u) >> {0}u)", 32 - 8 * dtype.size()),
        _ => value.into(),
    }
}

/// The value in the low bits of a word, or in two words.
pub(super) fn from_bits(dtype: DType, bits: &str) -> String {
    match class(dtype) {
        F64 => format!("words_to_f64({bits})"),
        class @ (F32 | I32) => narrowed(dtype, &format!("bitcast<{class}>({bits})")),
        _ => narrowed(dtype, bits),
    }
}

pub(super) fn to_bits(dtype: DType, value: &str) -> String {
    match class(dtype) {
        F64 => format!("f64_to_words({value})"),
        F32 | I32 => format!("bitcast<u32>({value})"),
        _ => value.into(),
    }
}

/// A conversion in which a half is held as its bits.
fn cast(value: &str, from: DType, to: DType) -> String {
    match (from, to) {
        _ if from == to => value.into(),
        (F16, _) => cast(&format!("f16_to_f32({value})"), F32, to),
        (BF16, _) => cast(&format!("bitcast<f32>({value} << 16u)"), F32, to),
        (F64, F16 | BF16) => cast(&format!("f64_to_odd_f32({value})"), F32, to),
        (_, BF16) => format!("f32_to_bf16({})", cast(value, from, F32)),
        (_, F16) => format!("f32_to_f16({})", cast(value, from, F32)),
        (F32 | F64, Bool) => format!("u32(!is_zero_{from}({value}))"),
        (I64 | U64, Bool) => format!("u32(any({value} != vec2(0u)))"),
        (_, Bool) => format!("u32({value} != 0)"),
        (I64 | U64, F32 | F64) => format!("keep_{to}({from}_to_{to}({value}))"),
        (_, F32 | F64) => format!("keep_{to}({to}({value}))"),
        (F32 | F64, I32 | U32 | I64 | U64) => format!("{from}_to_{to}({value})"),
        (F32 | F64, _) => {
            let (lowest, highest) = (Scalar::lowest(to).to_i128(), Scalar::highest(to).to_i128());
            format!("clamp({from}_to_{}({value}), {lowest}, {highest})", class(to))
        }
        (I64 | U64, I64 | U64) => value.into(),
        (I8 | I16 | I32, I64 | U64) => format!("i32_to_words({value})"),
        (_, I64 | U64) => format!("vec2({value}, 0u)"),
        (I64 | U64, _) => from_bits(to, &format!("{value}.x")),
        _ => from_bits(to, &to_bits(from, value)),
    }
}

/// An operation's cost in simple operations, and the most iterations of its loops.
fn cost(op: MapOp, dtype: DType) -> (usize, usize) {
    use BinaryOp::{Div, Pow, Rem};
    use UnaryOp::{Abs, Ceil, Cos, Floor, Neg, Not, Round, Sign, Sin, Tan};
    let (operations, iterations) = match op {
        MapOp::Binary(Div) if dtype.is_float() => (20, 0),
        MapOp::Binary(Div | Rem) if dtype.size() == 8 => (40, 64),
        MapOp::Binary(Pow) if dtype.is_integer() => (40, 8 * dtype.size()),
        MapOp::Binary(Pow | Rem) if dtype.is_float() => (100, 32),
        MapOp::Binary(Div | Rem) => (24, 0),
        MapOp::Unary(Sin | Cos | Tan) => (90, 0),
        MapOp::Unary(Neg | Abs | Sign | Not | Floor | Ceil | Round) => (3, 0),
        MapOp::Unary(_) => (30, 0),
        // `Shader::cast` counts its own.
        MapOp::Cast => (0, 0),
        _ => (3, 0),
    };
    // Most GPUs have few f64 units.
    (
        if dtype == F64 { 16 * operations } else { operations },
        iterations,
    )
}

impl Shader {
    /// A scalar that the compiler cannot see, and so cannot fold by rules that fail for NaN and the infinities.
    pub fn scalar(&mut self, scalar: Scalar) -> String {
        if self.is_native_f16(scalar.dtype()) {
            return self.scalar(scalar.cast(F32));
        }
        let mut bits = self.word(scalar.bits() as u32);
        if scalar.dtype().size() == 8 {
            bits = format!("vec2({bits}, {})", self.word((scalar.bits() >> 32) as u32));
        }
        from_bits(scalar.dtype(), &bits)
    }

    /// An expression that converts a value as [`Scalar::cast`] does.
    pub fn cast(&mut self, value: &str, from: DType, to: DType) -> String {
        if from == to {
            return value.into();
        }
        if self.is_native_f16(from) {
            return self.cast(value, F32, to);
        }
        self.operations += if from == F16 || to == F16 { 10 } else { 2 };
        let converted = cast(value, from, to);
        if self.is_native_f16(to) {
            format!("f16_to_f32({converted})")
        } else {
            converted
        }
    }

    /// An `i32`, or a vector of them, less a zero point.
    pub fn minus_zero_point(&mut self, value: String, zero_point: i32) -> String {
        if zero_point == 0 {
            return value;
        }
        format!("({value} - {})", self.scalar(Scalar::of(zero_point)))
    }

    /// An expression for an operation on arguments of the type `from`.
    pub fn map(
        &mut self,
        op: MapOp,
        arguments: &[&str],
        from: DType,
        to: DType,
    ) -> Result<String, Unsupported> {
        let (operations, iterations) = cost(op, from);
        self.operations += operations;
        self.inner_iterations += iterations;
        let name = match op {
            MapOp::Cast => return Ok(self.cast(arguments[0], from, to)),
            MapOp::Select => {
                return Ok(format!(
                    "select({}, {}, {} != 0u)",
                    arguments[2], arguments[1], arguments[0]
                ));
            }
            MapOp::Unary(op) => format!("{op:?}").to_lowercase(),
            MapOp::Binary(op) => format!("{op:?}").to_lowercase(),
            _ => return Err(Unsupported(format!("WGSL has no {op:?}").into())),
        };
        let function = format!("{name}_{}", class(from));
        if !library::has(&function) {
            return Err(Unsupported(format!("WGSL has no `{name}` for {from}").into()));
        }
        Ok(narrowed(to, &format!("{function}({})", arguments.join(", "))))
    }

    pub fn binary(
        &mut self,
        op: BinaryOp,
        left: &str,
        right: &str,
        dtype: DType,
    ) -> Result<String, Unsupported> {
        self.map(
            MapOp::Binary(op),
            &[left, right],
            dtype,
            if op.is_comparison() { Bool } else { dtype },
        )
    }

    /// A position moved along an axis by an index. An index out of range is reported against the operator, if the
    /// condition `is_live` holds.
    pub fn indexed_position(
        &mut self,
        at: &str,
        index: &str,
        index_type: DType,
        axis: IndexedAxis,
        operator_id: OperatorId,
        is_live: &str,
    ) -> String {
        self.bind(Binding::Faults, ArrayOf::AtomicWords);
        self.operations += 10;
        let (extent, operator_id, stride) = (
            self.number(axis.extent),
            self.word(operator_id.0),
            self.stride(axis.stride),
        );
        let index = cast(index, index_type, I64);
        self.define(&format!(
            "{at} + resolve_index(select(vec2(0u), {index}, {is_live}), {extent}, {operator_id}) * {stride}"
        ))
    }
}
