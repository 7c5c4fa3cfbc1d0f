//! `a2a`: a remote agent as a tool, over either HTTP binding of A2A 1.0.

use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Method, Url};
use serde_json::{Value, json};

use super::http::{self, Request};
use crate::journal::{Outcome, Output, ToolStatus};
use crate::net::{self, Net};
use crate::planner::Job;
use crate::team::{Http, as_text};
use crate::text;

const CARD: &str = "/.well-known/agent-card.json";
const POLL: Duration = Duration::from_millis(250);

pub(super) async fn run(agent: &Http, timeout: Duration, job: &Job, net: &Net) -> Outcome {
    match tokio::time::timeout(timeout, converse(agent, job, net)).await {
        Ok(Ok(answer)) => Outcome::Done(Output::new(ToolStatus::Succeeded, answer)),
        Ok(Err(outcome)) => outcome,
        Err(_) => super::timed_out(timeout),
    }
}

async fn converse(agent: &Http, job: &Job, net: &Net) -> Result<String, Outcome> {
    let remote = Remote::find(agent, job, net).await?;
    let part = job.input["message"]
        .as_str()
        .map_or_else(|| json!({"data": job.input}), |text| json!({"text": text}));
    let mut message =
        json!({"messageId": job.idempotency_key(), "role": "ROLE_USER", "parts": [part]});
    let mut task = Value::Null;
    if let Some(id) = job.input["task"].as_str().filter(|id| !id.is_empty()) {
        task = remote.task(id).await?;
        (message["taskId"], message["contextId"]) = (id.into(), task["contextId"].clone());
    }
    // A task that asks nothing is only looked at.
    if task.is_null() || state(&task) == "INPUT_REQUIRED" {
        let mut reply = remote
            .call(
                "SendMessage",
                &["message:send"],
                json!({"message": message}),
            )
            .await?;
        if reply["message"].is_object() {
            return words(&reply["message"]);
        }
        task = reply["task"].take();
    }
    while matches!(state(&task), "SUBMITTED" | "WORKING") {
        tokio::time::sleep(POLL).await;
        let lost = |_| {
            Outcome::Unknown("the remote agent took the task, and then stopped answering".into())
        };
        task = remote
            .task(task["id"].as_str().unwrap_or(""))
            .await
            .map_err(lost)?;
    }
    let note = words(&task["status"]["message"])?;
    match (
        state(&task),
        task["artifacts"]
            .as_array()
            .filter(|artifacts| !artifacts.is_empty()),
    ) {
        ("COMPLETED", Some(artifacts)) => Ok(artifacts
            .iter()
            .map(words)
            .collect::<Result<Vec<_>, _>>()?
            .join("\n\n")),
        ("COMPLETED", None) => Ok(note),
        ("INPUT_REQUIRED", _) => Ok(format!(
            "{note}\n[The remote agent is waiting. To reply, call again with task: {}]",
            task["id"]
        )),
        ("AUTH_REQUIRED", _) => Ok(format!(
            "{note}\n[It is not done yet. To see how it stands later, call again with task: {}]",
            task["id"]
        )),
        ("", _) => Err(Outcome::Unknown(
            "the remote agent's reply is neither a message nor a task".into(),
        )),
        (other, _) => Err(Outcome::PermanentError(format!(
            "the remote agent's task ended as {}: {note}",
            other.to_lowercase()
        ))),
    }
}

fn state(task: &Value) -> &str {
    task["status"]["state"]
        .as_str()
        .unwrap_or("")
        .trim_start_matches("TASK_STATE_")
}

/// The parts of a message or an artifact. Nothing, if one of them is a file.
pub fn text_of(holder: &Value) -> Option<String> {
    let parts = holder["parts"].as_array().into_iter().flatten();
    parts
        .map(|part| part.get("text").or(part.get("data")).cloned().map(as_text))
        .collect()
}

