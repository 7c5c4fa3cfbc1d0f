//! Turns a stored conversation into a test case and its recording.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use indexmap::IndexSet;
use serde_json::{Map, Value, json};

use super::case::Case;
use super::exchange::without_empty_fields;
use super::journal_world::JournalWorld;
use super::recording::{Exchanges, Recording};
use super::suite::Suite;
use super::trial::{self, Mode};
use super::{files, steps};
use crate::engine::{Engine, World, stored_definition};
use crate::error::Error;
use crate::journal::{Decision, Detail, Entry, Event, Id, PendingCall, Report, State, Status};
use crate::store::{RunSummary, Store};
use crate::team::{Approval, Options, Team};
use crate::text;
use crate::yaml::Source;

/// Adds the run `last`, with its session up to there, to a test file as a new case, and returns
/// the case's name. The file is created if need be.
///
/// Nothing is really run or spent. The case is recorded under the team as it was, so any change
/// since then shows as a stale recording.
pub async fn import(store: &dyn Store, last: &RunSummary, file: &Path) -> Result<String, Error> {
    let entries = store.entries_through(last).await?;
    let mut definition = stored_definition(store, &last.definition).await?;
    let file = std::path::absolute(file).map_err(|error| Error::usage(error.to_string()))?;

    definition.options.script = None;
    let engine = Engine::new(definition, None)?;
    check_programs_are_unchanged(&engine.team, last)?;

    let (case_json, worlds) = build_case(&split_into_runs(&entries), &engine.team)?;
    let name = case_json["name"].as_str().unwrap_or_default().to_owned();

    // Nothing is written until the new text of the file has loaded and its new case has passed.
    let source = source_with_case(&file, &engine.team, &case_json)?;
    let suite = Suite::load(&source, &Options::default())?;
    let loaded = take_new_case(suite.cases, &name, &engine.team, &file)?;
    let case = Case { engine, ..loaded };
    let exchanges = record(&case, &suite.recording, worlds).await?;

    let new_cases = BTreeMap::from([(name.clone(), exchanges)]);
    suite.recording.save(new_cases, |_| true)?;
    files::write_atomically(&file, &source.text)?;
    Ok(name)
}

/// Fails if one of the team's programs was modified after the run.
fn check_programs_are_unchanged(team: &Team, run: &RunSummary) -> Result<(), Error> {
    let run_time = UNIX_EPOCH + Duration::from_millis(run.time);

    for program in &team.programs {
        let modified = program.metadata().and_then(|metadata| metadata.modified());
        if modified.is_ok_and(|time| time > run_time) {
            return Err(Error::usage(format!(
                "{} was written after this run, so its stored results may not be what it gives \
                 now; run the message again, and add that run",
                text::display_path(program)
            )));
        }
    }
    Ok(())
}

/// Splits a session's entries into runs, and leaves out each run that the next one replaced, or that
/// was cancelled.
fn split_into_runs(entries: &[Entry]) -> Vec<&[Entry]> {
    let mut runs = Vec::new();
    for run in entries.chunk_by(|_, Entry(_, next)| !matches!(next, Event::Started(_))) {
        if let Entry(_, Event::Started(start)) = &run[0]
            && start.replaces_last
        {
            runs.pop();
        }
        runs.push(run);
    }

    runs.retain(|run| State::of(run.iter().cloned()).status() != Status::Cancelled);
    runs
}

/// Takes the case called `name` out of a loaded file, if the file's settings suit it.
fn take_new_case(
    cases: Vec<Arc<Case>>,
    name: &str,
    team: &Team,
    file: &Path,
) -> Result<Case, Error> {
    let case = cases
        .into_iter()
        .find(|case| case.name == name)
        .and_then(Arc::into_inner)
        .filter(|case| case.engine.team.definition.path == team.definition.path);
    let Some(case) = case else {
        return Err(Error::usage(format!(
            "{} tests another team; name a new file",
            text::display_path(file)
        )));
    };

    if case.script.is_some() {
        return Err(Error::usage(format!(
            "{} gives every case a script; name a new file",
            text::display_path(file)
        )));
    }
    Ok(case)
}

