//! Parsers for the options' values.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};

type Parsed<T> = Result<T, &'static str>;

pub fn seconds(text: &str) -> Parsed<Duration> {
    const YEAR: f64 = 365.0 * 86_400.0;
    match text.parse() {
        Ok(seconds @ 0.0..=YEAR) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("expected a number of seconds, such as 0.5"),
    }
}

pub fn positive<T: FromStr>(text: &str) -> Parsed<T> {
    whole(text).ok_or("expected a whole number, 1 or more")
}

pub fn dimension(text: &str) -> Parsed<(String, usize)> {
    let parsed = pair(text).and_then(|(name, size)| Some((name, whole(size)?)));
    parsed.ok_or("expected a name and a whole number, such as batch=8")
}

pub fn memory_limit(text: &str) -> Parsed<(String, u64)> {
    let parsed = pair(text).and_then(|(device, size)| Some((device, byte_size(size)?)));
    parsed.ok_or("expected a device and a size, such as cuda=512MB or cuda:1=1.5GiB")
}

pub fn pin(text: &str) -> Parsed<(String, String)> {
    let parsed = pair(text).map(|(pattern, device)| (pattern, device.to_owned()));
    parsed.ok_or("expected a pattern and a device, such as '*/attention/*=cuda'")
}

pub fn state(text: &str) -> Parsed<(String, String)> {
    let have_same_stars = |(input, output): &(String, &str)| {
        let stars = input.matches('*').count();
        stars <= 1 && stars == output.matches('*').count()
    };
    let parsed = pair(text)
        .filter(have_same_stars)
        .map(|(input, output)| (input, output.to_owned()));
    parsed.ok_or(
        "expected an input and an output, with one * in both or in neither, such as 'past.*=present.*'",
    )
}

/// Unlike clap's own parser, it takes an empty path.
pub fn path() -> impl TypedValueParser<Value = PathBuf> {
    OsStringValueParser::new().map(PathBuf::from)
}

/// Splits at the last `=`, since a name from a model may hold one.
fn pair(text: &str) -> Option<(String, &str)> {
    let (name, value) = text
        .rsplit_once('=')
        .filter(|(name, value)| !name.is_empty() && !value.is_empty())?;
    Some((name.to_owned(), value))
}

fn whole<T: FromStr>(text: &str) -> Option<T> {
    text.trim().replace('_', "").parse().ok()
}

/// `kB` and `k` count in thousands, and `KiB` in 1,024s.
pub fn byte_size(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let (prefix, base) = unit
        .strip_suffix('i')
        .map_or((unit, 1000f64), |prefix| (prefix, 1024.0));
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|known| *known == prefix)?;
    let bytes = whole::<f64>(number)? * base.powi(power as i32);
    (0.0..u64::MAX as f64)
        .contains(&bytes)
        .then_some(bytes.round() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_decimal_and_binary_units() {
        let sizes = ["4096", "1_000B", "2k", "512 MB", "1.5GiB", "1Ti"].map(byte_size);
        assert_eq!(sizes, [4096, 1000, 2000, 512_000_000, 3 << 29, 1 << 40].map(Some));
        assert_eq!(
            ["", "GB", "-1", "1,5GB", "2 furlongs", "nan", "99999999TB"].map(byte_size),
            [None; 7]
        );
    }
}
