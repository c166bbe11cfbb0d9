//! Sentences broken into lines.

use unicode_width::UnicodeWidthStr;

const LINE_WIDTH: usize = 100;

/// `text` after `lead`, with its later lines indented to match. A figure stays on a line with its unit.
pub fn wrapped(lead: &str, text: &str) -> String {
    let words: Vec<&str> = text.split(' ').collect();
    let is_figure = |word: &str| word.trim_start_matches('(').parse::<f64>().is_ok();
    let (mut lines, mut used) = (lead.to_owned(), lead.width());
    for (position, phrase) in words
        .chunk_by(|word, _| is_figure(word))
        .map(|words| words.join(" "))
        .enumerate()
    {
        if position > 0 && used + 1 + phrase.width() > LINE_WIDTH {
            used = lead.width();
            lines += &format!("\n{:used$}", "");
        } else if position > 0 {
            used += 1;
            lines.push(' ');
        }
        used += phrase.width();
        lines += &phrase;
    }
    lines + "\n"
}
