//! Prints the totals of `runs stats`.

use serde_json::Value;

use crate::cli::listing::print_list;
use crate::render::output;
use crate::runs::Grouping;

const IF_NONE: &str = "There is nothing to total.";

pub(super) fn print(rows: &[Value], by: Grouping, as_json: bool) {
    let title = match by {
        Grouping::Agent => "AGENT",
        Grouping::Model => "MODEL",
        Grouping::Day => "DAY (UTC)",
        Grouping::Tool => {
            let columns = [
                ("TOOL", "name"),
                ("RUNS", "runs"),
                ("CALLS", "calls"),
                ("ERRORS", "errors"),
                ("MEAN MS", "mean_ms"),
            ];
            print_list(as_json, rows, columns, IF_NONE);
            return;
        }
    };
    let columns = [
        (title, "name"),
        ("RUNS", "runs"),
        ("FAILED", "failed"),
        ("REQUESTS", "requests"),
        ("TOKENS IN", "input_tokens"),
        ("TOKENS OUT", "output_tokens"),
        ("COST", "cost_usd"),
    ];
    print_list(as_json, rows, columns, IF_NONE);

    if !as_json && rows.iter().any(|row| row["unpriced_runs"] != 0) {
        output::note("The cost leaves out the runs of models that had no price.");
    }
}
