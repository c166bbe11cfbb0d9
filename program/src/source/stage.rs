//! What lowering takes and gives.
//!
//! A stage's *arguments* are the program's inputs, or what the stage before it handed on.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{Dim, PaddedResults, Padding, Program, ValueInfo, VarId};
use crate::ProgramError;
use crate::graph::{Graph, Source};
use crate::lower::HostFunction;
use crate::onnx::Foreign;
use crate::tensor::{DType, Shape, Tensor, View};

/// How an argument lies in its buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct InputLayout {
    pub dtype: DType,
    pub view: View,
    /// In elements.
    pub buffer_len: usize,
    /// Whether an output may take over its buffer.
    pub is_donated: bool,
}

/// As much of a program as can be planned before anything more is computed.
#[derive(Clone, Debug)]
pub struct Stage {
    /// Its inputs are the arguments' buffers, all of them and in order.
    pub graph: Graph,
    pub guards: Guards,
    /// The program's outputs if it has finished, and otherwise the first arguments of the next stage.
    pub results: Vec<Place>,
    pub end: End,
    pub padded: Option<PaddedResults>,
}

/// What a stage takes for granted about the contents of its arguments.
#[derive(Clone, Debug, Default)]
pub struct Guards {
    /// The arguments whose buffers were read, each with what it held.
    pub contents: Vec<(usize, Tensor)>,
    /// Arguments of one integer, each with the numbers that it may be.
    pub ranges: Vec<(usize, RangeInclusive<i64>)>,
}

/// Where a value is once a stage's graph has run.
#[derive(Clone, Debug)]
pub enum Place {
    /// This position of [`Graph::outputs`].
    Output(usize),
    /// This argument, with its buffer and layout as they were.
    Argument(usize),
    Constant(Tensor),
}

#[derive(Clone, Debug)]
pub enum End {
    Finished,
    /// A shape or a branch depends on a value that this stage computes.
    Continue(Cursor),
    Loop(Box<Loop>),
    Host(Box<HostCall>),
    Foreign(Box<ForeignCall>),
}

/// A loop to run. The next stage's arguments are the results, the last carried values, then each scan output,
/// stacked along a new first axis.
#[derive(Clone, Debug)]
pub struct Loop {
    /// Takes the trip's number (`I64`), the condition (`Bool`), the carried values and the captured ones. Gives the
    /// condition, the carried values and the trip's scans.
    pub body: Program,
    /// The most trips to make, as one `I64`.
    pub trips: Option<Place>,
    /// Whether to make the first trip, as one `Bool`. Without it, the body's condition is ignored too.
    pub condition: Option<Place>,
    pub carried: Vec<Place>,
    pub captured: Vec<Place>,
    pub next: Cursor,
}

impl Loop {
    /// The scan outputs of a loop that made no trip, with the types and sizes that its body declares.
    pub fn empty_scans(&self) -> Result<Vec<Tensor>, ProgramError> {
        Self::empty_scans_of(&self.body, self.carried.len())
    }

    pub(super) fn empty_scans_of(body: &Program, carried: usize) -> Result<Vec<Tensor>, ProgramError> {
        let empty = |info: &ValueInfo| {
            let sizes = info
                .dims
                .iter()
                .flatten()
                .map(|dim| if let Dim::Fixed(size) = dim { *size } else { 0 });
            let shape: Shape = std::iter::once(0).chain(sizes).collect();
            Tensor::build(info.dtype.unwrap_or(DType::F32), &shape, |_| Ok(()))
        };
        body.outputs()[1 + carried..].iter().map(empty).collect()
    }
}

/// Work that the host must do between two stages. The next stage's arguments are the results, then its outputs.
#[derive(Clone)]
pub struct HostCall {
    pub operator: Source,
    pub(super) function: HostFunction,
    pub inputs: Vec<Place>,
    pub next: Cursor,
}

impl HostCall {
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>, LowerError> {
        (self.function)(inputs).map_err(|cause| LowerError {
            operator: self.operator.clone(),
            cause,
            inputs: String::new(),
        })
    }
}

impl fmt::Debug for HostCall {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("HostCall").field(&self.operator).finish()
    }
}

/// An operator that another runtime must run. The next stage's arguments are the results, then its outputs.
#[derive(Clone, Debug)]
pub struct ForeignCall {
    pub operator: Arc<Foreign>,
    /// One for each of [`Foreign::input_names`].
    pub inputs: Vec<Place>,
    pub next: Cursor,
}

/// Where a stage begins, and what is known there. The default is the program's start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cursor {
    pub(super) resumption: Option<Arc<Resumption>>,
    pub(super) padding: Option<Arc<Padding>>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Resumption {
    pub position: usize,
    /// If the step at `position` has been run by the caller, the first argument that is one of its results.
    pub first_returned: Option<usize>,
    pub live: Vec<(VarId, Buffer, View)>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum Buffer {
    Argument(usize),
    Constant { tensor: ByContents, varies: bool },
}

/// A tensor that equals another with the same elements.
#[derive(Debug)]
pub(super) struct ByContents(pub Tensor);

/// An operator that cannot take the shapes or values that it was given.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} `{}`: {cause}{inputs}", .operator.operator, .operator.name)]
pub struct LowerError {
    pub operator: Source,
    pub cause: ProgramError,
    /// The types and shapes of its inputs, as a closing remark.
    pub(super) inputs: String,
}

impl InputLayout {
    /// A whole, row-major buffer.
    pub fn dense(dtype: DType, shape: &[usize]) -> Self {
        let view = View::dense(shape);
        Self {
            dtype,
            buffer_len: view.len(),
            view,
            is_donated: false,
        }
    }
}

impl Cursor {
    /// The program's start, for inputs that are padded. Lowering from there fails unless one stage does it all.
    pub fn padded(padding: Padding) -> Self {
        Self {
            resumption: None,
            padding: Some(Arc::new(padding)),
        }
    }

    pub fn padding(&self) -> Option<&Padding> {
        self.padding.as_deref()
    }

    /// Whether the stage's arguments are the program's inputs.
    pub fn is_start(&self) -> bool {
        self.resumption.is_none()
    }

    /// How far through the program's steps it is.
    pub fn position(&self) -> usize {
        self.resumption
            .as_ref()
            .map_or(0, |resumption| resumption.position)
    }
}

impl PartialEq for ByContents {
    fn eq(&self, Self(other): &Self) -> bool {
        let this = &self.0;
        this.id() == other.id() || (this.dtype() == other.dtype() && this.bytes() == other.bytes())
    }
}

impl Eq for ByContents {}

impl Hash for ByContents {
    fn hash<H: Hasher>(&self, state: &mut H) {
        const MOST_HASHED_BYTES: usize = 64;
        let bytes = self.0.bytes();
        (bytes.len(), &bytes[..bytes.len().min(MOST_HASHED_BYTES)]).hash(state);
    }
}
