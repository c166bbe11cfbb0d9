//! Random programs that are valid by construction, beside the suite's random graphs.

mod programs;

pub use placewise_suite::random::*;
pub use programs::{ProgramRecipe, WIDTH, programs};
