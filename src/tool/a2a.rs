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

const AGENT_CARD_PATH: &str = "/.well-known/agent-card.json";
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Sends the job's input to a remote agent, and waits for its answer.
pub(super) async fn run(agent: &Http, timeout: Duration, job: &Job, net: &Net) -> Outcome {
    let Ok(result) = tokio::time::timeout(timeout, call_agent(agent, job, net)).await else {
        return super::timed_out(timeout);
    };
    match result {
        Ok(answer) => Outcome::Done(Output::new(ToolStatus::Succeeded, answer)),
        Err(outcome) => outcome,
    }
}

/// Starts a task, or continues the one that the input names, and polls it until it stops working.
async fn call_agent(agent: &Http, job: &Job, net: &Net) -> Result<String, Outcome> {
    let remote = RemoteAgent::discover(agent, job, net).await?;

    let part = match job.input["message"].as_str() {
        Some(text) => json!({"text": text}),
        None => json!({"data": job.input}),
    };
    let mut message =
        json!({"messageId": job.idempotency_key(), "role": "ROLE_USER", "parts": [part]});

    let mut task = Value::Null;
    if let Some(id) = job.input["task"].as_str().filter(|id| !id.is_empty()) {
        task = remote.get_task(id).await?;
        message["taskId"] = id.into();
        message["contextId"] = task["contextId"].clone();
    }

    // An existing task that needs no input is only polled.
    if task.is_null() || state(&task) == "INPUT_REQUIRED" {
        let params = json!({"message": message});
        let mut reply = remote
            .call("SendMessage", &["message:send"], params)
            .await?;
        if reply["message"].is_object() {
            return require_text(&reply["message"]);
        }
        task = reply["task"].take();
    }

    while matches!(state(&task), "SUBMITTED" | "WORKING") {
        tokio::time::sleep(POLL_INTERVAL).await;
        let id = task["id"].as_str().unwrap_or("");
        task = remote.get_task(id).await.map_err(|_| {
            Outcome::Unknown("the remote agent took the task, and then stopped answering".into())
        })?;
    }
    task_result(&task)
}

/// Returns what to tell the model about a task that has ended or is waiting.
fn task_result(task: &Value) -> Result<String, Outcome> {
    let status_message = require_text(&task["status"]["message"])?;

    match state(task) {
        "COMPLETED" => match task["artifacts"].as_array() {
            Some(artifacts) if !artifacts.is_empty() => {
                let texts: Result<Vec<_>, _> = artifacts.iter().map(require_text).collect();
                Ok(texts?.join("\n\n"))
            }
            _ => Ok(status_message),
        },
        "INPUT_REQUIRED" => Ok(format!(
            "{status_message}\n[The remote agent is waiting. To reply, call again with task: {}]",
            task["id"]
        )),
        "AUTH_REQUIRED" => Ok(format!(
            "{status_message}\n[It is not done yet. \
             To see how it stands later, call again with task: {}]",
            task["id"]
        )),
        "" => Err(Outcome::Unknown(
            "the remote agent's reply is neither a message nor a task".into(),
        )),
        other => Err(Outcome::PermanentError(format!(
            "the remote agent's task ended as {}: {status_message}",
            other.to_lowercase()
        ))),
    }
}

/// Returns a task's state without its `TASK_STATE_` prefix, or "" if it has none.
fn state(task: &Value) -> &str {
    task["status"]["state"]
        .as_str()
        .unwrap_or("")
        .trim_start_matches("TASK_STATE_")
}

/// Joins the text and data parts of a message or an artifact. Returns None if a part is a file.
pub fn text_of(holder: &Value) -> Option<String> {
    let parts = holder["parts"].as_array().into_iter().flatten();
    parts
        .map(|part| part.get("text").or(part.get("data")).cloned().map(as_text))
        .collect()
}

/// Like [`text_of`], but a file is a permanent error.
fn require_text(holder: &Value) -> Result<String, Outcome> {
    text_of(holder).ok_or_else(|| {
        Outcome::PermanentError(
            "the remote agent answered with a file, which cannot be passed on".into(),
        )
    })
}

/// Returns whether an interface of an agent card offers A2A 1.0 over an HTTP binding.
fn is_supported(interface: &Value) -> bool {
    let binding = interface["protocolBinding"].as_str();
    let version = interface["protocolVersion"].as_str().unwrap_or("");
    matches!(binding, Some("HTTP+JSON" | "JSONRPC")) && !version.starts_with("0.")
}

