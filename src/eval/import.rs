//! A stored conversation as a test case with its recording.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::Path;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use serde_json::{Map, Value, json};

use super::play::{Mode, play};
use super::recording::{to_yaml, write};
use super::suite::{self, Case, Suite};
use crate::engine::{Engine, World, stored_definition};
use crate::error::Error;
use crate::journal::{
    Detail, Entry, Event, Id, ModelError, Outcome, Reply, State, Status, ToolList,
};
use crate::model::Sink;
use crate::planner::{Job, ModelRequest};
use crate::store::{RunSummary, Store};
use crate::team::{Approval, Options, ServerId, Team};
use crate::text;
use crate::tool::ToolContext;
use crate::yaml::Source;

/// Answers as the journal says that the world did.
struct Journaled {
    team: Arc<Team>,
    replies: HashMap<Id, VecDeque<Result<Reply, ModelError>>>,
    outcomes: HashMap<Id, Outcome>,
    tool_lists: HashMap<String, Arc<ToolList>>,
}

impl Journaled {
    fn of(entries: &[Entry], team: Arc<Team>) -> Self {
        let mut world = Self {
            team,
            replies: HashMap::new(),
            outcomes: HashMap::new(),
            tool_lists: HashMap::new(),
        };
        for Entry(_, event) in entries.iter().cloned() {
            match event {
                Event::Replied { id, reply, .. } | Event::Summarised { id, reply, .. } => {
                    world.replies.entry(id).or_default().push_back(Ok(reply))
                }
                Event::Faulted { id, fault, .. } => {
                    world.replies.entry(id).or_default().push_back(Err(fault))
                }
                // A failure that a resume got past is not part of the conversation.
                Event::Resumed { .. } => world
                    .replies
                    .values_mut()
                    .for_each(|replies| while replies.pop_back_if(|it| it.is_err()).is_some() {}),
                Event::Finished { id, outcome } => drop(world.outcomes.insert(id, outcome)),
                Event::Listed { server, tool_list } => {
                    drop(world.tool_lists.insert(server, tool_list))
                }
                _ => {}
            }
        }
        world
    }
}

fn not_in_journal() -> Error {
    Error::script("the stored run was interrupted here")
}

impl World for Journaled {
    fn complete(
        &mut self,
        ask: &ModelRequest,
        _: &State,
        _: Sink,
    ) -> BoxFuture<'static, Result<Reply, ModelError>> {
        let reply = self.replies.get_mut(&ask.id).and_then(VecDeque::pop_front);
        ready(reply.unwrap_or_else(|| {
            Err(ModelError {
                failure: not_in_journal(),
                requests: 0,
                recovery: None,
            })
        }))
        .boxed()
    }

    fn perform(&mut self, job: Job, _: Arc<dyn ToolContext>) -> BoxFuture<'static, Outcome> {
        ready(
            self.outcomes
                .remove(&job.id)
                .unwrap_or(Outcome::Interrupted),
        )
        .boxed()
    }

    fn list(&mut self, server: ServerId) -> BoxFuture<'static, Result<Arc<ToolList>, Error>> {
        ready(
            self.tool_lists
                .get(&self.team.servers[server.0].name)
                .cloned()
                .ok_or_else(not_in_journal),
        )
        .boxed()
    }

    fn is_real(&self) -> bool {
        false
    }

    fn uses_providers(&self) -> bool {
        false
    }
}

/// Adds a run, with its session up to there, to the test file, which is made if need be. Gives the case's name.
/// Nothing is run or spent. It is recorded under the team as it was, so any change since then shows as stale.
pub async fn import(store: &dyn Store, last: &RunSummary, file: &Path) -> Result<String, Error> {
    let (entries, mut definition) = (
        store.entries_through(last).await?,
        stored_definition(store, &last.definition).await?,
    );
    let file = std::path::absolute(file).map_err(|error| Error::usage(error.to_string()))?;
    definition.options.script = None;
    let engine = Engine::new(definition, None)?;
    let began = std::time::UNIX_EPOCH + std::time::Duration::from_millis(last.time);
    if let Some(edited) = engine.team.programs.iter().find(|file| {
        file.metadata()
            .and_then(|it| it.modified())
            .is_ok_and(|time| time > began)
    }) {
        return Err(Error::usage(format!(
            "{} was written after this run, so its stored results may not be what it gives now; run the message again, and add that run",
            text::shown(edited)
        )));
    }
    let mut runs = Vec::new();
    for run in entries.chunk_by(|_, next| !matches!(next.1, Event::Started(_))) {
        runs.pop_if(|_| matches!(&run[0].1, Event::Started(start) if start.replaces_last));
        runs.push(run);
    }
    let (case, worlds) = describe(&runs, &engine.team)?;
    let source = with_case(&file, &engine.team, &case)?;
    let suite = Suite::load(&source, &Options::default())?;
    let name = case["name"].as_str().unwrap_or_default().to_owned();
    let loaded = suite
        .cases
        .into_iter()
        .find(|case| case.name == name)
        .and_then(Arc::into_inner);
    let loaded =
        loaded.filter(|case| case.engine.team.definition.path == engine.team.definition.path);
    let loaded = loaded.ok_or_else(|| {
        Error::usage(format!(
            "{} tests another team; name a new file",
            text::shown(&file)
        ))
    })?;
    if loaded.script.is_some() {
        return Err(Error::usage(format!(
            "{} gives every case a script; name a new file",
            text::shown(&file)
        )));
    }
    let played = play(
        &Case { engine, ..loaded },
        &suite.recording,
        &Mode::Import(Arc::new(Mutex::new(worlds))),
    )
    .await;
    if let Some(why) = played.error.map(|failure| failure.message).or(played
        .misses
        .first()
        .map(|miss| format!("{}: {}", miss.what, miss.details)))
    {
        return Err(Error::usage(format!(
            "this conversation cannot be played again: {why}"
        )));
    }
    suite
        .recording
        .save(BTreeMap::from([(name.clone(), played.tape)]), |_| true)?;
    write(&file, &source.text).map(|()| name)
}

