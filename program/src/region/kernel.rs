//! The one description of fused work, from which the CPU, CUDA and WGSL code are all made.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Access;
use crate::graph::{IndexedAxis, MapOp, ReduceOp, SourceId};
use crate::tensor::{DType, Scalar, Shape};

/// Fused work over an iteration space.
///
/// The last `row_axes` axes of the space make up a row. An instruction has a value for each element, or one for
/// each row. A kernel has more than one [`Pass`] only if its rows have at most [`Kernel::LONGEST_REVISITED_ROW`]
/// elements; a longer row may be split between threads, and its partial results joined.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// Holds no size, stride or offset, so compiled code can be kept under it and serve every shape.
    pub code: Arc<Code>,
    /// Never empty, and coalesced as far as the accesses and the rows allow. It may have no axes outside the row.
    pub shape: Shape,
    /// 0 if and only if nothing is reduced.
    pub row_axes: usize,
    /// What the instructions load and store. Each view has the kernel's shape; that of a row-level access has
    /// stride 0 along the row. No two stores overlap, and nothing that is stored is loaded.
    pub accesses: Vec<Access>,
    /// Scalars that change with the inputs' sizes.
    pub parameters: SmallVec<[Scalar; 2]>,
    /// The axes that gathers index, each with the operator to blame for an index out of range.
    pub indexed: SmallVec<[(IndexedAxis, SourceId); 1]>,
}

/// Instructions in single-assignment form: each defines the register that is its position.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Code {
    pub instructions: Vec<Instruction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Register(pub u16);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    pub op: Op,
    /// Registers defined earlier, at this level or a coarser one (but see [`Op::Reduce`]).
    pub arguments: SmallVec<[Register; 3]>,
    /// The type of the result, or of what is stored.
    pub dtype: DType,
    pub level: Level,
}

/// How often an instruction's value changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    /// Never: literals and parameters, and nothing else.
    Uniform,
    /// With each row. Only in a kernel that has rows.
    Row,
    Element,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Literal(Scalar),
    /// This position of [`Kernel::parameters`].
    Parameter(u16),
    /// Reads this position of [`Kernel::accesses`].
    Load(u16),
    /// Reads an access, moved by one index argument for each of [`Kernel::indexed`] from `first_axis` on.
    Gather {
        access: u16,
        first_axis: u16,
    },
    Map(MapOp),
    /// Folds its argument over the row. It is at row level; its argument is at element level.
    Reduce(ReduceOp),
    /// Writes its argument, which may be at a coarser level, to an access.
    Store(u16),
}

/// One sweep along a row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pass {
    /// Row-level instructions to run first, in order.
    pub before: Vec<Register>,
    /// Element-level instructions and reductions, in order, complete in themselves: a value that an earlier pass
    /// had is listed again, and may be kept instead of worked out again. No store or reduction is listed twice.
    pub sweep: Vec<Register>,
}

/// The order in which a kernel's row-level and element-level instructions run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// At least one.
    pub passes: Vec<Pass>,
    /// Row-level instructions to run last, in order.
    pub after: Vec<Register>,
}

impl Kernel {
    /// The most primitives that are fused into one kernel.
    pub const MOST_PRIMITIVES: usize = 1024;
    /// Fusion stops before a kernel has more accesses than this.
    pub const MOST_ACCESSES: usize = 32;
    pub const LONGEST_REVISITED_ROW: usize = 16_384;

    /// The number of points in the iteration space.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// 1 if the kernel has no rows.
    pub fn row_len(&self) -> usize {
        self.shape[self.shape.len() - self.row_axes..].iter().product()
    }

    pub fn rows(&self) -> usize {
        self.elements() / self.row_len()
    }

    /// The bytes that one run reads and writes, each counted once.
    pub fn traffic_bytes(&self) -> usize {
        let moved = |instruction: &Instruction| match instruction.op {
            Op::Load(access) | Op::Store(access) => self.accesses[usize::from(access)].view.distinct_len(),
            Op::Gather { .. } if instruction.level == Level::Row => self.rows(),
            Op::Gather { .. } => self.elements(),
            _ => 0,
        };
        self.code
            .instructions
            .iter()
            .map(|instruction| moved(instruction) * instruction.dtype.size())
            .sum()
    }
}

impl Register {
    pub fn index(self) -> usize {
        usize::from(self.0)
    }
}

impl std::ops::Index<Register> for Code {
    type Output = Instruction;

    fn index(&self, register: Register) -> &Instruction {
        &self.instructions[register.index()]
    }
}

impl Code {
    pub fn registers(&self) -> impl DoubleEndedIterator<Item = Register> + Clone + use<> {
        (0..self.instructions.len() as u16).map(Register)
    }

    /// Orders the instructions into as few passes as their reductions allow. Uniform ones are left out.
    pub fn schedule(&self) -> Schedule {
        let is_reduce = |register: Register| matches!(self[register].op, Op::Reduce(_));
        // The number of passes that must end before each value can be known.
        let mut depths: Vec<usize> = Vec::with_capacity(self.instructions.len());
        for register in self.registers() {
            let deepest = self[register]
                .arguments
                .iter()
                .map(|argument| depths[argument.index()])
                .max();
            depths.push(deepest.unwrap_or(0) + usize::from(is_reduce(register)));
        }
        let ending_pass = |register: Register| match self[register].op {
            Op::Reduce(_) => Some(depths[register.index()] - 1),
            Op::Store(_) if self[register].level == Level::Element => Some(depths[register.index()]),
            _ => None,
        };
        let row_level_at = |depth: usize| {
            let ready = |&register: &Register| depths[register.index()] == depth && !is_reduce(register);
            self.registers()
                .filter(|&register| self[register].level == Level::Row)
                .filter(ready)
                .collect()
        };
        let count = self
            .registers()
            .filter_map(ending_pass)
            .max()
            .map_or(1, |last| last + 1);
        let passes = (0..count).map(|pass| Pass {
            before: row_level_at(pass),
            sweep: self.with_element_inputs(|register| ending_pass(register) == Some(pass)),
        });
        Schedule {
            passes: passes.collect(),
            after: row_level_at(count),
        }
    }

    fn with_element_inputs(&self, is_root: impl Fn(Register) -> bool) -> Vec<Register> {
        let mut needed: Vec<bool> = self.registers().map(is_root).collect();
        for register in self.registers().rev() {
            if needed[register.index()] {
                for &argument in &self[register].arguments {
                    needed[argument.index()] |= self[argument].level == Level::Element;
                }
            }
        }
        self.registers()
            .filter(|register| needed[register.index()])
            .collect()
    }
}
