//! Adds to a session between its runs: what staff do, and a message that must wait.

use std::sync::Arc;
use std::time::Instant;

use super::resume::{CLAIM_POLL_INTERVAL, CLAIM_TIMEOUT};
use super::{ClaimedRun, Engine, now};
use crate::error::{Cause, Error};
use crate::journal::{Event, StaffAction, StaffActionKind, State, Status};
use crate::store::{self, Filter, Store};
use crate::team::{Checks, Judge, Messages};

/// The most messages that a session holds during a pause.
const MAX_HELD_MESSAGES: usize = 20;

impl ClaimedRun {
    /// Claims and loads the latest run of a session, waiting while a run is at work in it.
    pub async fn claim_session(
        store: &Arc<dyn Store>,
        team: &str,
        name: &str,
    ) -> Result<Self, Error> {
        let lock_key = store::lock_key(team, Some(name), "");
        let started = Instant::now();

        let claim = loop {
            if let Some(claim) = store.claim(&lock_key).await? {
                break claim;
            }
            if started.elapsed() > CLAIM_TIMEOUT {
                return Err(Error::busy(format!(
                    "the session `{name}` is in use by a run; try again"
                )));
            }
            tokio::time::sleep(CLAIM_POLL_INTERVAL).await;
        };

        let filter = Filter::Session {
            team: team.into(),
            name: name.into(),
        };
        let state = State::of(store.entries(filter).await?);
        if state.root().is_none() {
            return Err(Error::usage(format!(
                "the session `{name}` has no message yet"
            )));
        }
        Ok(Self::new(state, store.clone(), claim))
    }

    /// Stores what the member of staff `by` does with the session, unless it repeats a `key`.
    pub async fn act_as_staff(
        self,
        engine: &Arc<Engine>,
        mut kind: StaffActionKind,
        by: String,
        key: Option<String>,
    ) -> Result<(), Error> {
        if self.has_used(&key) {
            return Ok(());
        }

        let is_taken = self.state.takeover.is_some();
        match &mut kind {
            StaffActionKind::Reply(_) if !is_taken => {
                let error =
                    Error::busy("the agents have this session, and staff have not taken it");
                return Err(error.caused_by(Cause::NotTaken));
            }
            StaffActionKind::Release(_) if !is_taken => {
                return Err(Error::busy("the agents have this session already"));
            }
            StaffActionKind::Reply(text) if text.trim().is_empty() => {
                return Err(Error::usage("the reply is empty"));
            }
            StaffActionKind::Release(Some(name)) => {
                let agent = &engine.team[engine.team.find(name)?];
                if agent.is_human {
                    return Err(Error::usage(format!(
                        "{name} is a person; release it to an agent"
                    )));
                }
                name.clone_from(&agent.name);
            }
            _ => {}
        }

        let time = now();
        let action = StaffAction {
            kind,
            by,
            time,
            key,
        };
        self.append(engine, Event::StaffActed(action)).await?;
        Ok(())
    }

    /// Keeps a user's message for a later run. Staff read it at once, so it must pass the team's
    /// patterns now. The other guardrails judge it when it is delivered.
    pub async fn hold_message(
        self,
        engine: &Arc<Engine>,
        text: String,
        key: Option<String>,
    ) -> Result<(), Error> {
        if self.has_used(&key) {
            return Ok(());
        }
        if text.trim().is_empty() {
            return Err(Error::usage("the message is empty"));
        }
        if self.state.held_messages.len() >= MAX_HELD_MESSAGES {
            return Err(Error::busy(format!(
                "{MAX_HELD_MESSAGES} messages are waiting already; please wait for the reply"
            )));
        }
        check_patterns(&engine.team.checks, &text)?;

        let time = now();
        let event = Event::MessageHeld { text, time, key };
        let mut run = self.append(engine, event).await?;

        if run.state.takeover.is_some() {
            let mut report = run.state.report();
            report.status = Status::Escalated;
            run.run_notification_hooks(&report).await;
        }
        Ok(())
    }

    fn has_used(&self, key: &Option<String>) -> bool {
        key.as_ref()
            .is_some_and(|key| self.state.used_keys.contains(key))
    }
}

fn check_patterns(checks: &Checks, text: &str) -> Result<(), Error> {
    for guardrail in &checks.input_guardrails {
        if let Judge::Pattern(pattern) = &guardrail.judge
            && pattern.is_match(text)
        {
            let message = guardrail.message.as_deref();
            return Err(Error::guardrail(message.unwrap_or(Messages::BLOCKED)));
        }
    }
    Ok(())
}
