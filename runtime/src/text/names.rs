//! Names from files, made safe to show.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Spells out every control character but the line feed, in the form that JSON reads back.
pub fn inert(text: &str) -> Cow<'_, str> {
    escape(text, |character| character != '\n' && is_active(character))
}

/// A name on one line of at most `width` columns. Its middle goes first, since paths differ at their ends, but
/// the first number there stays, since it tells layers apart.
pub fn clipped(name: &str, width: usize) -> String {
    let name = escape(name, is_active);
    if name.width() <= width {
        return name.into_owned();
    }
    let head = take_columns(&mut name.chars(), width / 3);
    let tail_of = |columns: usize| {
        take_columns(&mut name.chars().rev(), columns)
            .chars()
            .rev()
            .collect::<String>()
    };
    let room = width - width / 3 - 1;
    let middle = &name[head.len()..name.len() - tail_of(room).len()];
    let mut numbers = middle.split(|character: char| !character.is_ascii_digit());
    match numbers
        .find(|number| !number.is_empty())
        .filter(|number| number.len() < room / 3)
    {
        Some(number) => format!("{head}…{number}…{}", tail_of(room - number.len() - 1)),
        None => format!("{head}…{}", tail_of(room)),
    }
}

/// A name within a sentence.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", clipped(name, 120))
}

/// The first `shown` items, and a count of the rest.
pub fn listed(items: impl IntoIterator<Item = String>, shown: usize) -> String {
    let mut items = items.into_iter();
    let first = items.by_ref().take(shown).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 if first.is_empty() => "none".into(),
        0 => first,
        rest => format!("{first} and {rest} more"),
    }
}

/// The known name that `name` is most likely a misspelling of.
pub fn closest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_COMPARED: usize = 256;
    let likeness =
        |other: &str| strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
    let known = known
        .into_iter()
        .filter(|other| other.len().max(name.len()) <= LONGEST_COMPARED);
    let (score, best) = known
        .map(|other| (likeness(other), other))
        .max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score >= 0.6).then_some(best)
}

fn take_columns(characters: &mut dyn Iterator<Item = char>, columns: usize) -> String {
    let mut used = 0;
    characters
        .take_while(|character| {
            used += character.width().unwrap_or(1);
            used <= columns
        })
        .collect()
}

/// Control characters, and those that reorder or break the line around them.
fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, must_escape: fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(must_escape) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if must_escape(character) {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_on_one_inert_line() {
        assert_eq!(
            clipped("a\x1b[31m\nb\u{9b}\u{202e}", 80),
            "a\\u001b[31m\\u000ab\\u009b\\u202e"
        );
        assert_eq!(
            clipped("/encoder/layer.3/output/MatMul", 18),
            "/encod…3…ut/MatMul"
        );
        assert_eq!(clipped("入力入力入力入力", 9), "入…入力");
    }
}
