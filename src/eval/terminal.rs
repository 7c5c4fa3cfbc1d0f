//! Prints a measurement for a person.

use super::summary::{Comparison, Miss, Summary, VariantSummary};
use super::wording;
use crate::render::{self, BOLD, DIM, WARN, output, paint};
use crate::text;

/// How many lines of a table are printed.
const MAX_LINES: usize = 10;
/// The length to which a message is cut.
const MESSAGE_WIDTH: usize = 70;

/// Prints each variant, and then each comparison.
pub fn print(summary: &Summary) {
    for variant in &summary.variants {
        print_variant(variant);

        // The rows that differ say more than each variant's own misses.
        if summary.comparisons.is_empty() {
            print_misses("Misses", &variant.misses);
        }
    }
    for comparison in &summary.comparisons {
        print_comparison(comparison);
    }
    output::line(&paint(
        DIM,
        format!("Measured in {}.", render::duration(summary.ms)),
    ));
}

fn print_variant(variant: &VariantSummary) {
    output::line(&paint(BOLD, &variant.name));
    for (label, figure) in wording::figures(variant) {
        output::line(&format!("{label:<10}{figure}"));
    }
    for note in wording::notes(variant) {
        output::line(&paint(WARN, note));
    }
    output::line("");

    let confusions = variant.confusions();
    let rows = confusions
        .iter()
        .map(|&(expected, actual, count)| [expected.into(), actual.into(), count.to_string()]);
    print_table("Confusions", ["EXPECTED", "GOT", "ROWS"], rows);
}

fn print_comparison(comparison: &Comparison) {
    let heading = format!("{} against {}", comparison.variant, comparison.baseline);
    output::line(&paint(BOLD, heading));
    output::line(&format!("{}\n", wording::verdict(comparison)));

    print_misses(
        "Better, with the agent that got each before",
        &comparison.better,
    );
    print_misses("Worse", &comparison.worse);
}

fn print_misses(title: &str, misses: &[Miss]) {
    let rows = misses.iter().map(|miss| {
        [
            miss.line.to_string(),
            miss.expected.clone(),
            miss.actual.clone(),
            text::excerpt(&miss.message, MESSAGE_WIDTH),
        ]
    });
    print_table(title, ["LINE", "EXPECTED", "GOT", "MESSAGE"], rows);
}

/// Prints the first lines of a table, or nothing if it has none.
fn print_table<const N: usize>(
    title: &str,
    header: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
) {
    let count = rows.len();
    if count == 0 {
        return;
    }

    output::line(&format!(
        "{title}\n{}",
        render::table(header, rows.take(MAX_LINES))
    ));
    if count > MAX_LINES {
        let more = count - MAX_LINES;
        output::line(&paint(
            DIM,
            format!("and {more} more; --html and --json show all"),
        ));
    }
    output::line("");
}
