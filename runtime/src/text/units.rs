//! Figures to three significant digits.

use std::fmt::Debug;

use placewise_program::tensor::DType;

pub fn time(nanoseconds: u64) -> String {
    scaled(nanoseconds, &["ns", "µs", "ms", "s"])
}

pub fn bytes(count: u64) -> String {
    scaled(count, &["B", "kB", "MB", "GB", "TB", "PB", "EB"])
}

fn scaled(amount: u64, units: &[&str]) -> String {
    let (mut value, mut unit) = (amount as f64, 0);
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let decimals = if unit == 0 { 0 } else { decimals(value) };
    format!("{value:.decimals$} {}", units[unit])
}

fn decimals(value: f64) -> usize {
    match value {
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    }
}

/// How many times `base` goes into `amount`.
pub fn ratio(amount: u64, base: u64) -> String {
    let value = amount.max(1) as f64 / base.max(1) as f64;
    format!("{value:.*}x", decimals(value))
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_never_shows_a_fourth_digit() {
        let shown = [0, 999, 1_000, 9_996, 99_949, 999_499, 999_500, 61_000_000_000].map(time);
        assert_eq!(
            shown,
            [
                "0 ns", "999 ns", "1.00 µs", "10.0 µs", "99.9 µs", "999 µs", "1.00 ms", "61.0 s"
            ]
        );
        assert_eq!(bytes(u64::MAX), "18.4 EB");
    }
}
