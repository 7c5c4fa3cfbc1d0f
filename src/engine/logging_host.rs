//! Reports runs to `tracing`. Messages, arguments and results are left out, but an error or a
//! warning may quote them.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Host, Update};
use crate::journal::{Decision, Detail, PendingCall, Report, RunId, Status, Step, ToolStatus};

/// A host that logs starts, finished steps, retries and warnings. It passes
/// everything on to the front end's host.
pub(super) struct LoggingHost {
    /// The run's id, which every event carries.
    pub run: RunId,
    pub inner: Arc<dyn Host>,
}

#[async_trait]
impl Host for LoggingHost {
    fn update(&self, update: Update) {
        let run = self.run.as_str();

        // Text from outside goes in a field, where a subscriber escapes it.
        match update {
            Update::Started { agent, .. } => tracing::debug!(run, agent, "run started"),
            Update::Step(step) if !step.is_running() => log_step(run, step),
            Update::Retry { reason, wait } => {
                tracing::info!(run, reason, ?wait, "model request retried")
            }
            Update::Warning(warning) => tracing::warn!(run, detail = warning, "run warned"),
            _ => {}
        }
        self.inner.update(update);
    }

    async fn decide(&self, pending: &PendingCall) -> Option<Decision> {
        self.inner.decide(pending).await
    }

    async fn prompt_user(&self, question: &str) -> Option<String> {
        self.inner.prompt_user(question).await
    }

    fn shows_text(&self) -> bool {
        self.inner.shows_text()
    }
}

fn log_step(run: &str, step: &Step) {
    let Step { agent, ms, .. } = step;

    match &step.detail {
        Detail::Model { model, .. } => tracing::debug!(run, agent, model, ms, "model replied"),
        Detail::Fault { model, error } => {
            tracing::warn!(run, agent, model, error, "model request failed")
        }
        Detail::Handoff { to, .. } => tracing::debug!(run, agent, to, "handed off"),
        Detail::Tool { name, error, .. } => match error {
            Some(ToolStatus::Failed) => tracing::warn!(run, agent, tool = name, ms, "tool failed"),
            Some(ToolStatus::Unknown) => {
                tracing::warn!(run, agent, tool = name, ms, "tool's outcome unknown")
            }
            _ => tracing::debug!(run, agent, tool = name, ms, "tool returned"),
        },
        Detail::Guardrail { name, tripped, .. } => {
            tracing::debug!(run, agent, guardrail = name, tripped, "guardrail checked")
        }
        Detail::Approval {
            name, approved, by, ..
        } => tracing::info!(run, tool = name, approved, by, "call decided"),
        Detail::Summary { messages, .. } => {
            tracing::debug!(run, agent, messages, "conversation summarised")
        }
        Detail::State { changes, error } => {
            let fields = changes.keys().cloned().collect::<Vec<_>>().join(",");
            tracing::debug!(
                run,
                agent,
                fields,
                refused = error.is_some(),
                "state written"
            )
        }
        Detail::Skipped { name, error } => match error {
            Some(error) => tracing::warn!(run, agent, step = name, error, "failed step skipped"),
            None => tracing::debug!(run, agent, step = name, "step skipped"),
        },
        Detail::NotRouted { reason, .. } => tracing::debug!(run, agent, %reason, "not routed"),
        Detail::EditRefused { name, .. } => tracing::info!(run, tool = name, "edit refused"),
        Detail::Correction { .. } => tracing::debug!(run, agent, "model corrected"),
    }
}

/// Logs how a run stopped. `ms` is its active time.
pub(super) fn log_stop(report: &Report, ms: u64) {
    let run = report.run.as_deref();
    let status = report.status.name();
    let agent = report.last_agent.as_deref();
    let tokens = report.usage.total_tokens();

    match (&report.error, report.status) {
        (Some(error), Status::Failed | Status::Invalid) => {
            tracing::error!(
                run,
                status,
                agent,
                tokens,
                ms,
                error = error.message,
                "run failed"
            );
        }
        _ => tracing::info!(run, status, agent, tokens, ms, "run stopped"),
    }
}
