//! The conversation of an OpenAI client that names no session, and so sends it with each request.
//!
//! For each exchange of a question and an answer, the store's key-value table says which run and
//! which agent gave the answer.

use super::chat_request::{ChatMessage, ChatRole};
use super::error::ApiError;
use crate::engine::ClaimedRun;
use crate::error::Error;
use crate::journal::{AgentMessage, Message, PendingCall, Report, RunId, Status};
use crate::serve::Service;
use crate::serve::submission::{Refusal, Submission};
use crate::store::KvEntry;

/// Fills in the submission's history, and the agent that is listening, from the earlier messages.
pub(super) async fn recall(
    service: &Service,
    earlier: &[ChatMessage],
    submission: &mut Submission,
) -> Result<(), ApiError> {
    let team = &service.engine.team;
    let is_guarded = team
        .all_checks()
        .any(|checks| !checks.input_guardrails.is_empty());

    // A greeting that the client put first is no turn of this team's.
    submission.lacks_earlier_calls = earlier.iter().any(|message| message.role == ChatRole::User);
    if submission.lacks_earlier_calls && team.offers_depend_on_calls() {
        return Err(ApiError::invalid(
            "a `when` of this team reads `calls`, which only a session keeps; \
             send `metadata.session` or X-Crumb-Session",
        ));
    }

    if submission.lacks_earlier_calls && !team.state.is_empty() {
        return Err(ApiError::invalid(
            "this team has `state`, which only a session keeps; \
             send `metadata.session` or X-Crumb-Session",
        ));
    }

    let mut unanswered = Vec::new();
    let mut last_exchange = None;
    for message in earlier {
        let answer = match message.role {
            ChatRole::User => {
                unanswered.push(message.text()?);
                continue;
            }
            ChatRole::Assistant => message.text()?,
            ChatRole::Other => continue,
        };

        let mut questions = std::mem::take(&mut unanswered);
        let key = exchange_key(
            service,
            questions.last().map_or("", String::as_str),
            &answer,
        );
        let exchange = service.store.kv_get(&key).await?;

        // A client sends a blocked message again with the next one, and that must not get it
        // through. So only a question that this team has answered is kept.
        if is_guarded {
            match questions.pop() {
                Some(answered) if exchange.is_some() => questions = vec![answered],
                _ => continue,
            }
        }

        if let Some(KvEntry { run, value: agent }) = exchange {
            // With no session, no person could answer or release the conversation.
            if team.find(&agent).is_ok_and(|id| !team[id].is_human) {
                submission.agent = Some(agent);
            }
            last_exchange = Some((run, answer.clone()));
        }

        let answer = AgentMessage {
            text: answer,
            ..AgentMessage::default()
        };
        submission
            .history
            .extend(questions.into_iter().map(Message::user));
        submission.history.push(Message::Agent(answer.into()));
    }

    if !is_guarded {
        submission
            .history
            .extend(unanswered.into_iter().map(Message::user));
    }
    if let Some((run, answer)) = last_exchange {
        settle_last_run(service, &run, &answer).await?;
    }
    Ok(())
}

/// Keeps the last run from going on beside the new one, where both could make the same call.
async fn settle_last_run(service: &Service, run: &RunId, answer: &str) -> Result<(), Refusal> {
    let summary = service.find_run(run).await?;
    let Some(summary) = summary.filter(|summary| summary.session.is_none()) else {
        return Ok(());
    };

    // Another conversation may have had the very same exchange, unless the answer names its run.
    match summary.status {
        Status::Paused if answer.contains(run.as_str()) => return Err(Refusal::Paused),
        Status::Running if answer.contains(run.as_str()) => {
            let message = "the last message is still being worked on; try again shortly";
            return Err(Error::busy(message).into());
        }
        _ => {}
    }

    let was_asked =
        |call: &PendingCall| call.is_question && answer.trim_end().ends_with(call.reason.trim());
    if summary.pending.iter().any(was_asked) {
        let claimed = ClaimedRun::claim(&service.store, run).await?;
        if claimed.state.status() == Status::Paused {
            let reason = "its question was answered in a new request";
            claimed.cancel(&service.engine, reason).await?;
        }
    }
    Ok(())
}

/// Stores which run and which agent answered a question, for the client's next request.
pub(super) async fn remember(service: &Service, question: &str, answer: &str, report: &Report) {
    if let (Some(run), Some(agent)) = (report.run.clone(), report.last_agent.clone()) {
        let key = exchange_key(service, question, answer);
        let entry = KvEntry { run, value: agent };
        let _ = service.store.kv_set(&key, entry).await;
    }
}

fn exchange_key(service: &Service, question: &str, answer: &str) -> String {
    service.kv_key("exchange", &[question.trim(), answer.trim()])
}
