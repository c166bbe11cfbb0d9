//! Aligned columns.

use std::fmt;

use unicode_width::UnicodeWidthStr;

/// Rows under a line of headings. A column whose cells are all empty is left out.
pub struct Table {
    right_aligned: Vec<bool>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A heading that starts with `>` marks a column of figures, which is aligned to the right.
    pub fn new(headings: &[&str]) -> Self {
        Self {
            right_aligned: headings.iter().map(|heading| heading.starts_with('>')).collect(),
            rows: vec![
                headings
                    .iter()
                    .map(|heading| heading.trim_start_matches('>').to_owned())
                    .collect(),
            ],
        }
    }

    pub fn add(&mut self, cells: impl Into<Vec<String>>) {
        let mut cells = cells.into();
        cells.resize(self.right_aligned.len(), String::new());
        self.rows.push(cells);
    }

    fn width(&self, column: usize) -> Option<usize> {
        let widest = self.rows[1..]
            .iter()
            .map(|row| row[column].width())
            .max()
            .filter(|&width| width > 0)?;
        Some(widest.max(self.rows[0][column].width()))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: Vec<_> = (0..self.right_aligned.len())
            .map(|column| self.width(column))
            .collect();
        for row in &self.rows {
            let mut line = String::new();
            for ((cell, width), &right) in row.iter().zip(&widths).zip(&self.right_aligned) {
                let Some(width) = width else { continue };
                let padding = " ".repeat(width - cell.width());
                line.extend(if right {
                    [&padding, cell, "  "]
                } else {
                    [cell, &padding, "  "]
                });
            }
            if !line.trim_end().is_empty() {
                writeln!(formatter, "{}", line.trim_end())?;
            }
        }
        Ok(())
    }
}