/// The endpoint of a remote agent.
struct RemoteAgent<'a> {
    url: Url,
    headers: HeaderMap,
    /// Whether the endpoint uses the JSON-RPC binding rather than HTTP+JSON.
    is_json_rpc: bool,
    net: &'a Net,
}

impl<'a> RemoteAgent<'a> {
    /// Fetches the agent's card, and picks the first interface that this client supports.
    async fn discover(agent: &Http, job: &Job, net: &'a Net) -> Result<Self, Outcome> {
        let (mut url, mut headers) =
            http::url_and_headers(agent, job).map_err(Outcome::PermanentError)?;
        headers.insert("a2a-version", HeaderValue::from_static("1.0"));
        if !url.path().ends_with(".json") {
            let base = url.path().trim_end_matches('/');
            url.set_path(&format!("{base}{AGENT_CARD_PATH}"));
        }
        let card_endpoint = Self {
            url,
            headers,
            is_json_rpc: false,
            net,
        };
        let card = card_endpoint.fetch_card().await?;

        let mut interfaces = card["supportedInterfaces"].as_array().into_iter().flatten();
        let Some(interface) = interfaces.find(|interface| is_supported(interface)) else {
            return Err(Outcome::PermanentError(
                "the agent's card offers A2A 1.0 over neither HTTP+JSON nor JSON-RPC".into(),
            ));
        };

        let url =
            net::url(interface["url"].as_str().unwrap_or("")).map_err(Outcome::PermanentError)?;
        // The headers hold credentials for the host that the team named.
        if url.origin() != card_endpoint.url.origin() {
            return Err(Outcome::PermanentError(format!(
                "the agent's card points to another host, {}; name that one under `a2a`",
                net::display_url(&url)
            )));
        }
        Ok(Self {
            url,
            is_json_rpc: interface["protocolBinding"] == "JSONRPC",
            ..card_endpoint
        })
    }

    async fn fetch_card(&self) -> Result<Value, Outcome> {
        let card = self.exchange(self.url.clone(), None).await;
        card.map_err(|outcome| match outcome {
            Outcome::PermanentError(reason) => {
                Outcome::PermanentError(format!("no agent card was found: {reason}"))
            }
            // No message has been sent yet, so a retry is safe.
            Outcome::Unknown(reason) => Outcome::TransientError(reason),
            other => other,
        })
    }

    async fn get_task(&self, id: &str) -> Result<Value, Outcome> {
        self.call("GetTask", &["tasks", id], json!({"id": id}))
            .await
    }

    /// Calls an operation, which JSON-RPC names by `method` and HTTP+JSON by `path`.
    async fn call(&self, method: &str, path: &[&str], params: Value) -> Result<Value, Outcome> {
        let mut url = self.url.clone();
        if !self.is_json_rpc {
            if let Ok(mut segments) = url.path_segments_mut() {
                segments.pop_if_empty().extend(path);
            }
            let body = (method != "GetTask").then_some(params);
            return self.exchange(url, body).await;
        }

        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let mut reply = self.exchange(url, Some(body)).await?;
        match reply["error"]["message"].as_str() {
            Some(reason) => Err(Outcome::PermanentError(format!(
                "the remote agent refused: {reason}"
            ))),
            None => Ok(reply["result"].take()),
        }
    }

    /// Sends a POST with `body`, or a GET if there is none, and returns the response's JSON object.
    async fn exchange(&self, url: Url, body: Option<Value>) -> Result<Value, Outcome> {
        let method = if body.is_some() {
            Method::POST
        } else {
            Method::GET
        };
        let shown_url = net::display_url(&url);
        let request = Request {
            method,
            url,
            headers: self.headers.clone(),
            body,
        };

        let response = http::follow_redirects(request, self.net).await?;
        let output = match http::read_outcome(response, false).await {
            Outcome::Done(output) => output,
            failure => return Err(failure),
        };

        match serde_json::from_str(&output.text) {
            Ok(object @ Value::Object(_)) => Ok(object),
            _ => Err(Outcome::Unknown(format!(
                "{shown_url} sent no JSON object: {}",
                text::excerpt(&output.text, 200)
            ))),
        }
    }
}
