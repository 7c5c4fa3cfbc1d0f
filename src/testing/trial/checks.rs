//! Checks a trial's turns against what its case expects.

use std::future::pending;
use std::sync::Arc;

use serde_json::json;

use super::{Trial, live_world};
use crate::engine::{RunRequest, Unattended, World};
use crate::error::{Error, ErrorKind};
use crate::journal::{Report, Status, ToolList};
use crate::sync::lock;
use crate::team::{Server, names};
use crate::testing::case::Turn;
use crate::testing::expectation::{AssertionFailure, Expectations, Rubric};
use crate::testing::recorder::RunLabel;
use crate::testing::{judge, steps};
use crate::text;
use crate::yaml::{Problem, Span};

impl Trial<'_> {
    /// Checks what every turn implies: its status, and that a direct call did not fail.
    pub(super) fn check_ending(&mut self, number: usize, turn: &Turn, report: &Report) {
        let case = self.case;
        let is_last = number == case.turns.len();
        let expect = match &turn.expect {
            None if is_last => case.overall.as_ref(),
            own => own.as_ref(),
        };

        // A turn that expects nothing may pause, if a later one is there to continue it.
        let is_continued = expect.is_none() && report.status == Status::Paused && !is_last;
        if !is_continued {
            self.check_status(report, expect, &turn.span);
        }

        if case.call.is_some()
            && !expect.is_some_and(Expectations::expects_error)
            && let Some(message) = steps::direct_call_error(report)
        {
            let expected = "a result; to expect an error, add `error_contains`";
            let failure = AssertionFailure::new(&turn.span, "call", expected, message);
            self.result.failures.push(failure);
        }
    }

    /// Checks that a turn completed, or ended as `expect` says. An error in the script never counts
    /// as the expected ending.
    fn check_status(&mut self, report: &Report, expect: Option<&Expectations>, turn_span: &Span) {
        let (expected, span) = match expect {
            Some(expect) => (expect.status, &expect.span),
            None => (Status::Completed, turn_span),
        };
        let has_script_error = report
            .error
            .as_ref()
            .is_some_and(|error| error.kind == ErrorKind::Script);

        if report.status != expected || has_script_error {
            let actual = describe_status(report);
            let failure = AssertionFailure::new(span, "status", expected.name(), &actual);
            self.result.failures.push(failure);
        }
    }

    /// Checks an `expect` block against a report and the model requests from `first_request` on.
    pub(super) async fn check_expectations(
        &mut self,
        expect: &Expectations,
        report: &Report,
        first_request: usize,
        judge_label: RunLabel,
    ) -> Result<(), Error> {
        let failures = expect.failures(report, &lock(&self.log).requests[first_request..]);
        self.result.failures.extend(failures);

        if let Some(expected) = &expect.last_agent
            && let Some(actual) = &report.last_agent
        {
            self.result.routes.push((expected.clone(), actual.clone()));
        }

        if let Some(rubric) = &expect.rubric {
            self.check_rubric(rubric, report, judge_label).await?;
        }
        Ok(())
    }

    /// Asks the judge agent whether the final output meets a rubric.
    async fn check_rubric(
        &mut self,
        rubric: &Rubric,
        report: &Report,
        label: RunLabel,
    ) -> Result<(), Error> {
        let Some(engine) = &self.direct_engine else {
            return Ok(());
        };

        let turns_so_far = self.case.turns.iter().take(self.result.reports.len() + 1);
        let user_messages: Vec<_> = turns_so_far.filter_map(|turn| turn.user.as_ref()).collect();
        let message = match self.case.simulation {
            Some(_) => json!({"rubric": rubric.text, "conversation": self.result.conversation}),
            None => json!({
                "rubric": rubric.text,
                "user_messages": user_messages,
                "answer": report.final_output,
            }),
        };
        let request = RunRequest {
            agent: Some(judge::NAME.into()),
            ..self.request(&message.to_string())
        };

        let recorder = self.recorder(engine, label, None)?;
        let run = engine.start_in(recorder, request).await?;
        let judgement = run.drive(Arc::new(Unattended), pending()).await.report;

        if judgement.final_output["pass"] != true {
            let reason = match &judgement.error {
                Some(error) => error.message.as_str(),
                None => judgement.final_output["reason"].as_str().unwrap_or(""),
            };
            let failure = AssertionFailure::new(&rubric.span, "judge", &rubric.text, reason);
            self.result.failures.push(failure);
        }
        Ok(())
    }

    /// Checks that the servers have every tool that the case names and the team's files do not.
    /// Otherwise a misspelled name under `not_called` would pass for ever.
    pub(super) async fn check_server_tools(&self) -> Result<(), Error> {
        if self.case.server_tools.is_empty() {
            return Ok(());
        }

        let team = &self.case.engine.team;
        let mut tool_names = Vec::new();
        let mut qualified_names = Vec::new();
        for server in &team.servers {
            let is_used = team
                .agents
                .iter()
                .flat_map(|agent| &agent.servers)
                .any(|used| used.server == server.id);
            if !is_used {
                continue;
            }

            let tool_list = self.tool_list(server).await?;
            for tool in tool_list.resolve(team, server)?.iter() {
                let qualified = format!("{}__{}", server.name, tool.own_name());
                tool_names.push(tool.name().to_owned());
                qualified_names.push(names::legal(&qualified));
            }
        }

        let is_known = |name: &String| tool_names.contains(name) || qualified_names.contains(name);
        let mut named_tools = self.case.server_tools.iter();
        let Some(unknown) = named_tools.find(|tool| !is_known(&tool.name)) else {
            return Ok(());
        };

        let candidates = team
            .all_tools()
            .map(|tool| tool.name())
            .chain(tool_names.iter().map(String::as_str));
        let help = text::suggest(&unknown.name, candidates);
        let message = format!("the team has no tool `{}`", unknown.name);
        Err(Problem::new(&unknown.span, message, help).into())
    }

    /// Returns a server's tools as the run listed them, or lists them now if it did not.
    async fn tool_list(&self, server: &Server) -> Result<Arc<ToolList>, Error> {
        if let Some(state) = &self.state
            && let Some(tool_list) = state.tool_list(&server.name)
        {
            return Ok(tool_list.clone());
        }

        // A direct call has no recording, so it asks the real server.
        let engine = &self.engine;
        let offline_world = match self.scripted_world() {
            None if self.case.call.is_some() => Some(live_world(engine)),
            scripted => scripted,
        };
        let mut recorder = self.recorder(engine, RunLabel::ToolNames, offline_world)?;
        recorder.list_tools(server.id).await
    }
}

/// Returns a report's status, followed by its error and the calls that wait.
fn describe_status(report: &Report) -> String {
    let mut reasons = Vec::new();
    if let Some(error) = &report.error {
        reasons.push(error.message.clone());
    }
    for call in &report.pending {
        reasons.push(format!(
            "{} waits for a decision; add it to `approve` or `reject`",
            call.tool
        ));
    }

    let description = format!("{}: {}", report.status.name(), reasons.join("; "));
    description.trim_end_matches(": ").to_owned()
}
