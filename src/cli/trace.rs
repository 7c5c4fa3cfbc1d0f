//! `trace`: why a run did what it did.

use clap::Args;
use serde_json::json;

use super::exit::Exit;
use super::options::StoreOptions;
use crate::error::Error;
use crate::journal::{Entry, State, timestamp};
use crate::planner::past_requests;
use crate::render::{self, BOLD, DIM, output, page, paint};
use crate::store::Filter;
use crate::team::{Team, as_text};
use crate::{engine, model, text};

/// Show the steps of a stored run, and what its models were sent
#[derive(Args)]
#[command(
    after_help = "Examples:\n  crumb-agents trace --step 3\n  crumb-agents trace --html > run.html"
)]
pub(super) struct Trace {
    /// The run, as `runs` lists it [default: the latest]
    run: Option<String>,
    /// Show one step in full; with --json, a model's request as it went over the wire
    #[arg(long, value_name = "N")]
    step: Option<usize>,
    /// Print one self-contained web page
    #[arg(long, conflicts_with_all = ["json", "step"])]
    html: bool,
    /// Print the result object
    #[arg(long)]
    json: bool,
}

impl Trace {
    pub async fn execute(self, store: &StoreOptions) -> Result<Exit, Error> {
        let store = store.required().await?;
        let summary = match &self.run {
            Some(run) => store.run(run).await?,
            None => store
                .runs(Filter::All, 1)
                .await?
                .pop()
                .ok_or_else(|| Error::usage("no runs are stored yet"))?,
        };
        let (entries, status) = (
            store.entries_through(&summary).await?,
            store.status(&summary).await?,
        );
        let (state, team) = (State::of(entries.iter().cloned()), || {
            engine::stored_team(&*store, &summary.definition)
        });
        match self.step {
            Some(number) => self.print_step(number, &state, &team().await?, &entries)?,
            None if self.html => {
                output::data(&page::page(team().await.ok().as_ref(), &entries, status))
            }
            None if self.json => output::json(&state.report()),
            None => print_table(&state, status),
        }
        Ok(Exit::Completed)
    }

    fn print_step(
        &self,
        number: usize,
        state: &State,
        team: &Team,
        entries: &[Entry],
    ) -> Result<(), Error> {
        let index = number.wrapping_sub(1);
        let step = state.steps.get(index).ok_or_else(|| {
            Error::usage(format!("this run has steps 1 to {}", state.steps.len()))
        })?;
        let (mut parts, mut json) = (page::parts(step), json!(step));
        past_requests(team, entries, |request| {
            if request.step == index {
                parts = page::request_parts(&request, true, 0);
                (json["request"], json["reply"]) = (
                    model::request_body(request.ask),
                    json!(request.reply.map(|reply| &reply.message)),
                );
            }
        });
        if self.json {
            output::json(&json);
        } else {
            output::line(render::step_line(step, output::width()).trim_start());
            parts.iter().for_each(|(label, text)| {
                output::line(&format!(
                    "\n{}\n{}",
                    paint(BOLD, label),
                    text::printable(text.trim_end())
                ))
            });
        }
        Ok(())
    }
}

fn print_table(state: &State, status: &str) {
    let (start, report, width) = (&state.start, state.report(), output::width());
    let labelled = |label: &str, text: &str| {
        output::line(&format!("{} {}", paint(BOLD, label), text::printable(text)))
    };
    labelled(
        "Run",
        &format!(
            "{} of {}, {}, {status}",
            start.run,
            text::shown(&start.team),
            timestamp(start.time)
        ),
    );
    if state.is_admitted() {
        labelled("User:", &start.message.text);
    }
    output::line(&render::numbered_steps(&report.steps, width));
    state.answer().into_iter().for_each(|answer| {
        labelled(
            &format!("{}:", report.last_agent.as_deref().unwrap_or("")),
            &as_text(answer.clone()),
        )
    });
    report
        .error
        .iter()
        .for_each(|failure| labelled("Error:", &failure.message));
    report
        .pending
        .iter()
        .for_each(|call| output::line(&render::describe(call)));
    let totals = format!(
        "{}; tokens: {}; {}",
        text::counted(report.usage.requests, "request"),
        render::usage_line(&report.usage),
        render::duration(state.active_ms)
    );
    output::line(&paint(
        DIM,
        format!("{totals}. --step N shows a step in full."),
    ));
}
