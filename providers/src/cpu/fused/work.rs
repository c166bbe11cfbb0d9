//! Counting a kernel's work. The unit is one simple operation on one `f32`.

use placewise_program::graph::{BinaryOp, MapOp, UnaryOp};
use placewise_program::region::{Code, Instruction, Kernel, Level, Op};
use placewise_program::tensor::DType;
use smallvec::SmallVec;

use super::layout::{Layout, Rows, is_strided};
use super::routines::is_plain;
use super::step::Varies;
use crate::cpu::simd::Processor;

/// One element handled by scalar code.
const SCALAR: u32 = 10;
/// One element handled by the reference evaluator.
const REFERENCE: u32 = 300;
/// Calling one step.
const STEP: f64 = 150.0;
/// Starting one more line of a step.
const LINE: f64 = 25.0;
/// Finding the next tile.
pub(super) const TILE: f64 = 400.0;

/// The power of an `F32` square or cube, which is worked out by multiplying.
pub(super) fn small_power(code: &Code, instruction: &Instruction) -> Option<usize> {
    let (Op::Map(MapOp::Binary(BinaryOp::Pow)), [_, exponent]) = (instruction.op, &instruction.arguments[..])
    else {
        return None;
    };
    let Op::Literal(exponent) = code[*exponent].op else {
        return None;
    };
    let highest = if instruction.dtype == DType::F32 { 3 } else { 2 };
    (2..=highest).find(|&power| exponent.to_f64() == power as f64)
}

/// The work of one element of an instruction.
pub(super) fn weight(processor: Processor, code: &Code, instruction: &Instruction) -> u32 {
    let from = instruction
        .arguments
        .last()
        .map_or(instruction.dtype, |&argument| code[argument].dtype);
    let width = (from.size().max(instruction.dtype.size()) as u32 / 4).max(1);
    let op = match instruction.op {
        Op::Map(op) => op,
        Op::Reduce(_) => return if from.is_float() { width } else { SCALAR },
        _ => return 0,
    };
    let single = match op {
        MapOp::Cast if from == instruction.dtype => 1,
        _ if small_power(code, instruction).is_some() => 1,
        _ if !is_plain(processor, op, from, instruction.dtype) => return REFERENCE,
        MapOp::Binary(BinaryOp::Div | BinaryOp::Rem) if from.is_integer() => return 8 * SCALAR,
        MapOp::Binary(BinaryOp::Div) => 3,
        MapOp::Binary(BinaryOp::Rem) => 5,
        MapOp::Binary(BinaryOp::Pow) => 24,
        MapOp::Unary(op) => unary_weight(op),
        _ => 1,
    };
    // Functions need about twice the terms in double precision.
    width
        * if from == DType::F64 && single > 5 {
            single * 8 / 5
        } else {
            single
        }
}

fn unary_weight(op: UnaryOp) -> u32 {
    use UnaryOp::*;
    match op {
        Neg | Abs | Not | Floor | Ceil | Round => 1,
        Sign => 2,
        Sqrt => 5,
        Exp => 6,
        Sin | Cos => 7,
        Log | Erf | Tanh => 8,
        Sigmoid | Expm1 | Cosh => 11,
        Atan | Asin | Acos | Tan | Sinh => 16,
        Log1p => 20,
        Asinh | Acosh | Atanh => 32,
    }
}

/// The work of a whole kernel in a layout.
pub(super) fn operations(kernel: &Kernel, layout: &Layout, processor: Processor) -> f64 {
    let (code, whole) = (&*kernel.code, layout.whole_tile());
    let (lines, columns) = (layout.lines.len() as f64, layout.columns.len() as f64);
    let (line_tiles, column_tiles) = (layout.lines.tiles() as f64, layout.columns.tiles() as f64);
    let tiles_in_row = layout.between_and_along_rows().1.tiles() as f64;
    let mut variations = SmallVec::<[Varies; 64]>::new();
    let mut total = line_tiles * column_tiles * TILE;
    for instruction in &code.instructions {
        let mut varies = instruction
            .arguments
            .iter()
            .fold(Varies::default(), |all, argument| {
                all.or(variations[argument.index()])
            });
        let (mut each, mut level) = (weight(processor, code, instruction), instruction.level);
        let mut is_flat = instruction
            .arguments
            .iter()
            .all(|argument| [varies, Varies::default()].contains(&variations[argument.index()]));
        if let Op::Load(access) | Op::Store(access) | Op::Gather { access, .. } = instruction.op {
            let access = &kernel.accesses[usize::from(access)];
            let (line, column) = layout.tile_strides(access.slot, &access.view);
            each = match instruction.op {
                Op::Gather { .. } if varies.by_column || column != 1 => 3 * SCALAR,
                _ if is_strided(column) => {
                    if line == 1 {
                        SCALAR / 2
                    } else {
                        SCALAR
                    }
                }
                Op::Gather { .. } => 2,
                Op::Store(_) => u32::from(matches!(
                    code[instruction.arguments[0]].op,
                    Op::Load(_) | Op::Literal(_)
                )),
                _ => 0,
            };
            (varies, is_flat) = (
                varies.or(Varies {
                    by_line: line != 0,
                    by_column: column != 0,
                }),
                false,
            );
        }
        variations.push(varies);
        if let Op::Reduce(_) = instruction.op {
            let is_down = layout.rows == Rows::Down;
            variations.pop();
            variations.push(Varies {
                by_line: whole.by_line && !is_down,
                by_column: whole.by_column && is_down,
            });
            (varies, level, is_flat) = (whole, Level::Element, is_down);
        }
        if each > 0 {
            let height = if varies.by_line { lines } else { line_tiles };
            let elements = height * if varies.by_column { columns } else { column_tiles };
            let restarts = if is_flat || !varies.by_column {
                0.0
            } else {
                height * column_tiles * LINE
            };
            let work = f64::from(each) * elements + restarts + line_tiles * column_tiles * STEP;
            total += if level == Level::Row {
                work / tiles_in_row
            } else {
                work
            };
        }
    }
    total
}
