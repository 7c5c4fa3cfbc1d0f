//! A stand-in for the engine. It does what the planner asks, in an order that a seed decides.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::journal::*;
use crate::planner::*;
use crate::team::{Definition, Environment, Options, Team};

pub fn team(yaml: &str) -> Team {
    let definition = Definition::from_yaml(yaml, Options::default()).unwrap();
    Team::from_definition(definition, &Environment::default()).unwrap()
}

pub fn say(text: &str) -> Reply {
    Reply {
        message: AgentMessage {
            text: text.into(),
            ..AgentMessage::default()
        }
        .into(),
        ..Reply::default()
    }
}

pub fn call(calls: &[(&str, Value)]) -> Reply {
    let calls = calls.iter().map(|(name, args)| Call {
        name: (*name).into(),
        arguments: args.to_string(),
        ..Call::default()
    });
    Reply {
        message: AgentMessage {
            calls: calls.collect(),
            ..AgentMessage::default()
        }
        .into(),
        ..Reply::default()
    }
}

/// A model that makes these calls, and then answers with their results.
pub fn calling(calls: Vec<(&'static str, Value)>) -> impl Fn(&ModelRequest) -> Reply {
    move |request| match request.view.last() {
        Some(Message::Agent(said)) => say(&said
            .results()
            .map(|(_, output)| &*output.text)
            .collect::<Vec<_>>()
            .join(" | ")),
        _ => call(&calls),
    }
}

pub struct Simulation<'a> {
    team: &'a Team,
    model: &'a dyn Fn(&ModelRequest) -> Reply,
    random: fastrand::Rng,
    cache: PlanCache,
    /// What the requests and tools that are in flight will report.
    in_flight: Vec<(Id, Event)>,
    pub state: State,
    pub journal: Vec<Entry>,
    /// The idempotency key and the input of each job that was started.
    pub performed: Vec<(String, Value)>,
    pub outcome: fn(&Job) -> Outcome,
}

impl<'a> Simulation<'a> {
    pub fn new(team: &'a Team, model: &'a dyn Fn(&ModelRequest) -> Reply, seed: u64) -> Self {
        let mut simulation = Self {
            team,
            model,
            random: fastrand::Rng::with_seed(seed),
            in_flight: Vec::new(),
            cache: PlanCache::default(),
            state: State::default(),
            journal: Vec::new(),
            performed: Vec::new(),
            outcome: |job| {
                Outcome::Done(Output::new(
                    ToolStatus::Succeeded,
                    format!("did {}", job.input),
                ))
            },
        };
        simulation.start("hello");
        simulation
    }

    /// Begins the session's next run.
    pub fn start(&mut self, message: &str) {
        let start = Start {
            run: format!("run{}", self.journal.len()).into(),
            agent: self.team[self.team.start].name.clone(),
            message: Arc::new(message.to_owned().into()),
            vars: json!({}),
            state: self.team.state.defaults(),
            marks_redactions: true,
            ..Start::default()
        };
        self.in_flight.clear();
        self.record(Event::Started(start.into()));
    }

    pub fn record(&mut self, event: Event) {
        if matches!(event, Event::Started(_) | Event::Resumed { .. }) {
            self.cache = PlanCache::default();
        }
        self.journal.push(Entry(0, event.clone()));
        self.state.fold(Entry(0, event));
    }

    /// Plans once, and lets one piece of outside work finish if nothing else is due. False once the run has stopped.
    pub fn advance(&mut self) -> bool {
        let Plan { effects, end } = plan(
            self.team,
            &self.state,
            PlanSettings::default(),
            &mut self.cache,
        );
        let uncached = plan(
            self.team,
            &self.state,
            PlanSettings::default(),
            &mut PlanCache::default(),
        );
        assert_eq!(
            (effects.len(), &end),
            (uncached.effects.len(), &uncached.end),
            "the cache changed the plan"
        );

        let has_records = effects
            .iter()
            .any(|effect| matches!(effect, Effect::Record(_)));

        let mut events = Vec::new();
        for effect in effects {
            match effect {
                Effect::Record(event) => events.push(event),
                _ if has_records || end.is_some() => {}
                Effect::ModelRequest(request)
                    if self.in_flight.iter().any(|(id, _)| *id == request.id) => {}
                Effect::ModelRequest(request) => {
                    let reply = (self.model)(&request);
                    let replied = Event::Replied {
                        id: request.id.clone(),
                        reply,
                        ms: 0,
                        hidden_tools: request.prompt.hidden_tools,
                        shows_text: true,
                    };
                    self.in_flight.push((request.id, replied));
                }
                Effect::Perform(job) => {
                    self.performed
                        .push((job.idempotency_key(), (*job.input).clone()));
                    self.in_flight.push((
                        job.id.clone(),
                        Event::AttemptFinished {
                            id: job.id.clone(),
                            outcome: (self.outcome)(&job),
                        },
                    ));
                    events.push(Event::AttemptStarted {
                        id: job.id,
                        process_tag: Some("mark".into()),
                    });
                }
                Effect::ListTools(_) | Effect::Prefetch(_) | Effect::Classify { .. } => {
                    unreachable!("these runs need neither")
                }
            }
        }

        if events.is_empty() && (end.is_some() || self.in_flight.is_empty()) {
            self.record(Event::Stopped {
                error: end.and_then(Result::err),
            });
            return false;
        }
        if events.is_empty() {
            events.push(
                self.in_flight
                    .swap_remove(self.random.usize(..self.in_flight.len()))
                    .1,
            );
        }
        for event in events {
            self.record(event);
        }
        true
    }

    pub fn run(&mut self) -> Report {
        while self.advance() {}
        self.state.report()
    }

    /// Loses the work in flight, and goes on from the journal as it would be read from a store.
    pub fn restart(&mut self) {
        let stored = serde_json::to_string(&self.journal).unwrap();
        self.state = State::of(serde_json::from_str::<Vec<Entry>>(&stored).unwrap());
        self.in_flight.clear();
        self.record(Event::Resumed {
            limits: Default::default(),
        });
    }

    /// Decides every call that waits, and runs on.
    pub fn decide(&mut self, approved: bool) -> Report {
        self.restart();
        for id in self.state.pending.keys().cloned().collect::<Vec<_>>() {
            let decision = Decision {
                approved,
                by: "a test".into(),
                ..Decision::default()
            };
            self.record(Event::Decided { id, decision });
        }
        self.run()
    }

    pub fn inputs(&self) -> Vec<Value> {
        self.performed
            .iter()
            .map(|(_, input)| input.clone())
            .collect()
    }
}
