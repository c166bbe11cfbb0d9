//! Times and sizes to three significant digits. `placewise` shares them; they are not part of the API.

#![allow(missing_docs)]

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

/// The least number from `amount` on that three significant digits show exactly, so that a size which is said to be
/// enough is enough as it is printed.
pub fn rounded_up(amount: u64) -> u64 {
    let last_digit = 10u64.pow(amount.max(1).ilog10().saturating_sub(2));
    amount.div_ceil(last_digit).saturating_mul(last_digit)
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
        assert_eq!(
            [0, 999, 1_001, 61_300_001].map(rounded_up),
            [0, 999, 1_010, 61_400_000]
        );
    }
}