/// Runs the case against `worlds`, and returns its exchanges if it passes.
async fn record(
    case: &Case,
    recording: &Arc<Recording>,
    worlds: Vec<Box<dyn World>>,
) -> Result<Exchanges, Error> {
    let mode = Mode::Import(Mutex::new(worlds));
    let result = trial::run(case, recording, &mode).await;

    let reason = if let Some(error) = result.error {
        error.message
    } else if let Some(failure) = result.failures.first() {
        format!("{}: {}", failure.label, failure.details)
    } else {
        return Ok(result.exchanges);
    };
    Err(Error::usage(format!(
        "this conversation cannot be played again: {reason}"
    )))
}

/// Returns the case as JSON, and a world for each of its turns with the last turn's first.
fn build_case(runs: &[&[Entry]], team: &Arc<Team>) -> Result<(Value, Vec<Box<dyn World>>), Error> {
    let states: Vec<_> = runs
        .iter()
        .map(|entries| State::of(entries.iter().cloned()))
        .collect();
    let (Some(first), Some(last)) = (states.first(), states.last()) else {
        return Err(Error::usage("there is no conversation to save yet"));
    };

    let mut earlier_entries = runs[..runs.len() - 1].iter().copied().flatten();
    if earlier_entries.any(|Entry(_, event)| matches!(event, Event::StaffActed(_))) {
        return Err(Error::usage(
            "staff took part in this conversation, which a case cannot hold; add a run from before that",
        ));
    }

    let mut turns = Vec::new();
    let mut worlds: Vec<Box<dyn World>> = Vec::new();
    let mut mocks = Map::new();
    for (entries, state) in runs.iter().zip(&states) {
        check_can_be_imported(state)?;
        for turn in build_turns(entries, state, team, &mut mocks) {
            turns.push(turn);
            worlds.push(Box::new(JournalWorld::new(entries, team.clone())));
        }
    }
    worlds.reverse();

    let opening = text::excerpt(&first.start.message.text, 50);
    let began_with_other_agent = first.start.agent != team[team.start].name;
    let case = json!({
        "name": format!("{opening} ({})", last.start.run),
        "agent": began_with_other_agent.then_some(&first.start.agent),
        "vars": first.start.vars,
        "mock": mocks,
        "turns": turns,
    });
    Ok((without_empty_fields(case), worlds))
}

fn check_can_be_imported(state: &State) -> Result<(), Error> {
    let has_attachment = !state.start.message.attachments.is_empty();
    let was_interrupted = matches!(
        state.status(),
        Status::Running | Status::Cancelled | Status::Invalid
    );

    if has_attachment || was_interrupted {
        return Err(Error::usage(format!(
            "the run {} has an attachment or was interrupted, which a case cannot hold",
            state.start.run
        )));
    }
    Ok(())
}

/// Returns the turns of one run, and adds the mocks that they need to `mocks`.
///
/// A run is one turn, and one more for each answer that the user gave to a question.
fn build_turns(
    entries: &[Entry],
    state: &State,
    team: &Team,
    mocks: &mut Map<String, Value>,
) -> Vec<Value> {
    let mut turns = vec![new_turn(json!(state.start.message.text))];
    let mut approval_requests: HashMap<&Id, &PendingCall> = HashMap::new();
    for Entry(_, event) in entries {
        match event {
            Event::ApprovalRequested { id, pending, .. } => {
                approval_requests.insert(id, pending);
            }
            Event::Decided { id, decision } => {
                if let Some(call) = approval_requests.get(id) {
                    add_decision(&mut turns, call, decision);
                }
            }
            _ => {}
        }
    }

    add_mocks(mocks, state, team, &approval_requests);

    let is_single_turn = turns.len() == 1;
    if let Some(last) = turns.last_mut() {
        last["expect"] = build_expectations(&state.report(), team, is_single_turn);
    }
    turns.into_iter().map(without_empty_fields).collect()
}