/// The case, and a world for each of its turns, last first.
fn describe(runs: &[&[Entry]], team: &Arc<Team>) -> Result<(Value, Vec<Box<dyn World>>), Error> {
    let (mut turns, mut worlds, mut mocks) = (Vec::new(), Vec::<Box<dyn World>>::new(), Map::new());
    let states: Vec<_> = runs
        .iter()
        .map(|entries| State::of(entries.iter().cloned()))
        .collect();
    for (entries, state) in runs.iter().zip(&states) {
        if !state.start.message.attachments.is_empty()
            || matches!(
                state.status(),
                Status::Running | Status::Cancelled | Status::Invalid
            )
        {
            return Err(Error::usage(format!(
                "the run {} has an attachment or was interrupted, which a case cannot hold",
                state.start.run
            )));
        }
        for turn in turns_of(entries, state, team, &mut mocks) {
            turns.push(turn);
            worlds.insert(0, Box::new(Journaled::of(entries, team.clone())));
        }
    }
    let first = &states
        .first()
        .ok_or_else(|| Error::usage("there is no conversation to save yet"))?
        .start;
    let name = format!(
        "{} ({})",
        text::excerpt(&first.message.text, 50),
        states[states.len() - 1].start.run
    );
    let agent = Some(&first.agent).filter(|agent| **agent != team[team.start].name);
    let case =
        json!({"name": name, "agent": agent, "vars": first.vars, "mock": mocks, "turns": turns});
    Ok((super::exchange::present(case), worlds))
}

/// A run is one turn, and one more for each answer that the user gave to a question.
fn turns_of(
    entries: &[Entry],
    state: &State,
    team: &Team,
    mocks: &mut Map<String, Value>,
) -> Vec<Value> {
    let (mut turns, mut asked) = (
        vec![json!({"user": state.start.message.text, "approve": [], "reject": {}})],
        HashMap::new(),
    );
    for Entry(_, event) in entries {
        match (event, turns.last_mut()) {
            (Event::ApprovalRequested { id, pending, .. }, _) => drop(asked.insert(id, pending)),
            (Event::Decided { id, decision }, Some(turn)) => {
                match (asked.get(id), turn["approve"].as_array_mut()) {
                    (Some(call), _) if call.is_question => {
                        turns.push(json!({"user": decision.reason, "approve": [], "reject": {}}))
                    }
                    (Some(call), Some(approved)) if decision.approved => {
                        approved.push(json!(call.tool))
                    }
                    (Some(call), _) => {
                        turn["reject"][&call.tool] =
                            json!(decision.reason.clone().unwrap_or_default())
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }
    let is_gated = |name: &str| {
        asked
            .values()
            .any(|call| call.tool == name && !call.is_question)
            || team
                .all_tools()
                .any(|it| it.name() == name && !matches!(it.approval, Approval::Never))
    };
    for step in &state.steps {
        if let Detail::Tool {
            name,
            result: Some(result),
            error: None,
            ..
        } = &step.detail
            && is_gated(name)
        {
            mocks.entry(name).or_insert(json!(result));
        }
    }
    let report = state.report();
    let is_own =
        |tool: &&str| turns.len() == 1 && team.all_tools().any(|known| known.name() == *tool);
    let called: indexmap::IndexSet<_> = super::expectation::calls(&report)
        .into_iter()
        .map(|(tool, _)| tool)
        .filter(is_own)
        .collect();
    let status = Some(report.status).filter(|&status| status != Status::Completed);
    if let Some(last) = turns.last_mut() {
        last["expect"] = super::exchange::present(
            json!({"last_agent": report.last_agent, "status": status, "called": called}),
        );
    }
    turns.into_iter().map(super::exchange::present).collect()
}

/// The file's text with the case at its end, in the file's own indentation.
fn with_case(file: &Path, team: &Team, case: &Value) -> Result<Arc<Source>, Error> {
    let mut contents = match file.exists() {
        true => suite::source(file)?.text.trim_end().to_owned() + "\n",
        false => {
            let folder = file
                .parent()
                .and_then(|folder| folder.canonicalize().ok())
                .unwrap_or_default();
            to_yaml(&json!({"team": pathdiff::diff_paths(&team.definition.path, folder)}))?
                + "cases:\n"
        }
    };
    let cases = contents
        .rsplit_once("\ncases:")
        .map_or("", |(_, cases)| cases);
    let indent = cases
        .lines()
        .find_map(|line| {
            line.split_once("- ")
                .filter(|(indent, _)| indent.trim().is_empty())
        })
        .map_or("  ", |(indent, _)| indent)
        .to_owned();
    contents.extend(
        to_yaml(&json!([case]))?
            .lines()
            .map(|line| format!("{indent}{line}\n")),
    );
    Ok(Arc::new(Source {
        path: file.into(),
        text: contents,
    }))
}
