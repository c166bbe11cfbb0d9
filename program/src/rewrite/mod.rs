//! Rewrites of a lowered graph. Each gives a graph with the same inputs and outputs, or `None` if it has nothing to do.

mod attention;
mod expand;
mod layout;
mod length;
mod mask;
mod matcher;
mod merge;
mod rewriter;
mod simplify;

pub use expand::expand;
pub use layout::channels_last;
pub use merge::{has_shared_matmul_input, merge_matmuls};
pub use simplify::simplify;
