//! What an operator is lowered with: its inputs, the graph being built, and arithmetic that reads like formulas.

mod affine;
mod context;
mod math;
mod memo;
mod movement;
mod padded;
mod padding;
mod quantized;
mod staged;
mod statistics;
mod windows;

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

pub(crate) use affine::Affine;
pub(crate) use context::{Context, Ints};
pub(crate) use memo::Memo;
pub(crate) use movement::{
    resolve_axes, resolve_axis, resolve_axis_set, saturating_size, slice_range, to_size, to_sizes,
};

pub(crate) use padded::require_exact;
pub(crate) use quantized::{Blocks, Quantized};
pub(crate) use staged::{Begun, HostFunction, Staged};
pub(crate) use windows::{padded_sizes, windows_of};

use crate::ProgramError;
use crate::graph::Operand;
use crate::source::VarId;

/// Why an operator was not lowered.
#[derive(Debug)]
pub(crate) enum Stop {
    Fault(Box<ProgramError>),
    /// The stage must end here, so that the next one can read this input's contents.
    Needs(VarId),
    /// The caller could not give an argument's contents, and knows why.
    Unread,
    /// The operator cannot work on padded axes, or on sizes that are passed at launch.
    Unpadded,
}

pub(crate) type Lowered<T = Operand> = Result<T, Stop>;
pub(crate) type Outputs = SmallVec<[Operand; 1]>;
/// An operator with its attributes resolved. It is called for each new set of shapes.
pub(crate) type Lowering = Arc<dyn Fn(&Context<'_>) -> Lowered<Outputs> + Send + Sync>;

impl From<ProgramError> for Stop {
    fn from(cause: ProgramError) -> Self {
        Self::Fault(Box::new(cause))
    }
}

/// Returns a fault with this message.
macro_rules! invalid {
    ($($message:tt)*) => { return Err($crate::ProgramError::invalid(format!($($message)*)).into()) };
}
pub(crate) use invalid;

/// The lowering of an operator with one output.
pub(crate) fn single(lower: impl Fn(&Context<'_>) -> Lowered + Send + Sync + 'static) -> Lowering {
    Arc::new(move |cx| Ok(smallvec![lower(cx)?]))
}

/// The same lowering, for an operator that broadcasts its inputs and works on each element alone.
pub(crate) fn elementwise(lower: Lowering) -> Lowering {
    Arc::new(move |cx| {
        cx.give_extents(|| cx.broadcast_extents(0..cx.input_count()))?;
        lower(cx)
    })
}

/// The lowering of an operator with any number of outputs.
pub(crate) fn several(lower: impl Fn(&Context<'_>) -> Lowered<Outputs> + Send + Sync + 'static) -> Lowering {
    Arc::new(lower)
}
