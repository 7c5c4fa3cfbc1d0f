//! Runs a `simulate` case: a model plays the customer, and the team answers.

use std::future::pending;
use std::sync::Arc;

use super::{Trial, Utterance, merge_reports};
use crate::engine::{RunRequest, Unattended};
use crate::error::Error;
use crate::journal::{Report, State, Status};
use crate::render;
use crate::testing::customer::{self, CustomerTurn, Simulation};
use crate::testing::recorder::RunLabel;
use crate::testing::scripted_host::ScriptedHost;

/// The speaker of the customer's messages.
const CUSTOMER: &str = "Customer";

impl Trial<'_> {
    /// Lets the customer and the team take turns, and checks the whole conversation.
    pub(super) async fn simulate(&mut self, simulation: &Simulation) -> Result<(), Error> {
        let whole = &self.case.turns[0];
        let host = Arc::new(ScriptedHost::new(&whole.decisions));
        let mut customer_state = None;
        let mut heard = simulation.opening();
        let mut answers = Vec::new();

        for number in 1..=simulation.max_turns {
            let turn = self
                .ask_customer(number, &heard, &mut customer_state)
                .await?;
            let Some(message) = turn.message else {
                break;
            };

            let report = self.run_turn(number, Some(&message), &host).await?;
            heard = render::customer_text(&report, &self.engine.team);
            answers.push(heard.clone());
            self.add_to_conversation(CUSTOMER, message);
            self.add_to_conversation(report.last_agent.as_deref().unwrap_or(""), heard.clone());

            let is_over = turn.is_last || !customer_can_reply(&report);
            self.result.reports.push(report);
            if is_over {
                break;
            }
        }

        let Some(mut merged) = self.result.reports.iter().cloned().reduce(merge_reports) else {
            return Err(Error::script(
                "the simulated customer left without a message; give it a `goal` that needs one",
            ));
        };
        // The last answer is usually a goodbye, so a check of the text covers them all.
        if !merged.final_output.is_object() {
            merged.final_output = answers.join("\n\n").into();
        }

        self.result.failures.extend(host.unused_decision_failures());
        self.check_ending(1, whole, &merged);
        match &whole.expect {
            Some(expect) => {
                self.check_expectations(expect, &merged, 0, RunLabel::OverallJudge)
                    .await
            }
            None => Ok(()),
        }
    }

    /// Gives the customer what it has `heard`, in its own conversation, and returns its reply.
    async fn ask_customer(
        &self,
        number: usize,
        heard: &str,
        state: &mut Option<State>,
    ) -> Result<CustomerTurn, Error> {
        let engine = self.direct_engine.as_ref().unwrap_or(&self.engine);
        let heard = if heard.trim().is_empty() {
            "(no reply)"
        } else {
            heard
        };
        let request = RunRequest {
            agent: Some(customer::NAME.into()),
            earlier: state.take(),
            ..self.request(heard)
        };

        let recorder = self.recorder(engine, RunLabel::Customer(number), None)?;
        let run = engine.start_in(recorder, request).await?;
        let driven = run.drive(Arc::new(Unattended), pending()).await;
        if let Some(error) = driven.report.error {
            return Err(Error::new(
                error.kind,
                format!("for the simulated customer, {error}"),
            ));
        }

        *state = Some(driven.state);
        Ok(CustomerTurn::of(&driven.report))
    }

    fn add_to_conversation(&mut self, speaker: &str, text: String) {
        let speaker = speaker.into();
        self.result.conversation.push(Utterance { speaker, text });
    }
}

/// Returns whether the conversation can go on: the turn did not fail, and waits for no approval.
fn customer_can_reply(report: &Report) -> bool {
    match report.status {
        Status::Completed | Status::Blocked => true,
        Status::Paused => report.pending.iter().any(|call| call.is_question),
        _ => false,
    }
}
