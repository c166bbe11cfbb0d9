//! Fused maps, gathers and reductions.

use placewise_program::region::{self, derived};

use crate::convert::{ToIr, ToView};
use crate::{Access, DType, MapOp, OperatorId, ReduceOp, Scalar};

/// Fused work over an iteration space.
///
/// The last `row_axes` axes of the space make up a row. An instruction has a value for each element, or one for
/// each row. A kernel has more than one [`Pass`] only if its rows have at most [`Kernel::LONGEST_REVISITED_ROW`]
/// elements; a longer row may be split between threads, and its partial results joined.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// Holds no size, stride or offset, so compiled code can be kept under it and serve every shape.
    pub code: Code,
    /// Never empty, and coalesced as far as the accesses and the rows allow. It may have no axes outside the row.
    pub shape: Vec<usize>,
    /// 0 if and only if nothing is reduced.
    pub row_axes: usize,
    /// What the instructions load and store. Each view has the kernel's shape; that of a row-level access has
    /// stride 0 along the row. No two stores overlap, and nothing that is stored is loaded.
    pub accesses: Vec<Access>,
    /// Scalars that change with the inputs' sizes.
    pub parameters: Vec<Scalar>,
    /// The axes that gathers index, each with the operator to blame for an index out of range.
    pub indexed: Vec<(IndexedAxis, OperatorId)>,
}

/// Instructions in single-assignment form: each defines the register that is its position.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Code {
    pub instructions: Vec<Instruction>,
}

/// The position of an instruction, and so its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Register(pub u16);

/// One step of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    pub op: Op,
    /// Registers defined earlier, at this level or a coarser one (but see [`Op::Reduce`]).
    pub arguments: Vec<Register>,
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

/// What an instruction does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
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

/// An axis of a buffer that is addressed by an index. `-extent..0` counts from the end, and an index outside
/// `-extent..extent` is an error that fails the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IndexedAxis {
    pub extent: usize,
    pub stride: isize,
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
    /// The longest row of a kernel with several passes.
    pub const LONGEST_REVISITED_ROW: usize = region::Kernel::LONGEST_REVISITED_ROW;

    /// The kernel that copies one access to another of the same shape and type.
    pub fn copy(from: &Access, to: &Access) -> Self {
        derived::copy_kernel(&from.to_ir(), &to.to_ir()).to_view()
    }

    /// The epilogue that only stores the accumulator.
    pub fn store_accumulator(to: &Access) -> Self {
        derived::store_accumulator(&to.to_ir()).to_view()
    }

    /// The number of points in the iteration space.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The elements in one row, which is 1 if the kernel has no rows.
    pub fn row_len(&self) -> usize {
        self.shape[self.shape.len() - self.row_axes..].iter().product()
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.elements() / self.row_len()
    }

    /// The bytes that one run reads and writes, each counted once.
    pub fn traffic_bytes(&self) -> usize {
        self.to_ir().traffic_bytes()
    }

    /// Whether more of the elements that it moves lie next to those of the next row than to their own row's.
    pub fn is_columnwise(&self) -> bool {
        derived::is_columnwise(&self.to_ir())
    }
}

impl std::ops::Index<Register> for Code {
    type Output = Instruction;

    fn index(&self, register: Register) -> &Instruction {
        &self.instructions[usize::from(register.0)]
    }
}

impl Code {
    /// Every register, in order.
    pub fn registers(&self) -> impl DoubleEndedIterator<Item = Register> + Clone + use<> {
        (0..self.instructions.len() as u16).map(Register)
    }

    /// Orders the instructions into as few passes as their reductions allow. Uniform ones are left out.
    pub fn schedule(&self) -> Schedule {
        ToIr::<region::Code>::to_ir(self).schedule().to_view()
    }
}