fn words(holder: &Value) -> Result<String, Outcome> {
    text_of(holder).ok_or_else(|| {
        Outcome::PermanentError(
            "the remote agent answered with a file, which cannot be passed on".into(),
        )
    })
}

struct Remote<'a> {
    url: Url,
    headers: HeaderMap,
    is_json_rpc: bool,
    net: &'a Net,
}

impl<'a> Remote<'a> {
    async fn find(agent: &Http, job: &Job, net: &'a Net) -> Result<Self, Outcome> {
        let (mut url, mut headers) = http::place(agent, job).map_err(Outcome::PermanentError)?;
        headers.insert("a2a-version", HeaderValue::from_static("1.0"));
        if !url.path().ends_with(".json") {
            url.set_path(&format!("{}{CARD}", url.path().trim_end_matches('/')));
        }
        let remote = Self {
            url,
            headers,
            is_json_rpc: false,
            net,
        };
        let card =
            remote
                .exchange(remote.url.clone(), None)
                .await
                .map_err(|outcome| match outcome {
                    Outcome::PermanentError(why) => {
                        Outcome::PermanentError(format!("no agent card was found: {why}"))
                    }
                    Outcome::Unknown(why) => Outcome::TransientError(why),
                    other => other,
                })?;
        let is_spoken = |it: &&Value| {
            matches!(
                it["protocolBinding"].as_str(),
                Some("HTTP+JSON" | "JSONRPC")
            ) && !it["protocolVersion"]
                .as_str()
                .is_some_and(|version| version.starts_with("0."))
        };
        let interface = card["supportedInterfaces"]
            .as_array()
            .and_then(|all| all.iter().find(is_spoken));
        let interface = interface.ok_or_else(|| {
            Outcome::PermanentError(
                "the agent's card offers A2A 1.0 over neither HTTP+JSON nor JSON-RPC".into(),
            )
        })?;
        let url =
            net::url(interface["url"].as_str().unwrap_or("")).map_err(Outcome::PermanentError)?;
        // The headers hold credentials for the host that the team named.
        if url.origin() != remote.url.origin() {
            return Err(Outcome::PermanentError(format!(
                "the agent's card points to another host, {}; name that one under `a2a`",
                net::shown(&url)
            )));
        }
        Ok(Self {
            url,
            is_json_rpc: interface["protocolBinding"] == "JSONRPC",
            ..remote
        })
    }

    async fn task(&self, id: &str) -> Result<Value, Outcome> {
        self.call("GetTask", &["tasks", id], json!({"id": id}))
            .await
    }

    async fn call(&self, method: &str, path: &[&str], params: Value) -> Result<Value, Outcome> {
        let mut url = self.url.clone();
        if !self.is_json_rpc {
            url.path_segments_mut()
                .iter_mut()
                .for_each(|segments| _ = segments.pop_if_empty().extend(path));
            return self
                .exchange(url, (method != "GetTask").then_some(params))
                .await;
        }
        let mut reply = self
            .exchange(
                url,
                Some(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})),
            )
            .await?;
        match reply["error"]["message"].as_str() {
            Some(why) => Err(Outcome::PermanentError(format!(
                "the remote agent refused: {why}"
            ))),
            None => Ok(reply["result"].take()),
        }
    }

    async fn exchange(&self, url: Url, body: Option<Value>) -> Result<Value, Outcome> {
        let (method, place) = (
            if body.is_some() {
                Method::POST
            } else {
                Method::GET
            },
            net::shown(&url),
        );
        let response = http::follow_redirects(
            Request {
                method,
                url,
                headers: self.headers.clone(),
                body,
            },
            self.net,
        )
        .await?;
        match http::read(response, false).await {
            Outcome::Done(output) => serde_json::from_str(&output.text)
                .ok()
                .filter(Value::is_object)
                .ok_or_else(|| {
                    Outcome::Unknown(format!(
                        "{place} sent no JSON object: {}",
                        text::excerpt(&output.text, 200)
                    ))
                }),
            other => Err(other),
        }
    }
}
