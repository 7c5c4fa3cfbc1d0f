//! Measures how often a team gives labelled messages to the right agent.
//!
//! A *variant* is one team file with one model. Each row of the `dataset` runs through each variant
//! in a `world` that has no side effects, and only until its agent is known. `summary` turns the
//! outcomes into figures, which `terminal` and `page` show.

mod dataset;
mod page;
mod settings;
mod statistics;
mod summary;
mod terminal;
mod variant;
mod wording;
mod world;

use std::sync::Arc;
use std::time::Instant;

pub use page::page;
pub use settings::Settings;
pub use summary::{Ending, Summary};
pub use terminal::print;
use tokio::task::JoinSet;

use self::dataset::LabelledRow;
use self::variant::{RowOutcome, Variant};
use crate::batch::Budget;
use crate::error::{Error, ErrorKind};
use crate::os;
use crate::render::{self, LoadingBar};

/// How many rows of one variant may fail in a row before the rest are given up.
const MAX_ERRORS_IN_A_ROW: usize = 10;

/// Runs every row through every variant. An error means that nothing was run.
pub async fn measure(settings: &Settings) -> Result<Summary, Error> {
    let engines = variant::load_engines(settings)?;
    let rows: Arc<[LabelledRow]> = dataset::read(settings, &engines[0].1.team)?.into();

    let mut variants = Vec::new();
    for (name, engine) in engines {
        variants.push(Arc::new(Variant::new(name, engine, &rows, settings)?));
    }
    for variant in &variants {
        let bar = Arc::new(LoadingBar::default());
        variant.engine.preload_routers(bar).await?;
        variant.engine.wait_out_rate_limits();
    }

    let started = Instant::now();
    let (outcomes, ending) = run_rows(&variants, &rows, settings).await?;
    let elapsed = started.elapsed();

    for variant in &variants {
        variant.engine.shut_down().await;
    }
    Ok(Summary::new(
        &settings.name,
        &variants,
        &rows,
        &outcomes,
        ending,
        elapsed,
    ))
}

/// Returns each variant's outcome for each row, or None where the row did not run.
///
/// The variants take turns, so that they can be compared even if the budget ends early.
async fn run_rows(
    variants: &[Arc<Variant>],
    rows: &Arc<[LabelledRow]>,
    settings: &Settings,
) -> Result<(Vec<Vec<Option<RowOutcome>>>, Ending), Error> {
    let mut outcomes = vec![vec![None; rows.len()]; variants.len()];
    let mut errors_in_a_row = vec![0; variants.len()];
    let mut budget = Budget::new(settings.max_cost);
    let mut ending = Ending::Completed;

    let bar = render::progress_bar((rows.len() * variants.len()) as u64);
    let mut due =
        (0..rows.len()).flat_map(|row| (0..variants.len()).map(move |index| (index, row)));
    let mut tasks = JoinSet::new();
    let mut signal = Box::pin(os::stop_signal(true)?);

    loop {
        while tasks.len() < settings.jobs
            && budget.has_room(tasks.len())
            && let Some((index, row)) = due.next()
        {
            let variant = variants[index].clone();
            let rows = rows.clone();
            let max_cost = budget.row_limit(&variant.engine.team);
            tasks.spawn(async move { (index, row, variant.run(&rows[row], max_cost).await) });
        }

        let joined = tokio::select! {
            joined = tasks.join_next() => joined,
            () = &mut signal => return Ok((outcomes, Ending::Cancelled)),
        };
        let Some(joined) = joined else {
            break;
        };
        let (index, row, outcome) =
            joined.map_err(|error| Error::tool(format!("a row was lost: {error}")))?;

        budget.add(outcome.usage.cost_usd.unwrap_or(0.0));
        bar.inc(1);
        match &outcome.agent {
            Ok(_) => errors_in_a_row[index] = 0,
            Err(error) if error.kind == ErrorKind::Budget && !budget.has_room(0) => {
                ending = Ending::Limit;
            }
            Err(_) => {
                errors_in_a_row[index] += 1;
                ending = Ending::Failed;
            }
        }
        outcomes[index][row] = Some(outcome);

        if errors_in_a_row[index] == MAX_ERRORS_IN_A_ROW {
            return Ok((outcomes, Ending::Failed));
        }
    }

    if due.next().is_some() {
        ending = Ending::Limit;
    }
    Ok((outcomes, ending))
}
