//! The world that a case runs in. It notes every exchange, or answers each from a recording.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::exchange::{self, Said};
use super::recording::{self, Recording, Tape};
use crate::engine::{Engine, World};
use crate::error::Error;
use crate::journal::{Id, ModelError, Outcome, Reply, State, ToolList};
use crate::model::Sink;
use crate::planner::{Job, ModelRequest};
use crate::sync::lock;
use crate::team::ServerId;
use crate::tool::ToolContext;

/// `--model`. A replay that names none takes any recording, and one that names one takes only that model's.
const GIVEN_MODEL: &str = "given_model";

/// What reached an agent's model in one request.
#[derive(Clone)]
pub(super) struct Asked {
    pub agent: String,
    pub tools: Vec<String>,
    pub text: String,
}

/// What one playing of a case has seen, across its turns.
#[derive(Default)]
pub(super) struct Log {
    pub asked: Vec<Asked>,
    pub tape: Tape,
    /// The first way in which the run left its recording: what was asked, and how it differs.
    pub stale: Option<(String, String)>,
    conversations: HashMap<Id, Vec<Value>>,
}

pub(super) enum Source {
    Real {
        world: Box<dyn World>,
        records: bool,
    },
    Replay {
        recording: Arc<Recording>,
        tape: Arc<Tape>,
    },
}

pub(super) struct Stage {
    pub engine: Arc<Engine>,
    pub source: Source,
    pub log: Arc<Mutex<Log>>,
    /// Tells this run's exchanges from those of the case's other runs.
    pub scene: String,
    pub vars: Value,
}

impl Stage {
    /// Folders and secrets differ between machines, and must not reach a file that is committed.
    fn portable(engine: &Engine, value: Value) -> Value {
        let mut json = value.to_string();
        let folders = [
            (&*engine.team.workspace, "<workspace>"),
            (
                engine
                    .team
                    .definition
                    .path
                    .parent()
                    .unwrap_or(&engine.team.workspace),
                "<team folder>",
            ),
        ];
        let mut changed = false;
        for (folder, name) in folders
            .iter()
            .filter(|(folder, _)| folder.components().count() > 2)
        {
            let folder = json!(folder).to_string();
            if json.contains(folder.trim_matches('"')) {
                (json, changed) = (json.replace(folder.trim_matches('"'), name), true);
            }
        }
        match engine
            .secrets
            .redact_json(&json)
            .or(changed.then_some(json))
        {
            Some(json) => serde_json::from_str(&json).unwrap_or_default(),
            None => value,
        }
    }

    /// `real` asks the real world. `written` is the form in which a recording keeps its answer.
    fn exchange<T: Send + 'static, W: Serialize + DeserializeOwned + Into<T> + 'static>(
        &mut self,
        (place, what): (&str, &str),
        asked: impl FnOnce(&Self) -> Value,
        real: impl FnOnce(&mut dyn World) -> BoxFuture<'static, T>,
        written: fn(&T) -> W,
    ) -> Option<BoxFuture<'static, T>> {
        if let Source::Real {
            world,
            records: false,
        } = &mut self.source
        {
            return Some(real(&mut **world));
        }
        let (place, asked) = (
            format!("{} {place}", self.scene),
            Self::portable(&self.engine, asked(self)),
        );
        match &mut self.source {
            Source::Real { world, .. } => {
                let (log, engine) = (self.log.clone(), self.engine.clone());
                let note = move |got: &T| {
                    drop(lock(&log).tape.insert(
                            place,
                            json!({"asked": asked, "got": Self::portable(&engine, json!(written(got)))}),
                        ))
                };
                Some(real(&mut **world).inspect(note).boxed())
            }
            Source::Replay { recording, tape } => {
                match recorded::<W>(recording, tape.get(&place), &asked) {
                    Ok(got) => Some(std::future::ready(got.into()).boxed()),
                    Err(difference) => {
                        lock(&self.log)
                            .stale
                            .get_or_insert((what.into(), difference));
                        None
                    }
                }
            }
        }
    }
}

fn recorded<W: DeserializeOwned>(
    recording: &Recording,
    exchange: Option<&Value>,
    asked: &Value,
) -> Result<W, String> {
    let exchange = exchange.ok_or("the recording has nothing at this point")?;
    let mut then = exchange["asked"].clone();
    if let Some(prompt) = then["brief"]
        .as_str()
        .and_then(|name| recording.briefs.get(name))
    {
        then["brief"] = prompt.clone();
    }
    if let Some(fields) = then
        .as_object_mut()
        .filter(|_| asked.get(GIVEN_MODEL).is_none())
    {
        fields.shift_remove(GIVEN_MODEL);
    }
    if then != *asked {
        return Err(recording::difference(&then, asked));
    }
    W::deserialize(&exchange["got"])
        .map_err(|error| format!("the recording is damaged here: {error}"))
}

