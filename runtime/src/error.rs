//! The one error type of the crate.

use std::fmt;

use placewise_placement::Shortfall;
use placewise_program::{ProgramError, SharedError};

/// The result of everything here that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something could not be done. Its text names the place and the cause.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    message: String,
    is_refusal: bool,
    shortfalls: Vec<Shortfall>,
    source: Option<SharedError>,
}

/// The sorts of [`Error`], by what a caller can do about them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The program cannot be read, contradicts itself, or uses an operator that nothing can run.
    Program,
    /// An input or an output buffer is missing, unknown, of the wrong type or shape, or holds an index that is out
    /// of range.
    Input,
    /// An option is wrong: an unknown device, a pin that matches nothing, a saved plan for another program.
    Options,
    /// No placement keeps within the limits and pins.
    NoPlan,
    /// A device that was required is not there.
    DeviceMissing,
    /// A device or a kernel failed, and nothing else could or was allowed to take over.
    DeviceFailed,
    /// There is not enough memory, or a memory limit would be passed.
    OutOfMemory,
    /// The only copy of a tensor was on a device that is lost.
    ValueLost,
    /// The call was cancelled.
    Cancelled,
    /// The call's deadline passed.
    DeadlineExceeded,
    /// A verified call found a region whose result differs from the reference's.
    Mismatch,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let is_refusal = matches!(
            kind,
            ErrorKind::Program | ErrorKind::Input | ErrorKind::Options | ErrorKind::NoPlan
        );
        Self(Box::new(Details {
            kind,
            message: message.to_string(),
            is_refusal,
            source: None,
            shortfalls: Vec::new(),
        }))
    }

    /// Planning has found that the memory is too small, before any was taken.
    pub(crate) fn too_large(message: impl fmt::Display) -> Self {
        let mut error = Self::new(ErrorKind::OutOfMemory, message);
        error.0.is_refusal = true;
        error
    }

    pub(crate) fn input(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    pub(crate) fn options(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Options, message)
    }

    /// Keeps the embedder's own error, if that is the cause.
    pub(crate) fn caused_by(mut self, cause: &ProgramError) -> Self {
        if let ProgramError::Refused(source) = cause {
            self.0.source = Some(source.clone());
        }
        self
    }

    pub(crate) fn with_shortfalls(mut self, shortfalls: Vec<Shortfall>) -> Self {
        self.0.shortfalls = shortfalls;
        self
    }

    /// The memories that the planner found too small, if that is the cause.
    pub(crate) fn shortfalls(&self) -> &[Shortfall] {
        &self.0.shortfalls
    }

    /// What sort of error it is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether what the caller gave was refused, as opposed to a failure while running.
    pub fn is_refusal(&self) -> bool {
        self.0.is_refusal
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.0.source.as_ref()?.0)
    }
}

// An embedder's error is only read, and `Error` has always been safe to carry across a panic.
impl std::panic::UnwindSafe for Error {}
impl std::panic::RefUnwindSafe for Error {}
