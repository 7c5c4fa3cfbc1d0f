//! A provider's key: a fixed one, or one that a command prints and that is fetched again when it expires.

use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::HeaderMap;
use tokio::sync::Mutex;

use crate::team::{Api, ApiKey, KeyCommand, KeyHeader, Provider};
use crate::{net, os, text};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Headers {
    pub all: HeaderMap,
    /// Whether a command printed the key in them, and can print a new one.
    pub is_renewable: bool,
}

/// One provider's headers. All of its models and all runs share them.
pub(super) struct Credentials {
    provider: Arc<Provider>,
    /// None until the command has run. The lock makes concurrent requests wait for one run of it.
    current: Mutex<Option<Arc<Headers>>>,
}

impl Credentials {
    /// Fails if a header cannot be sent.
    pub fn new(provider: &Arc<Provider>) -> Result<Self, String> {
        let current = match &provider.api_key {
            None => Some(headers(provider, None)?),
            Some(ApiKey::Fixed { value, header }) => {
                Some(headers(provider, Some((value, &[*header])))?)
            }
            Some(ApiKey::Command(_)) => None,
        };
        let current = current.map(|all| {
            Arc::new(Headers {
                all,
                is_renewable: false,
            })
        });
        Ok(Self {
            provider: provider.clone(),
            current: Mutex::new(current),
        })
    }

    /// Calls `on_new_key` with a key that the command has just printed, before anyone uses it.
    pub async fn headers(&self, on_new_key: impl FnOnce(&str)) -> Result<Arc<Headers>, String> {
        let mut current = self.current.lock().await;
        if current.is_none()
            && let Some(ApiKey::Command(command)) = &self.provider.api_key
        {
            let key = run(command)
                .await
                .map_err(|why| format!("has no key, because its `api_key_command` {why}"))?;
            on_new_key(&key);

            // Nothing says whether it is an API key or an access token, so it goes in the header of each.
            let all = headers(
                &self.provider,
                Some((&key, &[KeyHeader::Usual, KeyHeader::Bearer])),
            )?;
            *current = Some(Arc::new(Headers {
                all,
                is_renewable: true,
            }));
        }
        current.clone().ok_or_else(|| "has no key".into())
    }

    /// Forgets a printed key that the provider refused, unless another request has replaced it already.
    pub async fn expire(&self, refused: &Arc<Headers>) {
        self.current
            .lock()
            .await
            .take_if(|current| Arc::ptr_eq(current, refused));
    }
}

fn headers(provider: &Provider, key: Option<(&str, &[KeyHeader])>) -> Result<HeaderMap, String> {
    let mut all = vec![
        ("content-type", "application/json".to_owned()),
        ("accept", "text/event-stream".to_owned()),
    ];
    if provider.api == Api::Anthropic {
        all.push(("anthropic-version", "2023-06-01".into()));
    }

    if let Some((key, key_headers)) = key {
        for header in key_headers {
            all.push(match (header, provider.api) {
                (KeyHeader::Named(name), _) => (name, key.into()),
                (KeyHeader::Usual, Api::Anthropic) => ("x-api-key", key.into()),
                (KeyHeader::Usual | KeyHeader::Bearer, _) => {
                    ("authorization", format!("Bearer {key}"))
                }
            });
        }
    }

    let ours: Vec<_> = all
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value))
        .collect();
    net::headers(ours.iter().chain(&provider.headers))
}

/// Runs the command for its key. An error never holds its stdout, which may be a key after all.
async fn run(command: &KeyCommand) -> Result<String, String> {
    let (program, arguments) = command.words.split_first().ok_or("is empty")?;
    let path = if program.contains('/') {
        command.folder.join(program)
    } else {
        Path::new(program).to_owned()
    };

    let mut process = tokio::process::Command::new(path);
    process
        .args(arguments)
        .current_dir(&command.folder)
        .envs(command.environment.all());
    process
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    os::in_own_group(&mut process);
    let child = process
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| format!("cannot start `{program}`: {error}"))?;

    let leader = child.id();
    let Ok(output) = tokio::time::timeout(COMMAND_TIMEOUT, child.wait_with_output()).await else {
        if let Some(leader) = leader {
            os::kill_group(leader);
        }
        return Err(format!(
            "did not end within {} s",
            COMMAND_TIMEOUT.as_secs()
        ));
    };
    let output = output.map_err(|error| format!("failed: {error}"))?;

    if !output.status.success() {
        let stderr = text::excerpt(&String::from_utf8_lossy(&output.stderr), 500);
        return Err(format!("failed ({}). {stderr}", output.status)
            .trim_end()
            .into());
    }
    match String::from_utf8_lossy(&output.stdout).trim() {
        "" => Err("printed nothing".into()),
        key if key.contains(char::is_whitespace) => {
            Err("printed more than a key; make it print the key alone".into())
        }
        key => Ok(key.into()),
    }
}
