//! The sentences that the terminal and the page both use.

use super::summary::{Comparison, VariantSummary};
use crate::{render, text};

/// How many line numbers a sentence lists.
const MAX_LINES_LISTED: usize = 10;

fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

/// Returns a variant's main figures, each with its label.
pub(super) fn figures(variant: &VariantSummary) -> Vec<(&'static str, String)> {
    let mut figures = Vec::new();

    if variant.rows > 0 {
        let [low, high] = variant.interval.map(percent);
        let accuracy = percent(variant.accuracy);
        let counts = format!("{} of {}", variant.correct, variant.rows);
        figures.push((
            "Accuracy",
            format!("{accuracy} ({counts}; 95% interval {low} to {high})"),
        ));
    }

    if let Some(router) = &variant.router {
        let mut line = format!("routed {} of all rows", percent(router.share));
        if router.in_scope_share != router.share {
            line += &format!(
                " ({} of those for other agents)",
                percent(router.in_scope_share)
            );
        }
        if let Some(precision) = router.precision {
            line += &format!(", at a precision of {}", percent(precision));
        }
        figures.push(("Router", line));
    }

    let mut usage = text::counted(variant.usage.requests, "request");
    if variant.usage.requests > 0 {
        usage += &format!("; tokens: {}", render::usage_line(&variant.usage));
    }
    figures.push(("Model", usage));

    let median = render::duration(variant.median_ms);
    figures.push(("Time", format!("{median} for the median row")));
    figures
}

/// Returns what a reader must know to trust a variant's figures.
pub(super) fn notes(variant: &VariantSummary) -> Vec<String> {
    let mut notes = Vec::new();

    if variant.router_only {
        notes.push(
            "No model was asked. A message that the router leaves stays with the router's agent."
                .into(),
        );
    }

    if !variant.also_examples.is_empty() {
        let mut note = format!(
            "The router has {} among its examples, which flatters it ({}).",
            text::counted(variant.also_examples.len(), "row"),
            line_list(&variant.also_examples)
        );
        if let Some(accuracy) = variant.accuracy_without_examples {
            note += &format!(" On the others, the accuracy is {}.", percent(accuracy));
        }
        notes.push(note);
    }

    if !variant.tools_not_run.is_empty() {
        notes.push(format!(
            "The model got no result from {}, which may have side effects. \
             If its choice depends on one, add --mock TOOL=RESULT.",
            text::quoted_list(&variant.tools_not_run)
        ));
    }

    if let Some(first) = variant.errors.first() {
        let lines: Vec<_> = variant.errors.iter().map(|row| row.line).collect();
        notes.push(format!(
            "The figures leave out {} with an error ({}). The first: {}",
            text::counted(lines.len(), "row"),
            line_list(&lines),
            first.error
        ));
    }
    notes
}

/// Says whether a variant is better than the baseline.
pub(super) fn verdict(comparison: &Comparison) -> String {
    let better = comparison.better.len();
    let worse = comparison.worse.len();
    if comparison.rows == 0 {
        return "No row was measured with both.".into();
    }
    if better + worse == 0 {
        return "Both get the same rows right.".into();
    }

    let conclusion = match (comparison.significant, better > worse) {
        (true, true) => "The gain is more than noise",
        (true, false) => "The loss is more than noise",
        (false, _) => "The difference may be noise",
    };
    let p_value = if comparison.p_value < 0.001 {
        "p < 0.001".into()
    } else {
        format!("p = {:.3}", comparison.p_value)
    };
    format!(
        "Of {}, {better} got better and {worse} worse. {conclusion} ({p_value}).",
        text::counted(comparison.rows, "row")
    )
}

fn line_list(lines: &[u64]) -> String {
    let listed: Vec<_> = lines
        .iter()
        .take(MAX_LINES_LISTED)
        .map(u64::to_string)
        .collect();
    let noun = if lines.len() == 1 { "line" } else { "lines" };
    let more = if lines.len() > MAX_LINES_LISTED {
        " and more"
    } else {
        ""
    };
    format!("{noun} {}{more}", listed.join(", "))
}
