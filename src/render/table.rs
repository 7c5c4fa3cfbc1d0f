//! Aligned columns.

use unicode_width::UnicodeWidthStr;

use super::{BOLD, paint};
use crate::text;

/// Lines of cells under a header. The last column is not padded.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let clean = |cell: String| text::printable(&cell).replace(['\n', '\t'], " ");
    let rows: Vec<[String; N]> = [header.map(String::from)]
        .into_iter()
        .chain(rows)
        .map(|row| row.map(clean))
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].width())
            .max()
            .unwrap_or(0)
    });
    let lines = rows.iter().enumerate().map(|(index, row)| {
        let padded = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell}{}  ", " ".repeat(width - cell.width())));
        let line = padded.collect::<String>().trim_end().to_owned();
        if index == 0 { paint(BOLD, line) } else { line }
    });
    lines.collect::<Vec<_>>().join("\n")
}