fn new_turn(user_message: Value) -> Value {
    json!({"user": user_message, "approve": [], "reject": {}})
}

/// Adds a decision to the latest turn, or starts a new turn if it is the answer to a question.
fn add_decision(turns: &mut Vec<Value>, call: &PendingCall, decision: &Decision) {
    if call.is_question {
        turns.push(new_turn(json!(decision.reason)));
        return;
    }
    let Some(turn) = turns.last_mut() else {
        return;
    };

    if !decision.approved {
        turn["reject"][&call.tool] = json!(decision.reason.as_deref().unwrap_or_default());
    } else if let Some(approved) = turn["approve"].as_array_mut() {
        if decision.changes.is_empty() {
            approved.push(json!(call.tool));
        } else {
            approved.push(json!({&call.tool: decision.changes}));
        }
    }
}

/// Mocks each tool that is behind an approval with its first successful result.
fn add_mocks(
    mocks: &mut Map<String, Value>,
    state: &State,
    team: &Team,
    approval_requests: &HashMap<&Id, &PendingCall>,
) {
    let needed_approval = |name: &str| {
        approval_requests
            .values()
            .any(|call| call.tool == name && !call.is_question)
    };
    let may_need_approval = |name: &str| {
        team.all_tools()
            .any(|tool| tool.name() == name && !matches!(tool.approval, Approval::Never))
    };

    for step in &state.steps {
        if let Detail::Tool {
            name,
            result: Some(result),
            error: None,
            ..
        } = &step.detail
            && (needed_approval(name) || may_need_approval(name))
        {
            mocks.entry(name).or_insert(json!(result));
        }
    }
}

/// Returns an `expect` block that expects what the run did.
///
/// Calls are expected only of a run that is a single turn, because a turn sees only its own.
fn build_expectations(report: &Report, team: &Team, is_single_turn: bool) -> Value {
    let mut called = IndexSet::new();
    if is_single_turn {
        for (name, _) in steps::calls(report) {
            if team.all_tools().any(|tool| tool.name() == name) {
                called.insert(name);
            }
        }
    }

    let is_default_status = report.status == Status::Completed;
    without_empty_fields(json!({
        "last_agent": report.last_agent,
        "status": (!is_default_status).then_some(report.status),
        "called": called,
    }))
}

/// Returns the test file's text with `case` at its end, in the file's own indentation.
fn source_with_case(file: &Path, team: &Team, case: &Value) -> Result<Arc<Source>, Error> {
    let mut contents = if file.exists() {
        files::read_source(file)?.text.trim_end().to_owned() + "\n"
    } else {
        new_file_header(file, team)?
    };

    let indent = case_indent(&contents).to_owned();
    for line in files::to_yaml(&json!([case]))?.lines() {
        contents.push_str(&format!("{indent}{line}\n"));
    }

    Ok(Arc::new(Source {
        path: file.into(),
        text: contents,
    }))
}

/// Returns the lines of a new test file that come before its first case.
fn new_file_header(file: &Path, team: &Team) -> Result<String, Error> {
    let folder = file
        .parent()
        .and_then(|folder| folder.canonicalize().ok())
        .unwrap_or_default();
    let team_file = pathdiff::diff_paths(&team.definition.path, folder);

    Ok(files::to_yaml(&json!({"team": team_file}))? + "cases:\n")
}

/// Returns the indentation of the first item under `cases:`, or two spaces if there is none.
fn case_indent(contents: &str) -> &str {
    let cases = contents
        .rsplit_once("\ncases:")
        .map_or("", |(_, cases)| cases);

    for line in cases.lines() {
        if let Some((indent, _)) = line.split_once("- ")
            && indent.trim().is_empty()
        {
            return indent;
        }
    }
    "  "
}
