//! How much machine code a fused kernel comes to.

use placewise_program::graph::{BinaryOp, MapOp, UnaryOp};
use placewise_program::region::{Code, Instruction, Level, Op};
use placewise_program::tensor::DType;

/// Past this many instructions, math functions are called, since inlining them takes seconds to compile.
const MOST_INLINED: f64 = 1500.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Weight {
    /// Issue slots for one element.
    pub instructions: f64,
    /// Operations of the fused kernel.
    operations: f64,
    pub reductions: usize,
    /// Whether it computes in `f64`, whose rate differs thirty-fold between GPUs.
    pub has_doubles: bool,
}

impl Weight {
    pub fn of(code: &Code) -> Self {
        let mut weight = Self {
            operations: code.instructions.len() as f64,
            ..Self::default()
        };
        for instruction in &code.instructions {
            let reduces = matches!(instruction.op, Op::Reduce(_));
            weight.reductions += usize::from(reduces);
            if instruction.level == Level::Element || reduces {
                let is_double = instruction.dtype == DType::F64 && matches!(instruction.op, Op::Map(_));
                weight.has_doubles |= is_double;
                weight.instructions += slots(instruction) * if is_double { 2.5 } else { 1.0 };
            }
        }
        weight
    }

    pub fn inlines_math(self) -> bool {
        self.instructions <= MOST_INLINED
    }

    /// The instructions that the compiler has to work through.
    pub fn compiled(self) -> f64 {
        if self.inlines_math() {
            self.instructions
        } else {
            4.0 * self.operations
        }
    }
}

fn slots(instruction: &Instruction) -> f64 {
    use UnaryOp::*;
    let is_float = instruction.dtype.is_float();
    match instruction.op {
        Op::Gather { .. } => 10.0,
        Op::Map(MapOp::Cast | MapOp::Unary(Floor | Ceil | Round | Sign)) => 3.0,
        Op::Map(MapOp::Unary(Neg | Abs | Not)) => 1.0,
        Op::Map(MapOp::Unary(Sqrt | Exp)) => 10.0,
        Op::Map(MapOp::Unary(Asinh | Acosh | Atanh | Tan)) => 45.0,
        Op::Map(MapOp::Unary(_)) => 25.0,
        Op::Map(MapOp::Binary(BinaryOp::Div | BinaryOp::Rem)) if is_float => 10.0,
        Op::Map(MapOp::Binary(BinaryOp::Div | BinaryOp::Rem)) => 30.0,
        Op::Map(MapOp::Binary(BinaryOp::Pow)) => 75.0,
        Op::Map(MapOp::Binary(BinaryOp::Min | BinaryOp::Max)) | Op::Reduce(_) => 2.0,
        _ => 1.0,
    }
}
