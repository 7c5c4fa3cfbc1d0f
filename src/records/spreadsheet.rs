//! Keeps a CSV cell text in a spreadsheet, with the apostrophe that spreadsheets use for that.

/// Returns `rows` as lines of CSV. Each cell is quoted, so that a spreadsheet which expects
/// semicolons does not split one.
pub fn to_csv(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut writer = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::Always)
        .from_writer(Vec::new());
    for row in rows {
        // Writing to a `Vec` cannot fail.
        let _ = writer.write_record(row.iter().map(|cell| escaped(cell)));
    }
    String::from_utf8(writer.into_inner().unwrap_or_default()).unwrap_or_default()
}

/// Returns `text` as a cell that no spreadsheet takes for a formula or a number.
fn escaped(text: &str) -> String {
    if needs_apostrophe(text) {
        format!("'{text}")
    } else {
        text.into()
    }
}

/// Returns the text of a cell that [`to_csv`] may have written.
pub fn unescaped(cell: &str) -> &str {
    match cell.strip_prefix('\'') {
        Some(text) if needs_apostrophe(text) => text,
        _ => cell,
    }
}

fn needs_apostrophe(text: &str) -> bool {
    // A text that looks escaped is escaped again, so that it is read back whole.
    let text = text.trim_start_matches('\'');

    let is_formula =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    let is_number = text.contains(|c: char| c.is_ascii_digit())
        && !text.contains(|c: char| c.is_alphabetic() && c != 'e' && c != 'E');
    is_formula || is_number
}

#[cfg(test)]
mod tests {
    use super::{escaped, unescaped};

    #[test]
    fn formulas_and_numbers_are_marked_and_nothing_else() {
        for text in ["=1+1", " @x", "-so", "\tx", "007", "1/2", "1E5"] {
            assert_eq!(escaped(text), format!("'{text}"));
        }
        for text in ["2 jars", "'tis cracked", "a = b", "返品", ""] {
            assert_eq!(escaped(text), text);
        }
    }

    #[test]
    fn any_text_is_read_back_whole() {
        let mut random = fastrand::Rng::with_seed(1);
        let characters = ['\'', '=', ' ', '1', 'a'];
        for length in (0..6).cycle().take(2000) {
            let text: String = (0..length)
                .filter_map(|_| random.choice(characters))
                .collect();
            assert_eq!(unescaped(&escaped(&text)), text);
        }
    }
}
