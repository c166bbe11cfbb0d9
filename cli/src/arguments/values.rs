//! Parsers for the options' values.

use std::time::Duration;

pub fn seconds(text: &str) -> Result<Duration, String> {
    const YEAR: f64 = 365.0 * 86_400.0;
    match text.parse() {
        Ok(seconds @ 0.0..=YEAR) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("expected a number of seconds, such as 0.5".into()),
    }
}
