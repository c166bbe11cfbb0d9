//! Casts, comparisons, selection and integer arithmetic, as plain loops that the compiler vectorises.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use placewise_program::graph::{BinaryOp, MapOp, UnaryOp};
use placewise_program::tensor::DType;

use crate::cpu::fused::step::{Frame, Run, Step};
use crate::cpu::grid::by_size;
use crate::cpu::simd::{Isa, Processor, Routine};

/// The loop for an expression. `$scalars` has a bit for each argument that is the same along a line.
macro_rules! sweep {
    ($processor:ident, $scalars:literal, |$($name:ident: $from:ty),*| -> $to:ty $body:block) => {{
        struct Sweep<const SCALARS: u8>;

        impl<const SCALARS: u8> Routine<Step, Frame> for Sweep<SCALARS> {
            #[inline(always)]
            unsafe fn run<I: Isa>(step: &Step, frame: &Frame) {
                let (lines, width) = frame.size(step);
                // SAFETY: the step's places hold its extent.
                unsafe {
                    let (to, [a, b, c]) = frame.grids(step);
                    let [$($name,)* ..] = [(a, 1), (b, 2), (c, 4)];
                    for line in 0..lines {
                        let to = to.at::<$to>(line, 0);
                        $(let $name = {
                            let start = $name.0.at::<$from>(line, 0);
                            (start, start.read(), SCALARS & $name.1 != 0)
                        };)*
                        for column in 0..width {
                            $(let $name = if $name.2 { $name.1 } else { $name.0.add(column).read() };)*
                            to.add(column).write($body);
                        }
                    }
                }
            }
        }

        Some($processor.compile::<Sweep<$scalars>, _, _>())
    }};
}

/// Whether the operation has a loop here, or is float arithmetic. Others go through the reference evaluator.
pub(in crate::cpu::fused) fn is_plain(processor: Processor, op: MapOp, from: DType, to: DType) -> bool {
    super::vectorized(processor, super::Operation::Map(op), from, to, 0).is_some()
}

pub(super) fn map(processor: Processor, op: MapOp, from: DType, to: DType, scalars: u8) -> Option<Run> {
    macro_rules! select {
        ($bits:ty) => {
            sweep!(processor, 0, |holds: u8, a: $bits, b: $bits| -> $bits {
                if holds != 0 { a } else { b }
            })
        };
    }
    match (op, scalars) {
        (MapOp::Cast, 0) => cast(processor, from, to),
        (MapOp::Select, 0) => by_size!(to.size(), select),
        (MapOp::Select, 2) if to.size() == 4 => {
            sweep!(processor, 2, |holds: u8, a: u32, b: u32| -> u32 {
                if holds != 0 { a } else { b }
            })
        }
        (MapOp::Select, 4) if to.size() == 4 => {
            sweep!(processor, 4, |holds: u8, a: u32, b: u32| -> u32 {
                if holds != 0 { a } else { b }
            })
        }
        (MapOp::Binary(BinaryOp::Less), 1) if from == DType::F32 => {
            sweep!(processor, 1, |a: f32, b: f32| -> u8 { u8::from(a < b) })
        }
        (MapOp::Binary(BinaryOp::Less), 2) if from == DType::F32 => {
            sweep!(processor, 2, |a: f32, b: f32| -> u8 { u8::from(a < b) })
        }
        (MapOp::Binary(op), 0) if op.is_comparison() => comparison(processor, op, from),
        (MapOp::Binary(op), 0) => integer(processor, op, from),
        (MapOp::Unary(UnaryOp::Not), 0) if from == DType::Bool => {
            sweep!(processor, 0, |a: u8| -> u8 { a ^ 1 })
        }
        _ => None,
    }
}

fn comparison(processor: Processor, op: BinaryOp, dtype: DType) -> Option<Run> {
    macro_rules! compare {
        ($element:ty) => {
            match op {
                BinaryOp::Equal => {
                    sweep!(processor, 0, |a: $element, b: $element| -> u8 {
                        u8::from(a == b)
                    })
                }
                BinaryOp::Less => sweep!(processor, 0, |a: $element, b: $element| -> u8 {
                    u8::from(a < b)
                }),
                _ => sweep!(processor, 0, |a: $element, b: $element| -> u8 {
                    u8::from(a <= b)
                }),
            }
        };
    }
    match dtype {
        DType::F32 => compare!(f32),
        DType::F64 => compare!(f64),
        DType::I32 => compare!(i32),
        DType::I64 => compare!(i64),
        DType::U8 | DType::Bool => compare!(u8),
        _ => None,
    }
}

