//! The conversation of an OpenAI client that names no session, and so sends all of it with each request.
//!
//! Of each exchange the store has a note: which run gave the answer, and which agent.

use serde_json::Value;

use super::error::ApiError;
use crate::engine::ClaimedRun;
use crate::error::Error;
use crate::journal::{AgentMessage, Message, Report, Status};
use crate::serve::Service;
use crate::serve::service::{Order, Refusal};
use crate::store::{Filter, KvEntry};

pub(super) fn text_of(message: &Value) -> Result<String, ApiError> {
    let Some(parts) = message["content"].as_array() else {
        return Ok(message["content"].as_str().unwrap_or("").into());
    };

    let texts: Option<Vec<_>> = parts.iter().map(|part| part["text"].as_str()).collect();
    let texts = texts.ok_or_else(|| {
        ApiError::invalid("this endpoint takes text only; leave out images, audio and files")
    })?;
    Ok(texts.join("\n"))
}

/// Fills in the order's history, and the agent that is listening.
pub(super) async fn recall(
    service: &Service,
    earlier: &[Value],
    order: &mut Order,
) -> Result<(), ApiError> {
    let team = &service.engine.team;
    let is_guarded = team
        .all_checks()
        .any(|checks| !checks.input_guardrails.is_empty());

    // A greeting that the client put first is no turn of this team's.
    order.lacks_earlier_calls = earlier.iter().any(|message| message["role"] == "user");
    if order.lacks_earlier_calls && team.offers_depend_on_calls() {
        return Err(ApiError::invalid(
            "a `when` of this team reads `calls`, which only a session keeps; send `metadata.session` or X-Crumb-Session",
        ));
    }

    let mut unanswered = Vec::new();
    let mut last_exchange = None;
    for message in earlier {
        if message["role"] == "user" {
            unanswered.push(text_of(message)?);
        }
        if message["role"] != "assistant" {
            continue;
        }

        let answer = text_of(message)?;
        let mut asked = std::mem::take(&mut unanswered);
        let note = service
            .store
            .kv_get(&note_name(
                service,
                asked.last().map_or("", String::as_str),
                &answer,
            ))
            .await?;

        // A client sends a blocked message again with the next one, and that must not get it through.
        if is_guarded {
            let Some(vouched) = asked.pop().filter(|_| note.is_some()) else {
                continue;
            };
            asked = vec![vouched];
        }
        if let Some(KvEntry { run, value: agent }) = note {
            order.agent = Some(agent)
                .filter(|agent| team.find(agent).is_ok())
                .or(order.agent.take());
            last_exchange = Some((run, answer.clone()));
        }
        order.history.extend(asked.into_iter().map(Message::user));
        order.history.push(Message::Agent(
            AgentMessage {
                text: answer,
                ..AgentMessage::default()
            }
            .into(),
        ));
    }
    order.history.extend(
        unanswered
            .into_iter()
            .filter(|_| !is_guarded)
            .map(Message::user),
    );

    match last_exchange {
        Some((run, answer)) => Ok(settle_pause(service, &run, &answer).await?),
        None => Ok(()),
    }
}

/// Keeps the last run from going on beside the new one, where both could make the same call.
async fn settle_pause(service: &Service, run: &str, answer: &str) -> Result<(), Refusal> {
    let summary = service.store.runs(Filter::Run(run.into()), 1).await?.pop();
    let Some(summary) = summary.filter(|it| it.session.is_none()) else {
        return Ok(());
    };

    // Another conversation may have had the very same exchange, unless the answer names its run.
    match summary.status {
        Status::Paused if answer.contains(run) => return Err(Refusal::Paused),
        Status::Running if answer.contains(run) => {
            return Err(Error::busy(
                "the last message is still being worked on; try again shortly",
            )
            .into());
        }
        _ => {}
    }

    if summary
        .pending
        .iter()
        .any(|call| call.is_question && answer.trim_end().ends_with(call.reason.trim()))
    {
        let paused = ClaimedRun::claim(&service.store, run).await?;
        if paused.state.status() == Status::Paused {
            paused
                .cancel(
                    &service.engine,
                    "its question was answered in a new request",
                )
                .await?;
        }
    }
    Ok(())
}

pub(super) async fn remember(service: &Service, question: &str, answer: &str, report: &Report) {
    if let (Some(run), Some(agent)) = (report.run.clone(), report.last_agent.clone()) {
        let _ = service
            .store
            .kv_set(
                &note_name(service, question, answer),
                KvEntry { run, value: agent },
            )
            .await;
    }
}

fn note_name(service: &Service, question: &str, answer: &str) -> String {
    service.note_name("exchange", &[question.trim(), answer.trim()])
}
