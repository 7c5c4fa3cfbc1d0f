//! A measurement as one self-contained page. It has no script, and every value in it is escaped.

use indexmap::IndexSet;
use minijinja::value::Serde;
use serde_json::{Value, json};

use super::statistics::share;
use super::summary::{Summary, VariantSummary};
use super::wording;
use crate::render::page::STYLE;
use crate::text;

const TEMPLATE: &str = include_str!("page.html");

/// The length to which an agent's name is cut in the matrix.
const NAME_WIDTH: usize = 28;

/// Renders the summary as HTML.
pub fn page(summary: &Summary) -> String {
    let variants = summary.variants.iter().map(|variant| {
        json!({
            "name": variant.name,
            "figures": wording::figures(variant),
            "notes": wording::notes(variant),
            "matrix": matrix(variant),
            "confusions": variant.confusions(),
            "misses": variant.misses,
        })
    });
    let comparisons = summary
        .comparisons
        .iter()
        .map(|comparison| json!({"rows": comparison, "verdict": wording::verdict(comparison)}));

    let context = json!({
        "file": summary.file,
        "status": summary.ending,
        "variants": Value::from_iter(variants),
        "comparisons": Value::from_iter(comparisons),
        "style": STYLE,
    });
    minijinja::Environment::new()
        .render_named_str("page.html", TEMPLATE, Serde(context))
        .unwrap_or_else(|error| error.to_string())
}

/// Lays out the confusion matrix: a row for each label, and a column for each agent that got a row.
fn matrix(variant: &VariantSummary) -> Value {
    let labels = variant.confusion.keys();
    let mut columns: IndexSet<_> = labels.clone().collect();

    let mut cells = Vec::new();
    for (row, (expected, by_agent)) in variant.confusion.iter().enumerate() {
        let total: usize = by_agent.values().sum();
        for (actual, &count) in by_agent {
            let (column, _) = columns.insert_full(actual);
            cells.push(json!({
                "row": row,
                "column": column,
                "expected": expected,
                "actual": actual,
                "count": count,
                "share": share(count, total),
            }));
        }
    }

    let shortened = |name: &String| text::excerpt(name, NAME_WIDTH);
    let names: Vec<_> = columns.into_iter().map(shortened).collect();
    let longest = names.iter().map(|name| name.chars().count()).max();
    json!({
        "rows": names[..labels.len()],
        "columns": names,
        "cells": cells,
        "longest_name": longest.unwrap_or(0),
    })
}