/// A result, with its success unwrapped so that the file reads well.
#[derive(Serialize, serde::Deserialize)]
#[serde(untagged)]
enum Got<T, E> {
    Failed { failed: E },
    Answered(T),
}

impl<T: Into<U>, U, E> From<Got<T, E>> for Result<U, E> {
    fn from(got: Got<T, E>) -> Self {
        match got {
            Got::Failed { failed } => Err(failed),
            Got::Answered(answer) => Ok(answer.into()),
        }
    }
}

fn stale() -> Error {
    Error::script("the recording is stale")
}

fn strings(value: &Value, all: &mut String) {
    match value {
        Value::Object(fields) => fields.values().for_each(|field| strings(field, all)),
        Value::Array(items) => items.iter().for_each(|item| strings(item, all)),
        other => all.extend([&crate::team::as_text(other.clone()), "\n"]),
    }
}

impl World for Stage {
    fn complete(
        &mut self,
        ask: &ModelRequest,
        state: &State,
        sink: Sink,
    ) -> BoxFuture<'static, Result<Reply, ModelError>> {
        let (messages, agent, mut text) = (
            exchange::messages(ask),
            &ask.prompt.agent.name,
            format!("{}\n", ask.prompt.instructions),
        );
        messages
            .iter()
            .for_each(|message| strings(message, &mut text));
        let earlier = {
            let mut log = lock(&self.log);
            log.asked.push(Asked {
                agent: agent.clone(),
                tools: ask
                    .prompt
                    .tool_specs
                    .iter()
                    .map(|spec| spec.name.to_string())
                    .collect(),
                text,
            });
            // A child's frame has the same id in every run, but is a new conversation.
            let frame = if ask.frame.is_root() && !self.scene.contains("judge") {
                Id::root()
            } else {
                ask.frame.part(&self.scene)
            };
            log.conversations
                .insert(frame, messages.clone())
                .unwrap_or_default()
        };
        let tries = state.steps.iter().filter(|step| step.id == ask.id).count();
        let place = if tries == 0 {
            ask.id.clone()
        } else {
            ask.id.nth("try", tries)
        };
        let asked = |stage: &Self| {
            let mut request = exchange::request(ask, exchange::prompt(ask), &earlier, &messages);
            if let Some(model) = stage
                .engine
                .team
                .definition
                .options
                .model
                .as_ref()
                .filter(|model| request["brief"]["model"] != **model)
            {
                request[GIVEN_MODEL] = json!(model);
            }
            request
        };
        let written = |reply: &Result<Reply, ModelError>| {
            reply.as_ref().map_or_else(
                |fault| Got::Failed {
                    failed: fault.clone(),
                },
                |reply| Got::Answered(Said::from(reply)),
            )
        };
        let reply = self.exchange(
            (place.as_str(), &format!("the request of {agent}")),
            asked,
            |world| world.complete(ask, state, sink),
            written,
        );
        reply.unwrap_or_else(|| {
            std::future::ready(Err(ModelError {
                failure: stale(),
                requests: 0,
                recovery: None,
            }))
            .boxed()
        })
    }

    fn perform(
        &mut self,
        job: Job,
        tool_context: Arc<dyn ToolContext>,
    ) -> BoxFuture<'static, Outcome> {
        let asked = |stage: &Self| exchange::job(&job, &stage.engine.team, &stage.vars);
        let outcome = self.exchange(
            (job.id.as_str(), "an action"),
            asked,
            |world| world.perform(job.clone(), tool_context),
            Outcome::clone,
        );
        outcome
            .unwrap_or_else(|| std::future::ready(Outcome::PermanentError(stale().message)).boxed())
    }

    fn list(&mut self, id: ServerId) -> BoxFuture<'static, Result<Arc<ToolList>, Error>> {
        let server = self.engine.team.servers[id.0].clone();
        let written = |listed: &Result<Arc<ToolList>, Error>| {
            listed
                .clone()
                .map_or_else(|failed| Got::Failed { failed }, Got::Answered)
        };
        let tool_list = self.exchange(
            (&format!("server {}", server.name), &server.noun()),
            |_| exchange::server(&server),
            |world| world.list(id),
            written,
        );
        tool_list.unwrap_or_else(|| std::future::ready(Err(stale())).boxed())
    }

    fn is_real(&self) -> bool {
        matches!(&self.source, Source::Real { world, .. } if world.is_real())
    }

    fn uses_providers(&self) -> bool {
        matches!(&self.source, Source::Real { world, .. } if world.uses_providers())
    }
}