fn integer(processor: Processor, op: BinaryOp, dtype: DType) -> Option<Run> {
    macro_rules! operations {
        ($element:ty, |$a:ident, $b:ident| $($op:ident => $body:expr),*) => {
            match op {
                $(BinaryOp::$op => sweep!(processor, 0, |$a: $element, $b: $element| -> $element { $body }),)*
                _ => None,
            }
        };
    }
    macro_rules! arithmetic {
        ($element:ty) => {
            operations!($element, |a, b|
                Add => a.wrapping_add(b), Sub => a.wrapping_sub(b), Mul => a.wrapping_mul(b),
                Div => if b == 0 { 0 } else { a.wrapping_div(b) }, Rem => a.checked_rem(b).unwrap_or(0),
                Min => a.min(b), Max => a.max(b))
        };
    }
    match dtype {
        DType::I32 => arithmetic!(i32),
        DType::I64 => arithmetic!(i64),
        DType::U8 | DType::Bool => {
            operations!(u8, |a, b| And => a & b, Or => a | b, Xor => a ^ b, Min => a.min(b), Max => a.max(b))
        }
        _ => None,
    }
}

fn cast(processor: Processor, from: DType, to: DType) -> Option<Run> {
    use DType::{BF16, Bool, F16, F32, F64, I8, I32, I64, U8};
    macro_rules! cast {
        ($from:ty as $to:ty) => {
            sweep!(processor, 0, |a: $from| -> $to { a as $to })
        };
    }
    // `as` saturates one lane at a time, while this form is vectorised. The unchecked value is finite and in range.
    macro_rules! saturate {
        ($to:ty, $highest:expr) => {
            sweep!(processor, 0, |a: f32| -> $to {
                let raised = if a > <$to>::MIN as f32 {
                    a
                } else {
                    <$to>::MIN as f32
                };
                let whole = (if raised < $highest { raised } else { $highest }).to_int_unchecked::<i32>();
                (if a.is_nan() {
                    0
                } else if a > $highest {
                    <$to>::MAX.into()
                } else {
                    whole
                }) as $to
            })
        };
    }
    match (from, to) {
        (F32, F64) => cast!(f32 as f64),
        (F64, F32) => cast!(f64 as f32),
        (F32, F16) => Some(narrow),
        (F16, F32) => Some(widen),
        (F32, BF16) => sweep!(processor, 0, |a: f32| -> bf16 { bf16::from_f32(a) }),
        (BF16, F32) => sweep!(processor, 0, |a: u16| -> u32 { u32::from(a) << 16 }),
        (F32, U8) => saturate!(u8, 255.0),
        (F32, I8) => saturate!(i8, 127.0),
        (F32, I32) => saturate!(i32, 2_147_483_520.0),
        (F32, I64) => cast!(f32 as i64),
        (F64, I64) => cast!(f64 as i64),
        (F32, Bool) => sweep!(processor, 0, |a: f32| -> u8 { u8::from(a != 0.0) }),
        (I32, Bool) => sweep!(processor, 0, |a: i32| -> u8 { u8::from(a != 0) }),
        (I64, Bool) => sweep!(processor, 0, |a: i64| -> u8 { u8::from(a != 0) }),
        (U8 | Bool, F32) => cast!(u8 as f32),
        (U8 | Bool, F64) => cast!(u8 as f64),
        (U8 | Bool, I32) => cast!(u8 as i32),
        (U8 | Bool, I64) => cast!(u8 as i64),
        (I8, F32) => cast!(i8 as f32),
        (I8, I32) => cast!(i8 as i32),
        (I32, U8 | I8) => cast!(i32 as u8),
        (I32, F32) => cast!(i32 as f32),
        (I32, F64) => cast!(i32 as f64),
        (I32, I64) => cast!(i32 as i64),
        (I64, I32) => cast!(i64 as i32),
        (I64, F32) => cast!(i64 as f32),
        (I64, F64) => cast!(i64 as f64),
        _ => None,
    }
}

unsafe fn widen(step: &Step, frame: &Frame) {
    // SAFETY: the caller's promise.
    unsafe {
        each_line(step, frame, |to: &mut [f32], from: &[f16]| {
            from.convert_to_f32_slice(to)
        })
    }
}

unsafe fn narrow(step: &Step, frame: &Frame) {
    // SAFETY: the caller's promise.
    unsafe {
        each_line(step, frame, |to: &mut [f16], from: &[f32]| {
            to.convert_from_f32_slice(from)
        })
    }
}

unsafe fn each_line<T, F>(step: &Step, frame: &Frame, convert: fn(&mut [T], &[F])) {
    let (lines, width) = frame.size(step);
    // SAFETY: the step's places hold its extent, and places of different types never overlap.
    unsafe {
        let (to, [from, ..]) = frame.grids(step);
        for line in 0..lines {
            let from = std::slice::from_raw_parts(from.at(line, 0), width);
            convert(std::slice::from_raw_parts_mut(to.at(line, 0), width), from);
        }
    }
}
