//! Shares, counts and types.

use std::fmt::Debug;

use placewise_program::tensor::DType;

pub fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        ..0.5 if part > 0 => "<1%".into(),
        share => format!("{share:.0}%"),
    }
}

/// `1 step`, `2 steps`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `f32[2, 3]`.
pub fn array_type(dtype: DType, shape: &[impl Debug]) -> String {
    format!("{dtype}{shape:?}")
}
