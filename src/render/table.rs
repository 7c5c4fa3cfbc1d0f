//! Lays out text in aligned columns.

use unicode_width::UnicodeWidthStr;

use super::{BOLD, paint};
use crate::text;

/// Returns `rows` as aligned columns under a bold header. The last column is not padded.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let single_line = |cell: String| text::printable(&cell).replace(['\n', '\t'], " ");
    let rows: Vec<[String; N]> = std::iter::once(header.map(String::from))
        .chain(rows)
        .map(|row| row.map(single_line))
        .collect();

    let column_width = |column: usize| rows.iter().map(|row| row[column].width()).max();
    let widths: [usize; N] = std::array::from_fn(|column| column_width(column).unwrap_or(0));

    let mut lines: Vec<_> = rows.iter().map(|row| padded_row(row, &widths)).collect();
    lines[0] = paint(BOLD, &lines[0]);
    lines.join("\n")
}

/// Joins a row's cells, padding each to the display width of its column.
fn padded_row(cells: &[String], widths: &[usize]) -> String {
    let mut line = String::new();
    for (cell, width) in cells.iter().zip(widths) {
        let padding = " ".repeat(width - cell.width());
        line += &format!("{cell}{padding}  ");
    }
    line.trim_end().to_owned()
}
