//! Lets a template that holds a row in shared memory keep one value there between passes, in the accumulator's place.
//! A softmax then scales and masks each score once, and takes each exponential once.

use placewise_program::region::{Code, Level, Op, Pass, Register};
use placewise_program::tensor::DType;

/// One pass's element-level work.
#[derive(Clone, Debug)]
pub struct Sweep {
    pub registers: Vec<Register>,
    /// A value that is read back, in place of being worked out.
    pub restored: Option<Register>,
    /// The value that is left for later passes.
    pub kept: Option<Register>,
}

/// `held` is the access that the template holds, if it does.
pub fn sweeps(code: &Code, passes: &[Pass], held: Option<u16>) -> Vec<Sweep> {
    let is_accumulator = |register: &Register| held.is_some_and(|held| code[*register].op == Op::Load(held));
    let mut restored = None;
    let sweep = |(position, pass): (usize, &Pass)| {
        let (registers, later) = (needed(code, &pass.sweep, restored), &passes[position + 1..]);
        let replaces_the_held_value = |&candidate: &Register| {
            let needs = || {
                later
                    .iter()
                    .flat_map(|pass| needed(code, &pass.sweep, Some(candidate)))
            };
            matches!(code[candidate].op, Op::Map(_))
                && code[candidate].dtype == DType::F32
                && needs().any(|register| register == candidate)
                && !needs().any(|register| is_accumulator(&register) || Some(register) == restored)
        };
        let kept = held.and_then(|_| registers.iter().copied().rfind(replaces_the_held_value));
        let sweep = Sweep {
            registers,
            restored,
            kept,
        };
        restored = kept.or(restored);
        sweep
    };
    passes.iter().enumerate().map(sweep).collect()
}

/// What is left of a sweep when one value is given.
fn needed(code: &Code, sweep: &[Register], given: Option<Register>) -> Vec<Register> {
    let mut is_needed = vec![false; code.instructions.len()];
    for &register in sweep.iter().rev() {
        is_needed[register.index()] |= matches!(code[register].op, Op::Store(_) | Op::Reduce(_));
        if is_needed[register.index()] && Some(register) != given {
            let arguments = code[register]
                .arguments
                .iter()
                .filter(|&&argument| code[argument].level == Level::Element);
            arguments.for_each(|argument| is_needed[argument.index()] = true);
        }
    }
    sweep
        .iter()
        .copied()
        .filter(|register| is_needed[register.index()])
        .collect()
}
