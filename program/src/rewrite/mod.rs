//! Rewrites of a lowered graph. Each gives a graph with the same inputs and outputs, or `None` if it has nothing to do.

mod expand;
mod layout;
mod rewriter;

pub use expand::expand;
pub use layout::channels_last;
