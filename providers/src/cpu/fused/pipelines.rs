//! Finds the runs of a kernel's instructions that become one [`Pipeline`](super::routines::pipeline::Pipeline) each.

use placewise_program::graph::{BinaryOp, MapOp};
use placewise_program::region::{Code, Instruction, Level, Op, Register};
use smallvec::SmallVec;

use super::routines::pipeline::Action;

/// An instruction's part in a pipeline.
#[derive(Clone, Copy, Debug)]
pub(super) struct Link {
    pub action: Action,
    /// The argument that is the running value.
    pub position: usize,
    /// Whether that argument is the stage before, rather than the pipeline's source.
    pub continues: bool,
    pub is_last: bool,
}

/// A link for each instruction that is in a pipeline. It is empty if there are none.
#[derive(Default)]
pub(super) struct Pipelines(Vec<Option<Link>>);

impl Pipelines {
    /// `is_full` says whether a register varies along every axis of a tile, as a running value must.
    pub fn find(code: &Code, is_full: impl Fn(Register) -> bool) -> Self {
        if !code.instructions.iter().any(may_need_pipeline) {
            return Self::default();
        }
        let mut links: Vec<Option<Link>> = vec![None; code.instructions.len()];
        let mut uses = SmallVec::<[u16; 32]>::from_elem(0, code.instructions.len());
        for argument in code
            .instructions
            .iter()
            .flat_map(|instruction| &instruction.arguments)
        {
            uses[argument.index()] += 1;
        }
        for register in code
            .registers()
            .filter(|&register| code[register].level == Level::Element)
        {
            let instruction = &code[register];
            let mut best = None::<Link>;
            for (position, &argument) in instruction.arguments.iter().enumerate() {
                let Some(action) = Action::of(code, instruction, position).filter(|_| is_full(argument))
                else {
                    continue;
                };
                let continues = links[argument.index()].is_some() && uses[argument.index()] == 1;
                if best.is_none_or(|best| continues && !best.continues) {
                    best = Some(Link {
                        action,
                        position,
                        continues,
                        is_last: true,
                    });
                }
            }
            links[register.index()] = best;
            if let Some(link) = best.filter(|link| link.continues)
                && let Some(before) = &mut links[instruction.arguments[link.position].index()]
            {
                before.is_last = false;
            }
        }
        let mut pipelines = Self(links);
        for register in code.registers() {
            pipelines.drop_unless_worthwhile(code, register);
        }
        pipelines
    }

    /// Float arithmetic alone, or a single operation, is quicker as ordinary steps.
    fn drop_unless_worthwhile(&mut self, code: &Code, last: Register) {
        if !self.link(last).is_some_and(|link| link.is_last) {
            return;
        }
        let stages = self.stages(code, last);
        if stages.len() == 1 || stages.iter().all(|(_, link)| link.action.is_arithmetic()) {
            for (register, _) in stages {
                self.0[register.index()] = None;
            }
        }
    }

    pub fn link(&self, register: Register) -> Option<Link> {
        self.0.get(register.index()).copied().flatten()
    }

    /// The instructions of the pipeline that ends at `last`, in order.
    pub fn stages(&self, code: &Code, last: Register) -> SmallVec<[(Register, Link); 16]> {
        let (mut stages, mut next) = (SmallVec::<[_; 16]>::new(), Some(last));
        while let Some(register) = next
            && let Some(link) = self.link(register)
        {
            stages.push((register, link));
            next = link.continues.then(|| code[register].arguments[link.position]);
        }
        stages.reverse();
        stages
    }
}

/// A quick test that spares most kernels the search, since float arithmetic alone makes no pipeline.
fn may_need_pipeline(instruction: &Instruction) -> bool {
    matches!(
        instruction.op,
        Op::Map(MapOp::Cast | MapOp::Binary(BinaryOp::Min | BinaryOp::Max))
    )
}

/// Whether the kernel's work is likely to be pipelines and little else, so that it needs few temporaries.
pub(super) fn is_pipelined(code: &Code) -> bool {
    let mut is_worthwhile = false;
    for instruction in &code.instructions {
        match (instruction.op, Action::of(code, instruction, 0)) {
            (_, Some(action)) => is_worthwhile |= !action.is_arithmetic(),
            (Op::Map(_) | Op::Gather { .. } | Op::Reduce(_), None) => return false,
            _ => {}
        }
    }
    is_worthwhile
}
