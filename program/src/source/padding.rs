//! Stages that are lowered once for every size up to a capacity.
//!
//! A *padded* axis is as long as its symbol's *capacity*, and only its first positions, its *extent*, mean anything.
//! The symbols' values are further arguments, so one graph serves them all. The padding may hold anything, NaN included.

use smallvec::SmallVec;

use super::Program;
use super::body::VarId;

/// The size of a padded axis: a symbol plus a number. It is at least 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Extent {
    pub symbol: usize,
    pub offset: i64,
}

/// For each axis of a value, its extent if it is padded.
pub type Extents = SmallVec<[Option<Extent>; 4]>;

/// Which of a program's inputs come padded. One `I64` for each symbol follows the inputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Padding {
    /// For each input. It is empty for one that has no padded axis.
    pub inputs: Vec<Extents>,
    /// For each symbol.
    pub capacities: Vec<usize>,
}

/// What a padded stage gives, besides its results.
#[derive(Clone, Debug)]
pub struct PaddedResults {
    /// For each output of the graph. It is empty for one that has no padded axis.
    pub extents: Vec<Extents>,
    /// Whether the graph's last output is a `Bool` that says if the data was as lowering expected. If it was not, the
    /// results mean nothing.
    pub has_check: bool,
    /// For each symbol, the most by which an extent exceeds it.
    pub headroom: Vec<usize>,
}

/// An input to which the program appends, as a decoder does to its past keys and values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cache {
    pub input: usize,
    /// It may count from the end.
    pub axis: i64,
}

/// A variable that is the first part of a concatenation.
#[derive(Clone, Copy)]
pub(crate) struct Appended {
    pub var: VarId,
    pub axis: i64,
}

impl Cache {
    pub fn axis_of(self, rank: usize) -> Option<usize> {
        crate::lower::resolve_axis(self.axis, rank).ok()
    }
}

impl Extent {
    /// Its size when the symbols have these values.
    pub fn at(self, symbols: &[usize]) -> usize {
        symbols[self.symbol].saturating_add_signed(self.offset as isize)
    }
}

impl Program {
    pub fn caches(&self) -> Vec<Cache> {
        let body = &self.0.body;
        let mut caches = Vec::new();
        for (input, &var) in body.inputs.vars.iter().enumerate() {
            if let Some(appended) = body.appended.iter().find(|appended| appended.var == var) {
                caches.push(Cache {
                    input,
                    axis: appended.axis,
                });
            }
        }
        caches
    }
}
