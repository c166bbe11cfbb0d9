//! The optimization level, which devices and planning both follow.

/// How much work goes into making regions fast.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Optimization {
    /// Every primitive is a region of its own, and the host runs the plain reference. It serves to find faults.
    None,
    /// Tuned code for each primitive, with no fusion and no captured graphs.
    Basic,
    /// Everything.
    #[default]
    Full,
}
