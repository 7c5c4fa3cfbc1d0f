//! Builds a provider's request headers, including its API key.
//!
//! The key is either fixed, or printed by a command that is run again when the key expires.

use std::path::Path;
use std::process::{Output, Stdio};
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::HeaderMap;
use tokio::sync::Mutex;

use super::registry::wire_for;
use crate::team::{ApiKey, KeyCommand, KeyHeader, Provider};
use crate::{net, os, text};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

/// The headers of a request to one provider.
pub(super) struct Headers {
    /// Every header, including the key.
    pub map: HeaderMap,
    /// Whether a command printed the key in them, and can print a new one.
    pub is_renewable: bool,
}

/// The source of one provider's headers. All of its models and all runs share it.
pub(super) struct Credentials {
    provider: Arc<Provider>,
    /// The headers in use, or None if the key command has to run first. The lock makes concurrent
    /// requests wait for a single run of the command.
    current: Mutex<Option<Arc<Headers>>>,
}

impl Credentials {
    /// Builds the headers now, unless the key comes from a command. Fails if a header is invalid.
    pub fn new(provider: &Arc<Provider>) -> Result<Self, String> {
        let fixed_headers = match &provider.api_key {
            None => Some(build_headers(provider, None)?),
            Some(ApiKey::Fixed { value, header }) => {
                Some(build_headers(provider, Some((value, &[*header])))?)
            }
            Some(ApiKey::Command(_)) => None,
        };
        let current = fixed_headers.map(|map| {
            Arc::new(Headers {
                map,
                is_renewable: false,
            })
        });

        Ok(Self {
            provider: provider.clone(),
            current: Mutex::new(current),
        })
    }

    /// Returns the current headers, running the key command first if there are none.
    ///
    /// A newly printed key is passed to `on_new_key` before anyone uses it, so it can be redacted.
    pub async fn headers(&self, on_new_key: impl FnOnce(&str)) -> Result<Arc<Headers>, String> {
        let mut current = self.current.lock().await;

        if current.is_none()
            && let Some(ApiKey::Command(command)) = &self.provider.api_key
        {
            let key = run_key_command(command)
                .await
                .map_err(|reason| format!("has no key, because its `api_key_command` {reason}"))?;
            on_new_key(&key);

            // It could be an API key or an access token, so it goes in the header for each.
            let key_headers = [KeyHeader::Usual, KeyHeader::Bearer];
            let map = build_headers(&self.provider, Some((&key, &key_headers)))?;
            *current = Some(Arc::new(Headers {
                map,
                is_renewable: true,
            }));
        }

        current.clone().ok_or_else(|| "has no key".into())
    }

    /// Forgets a printed key that the provider refused, unless another request has replaced it.
    pub async fn expire(&self, refused: &Arc<Headers>) {
        let mut current = self.current.lock().await;
        current.take_if(|headers| Arc::ptr_eq(headers, refused));
    }
}

/// Builds the API's headers followed by the provider's custom ones. `key` is the API key, paired
/// with the headers that should carry it.
fn build_headers(
    provider: &Provider,
    key: Option<(&str, &[KeyHeader])>,
) -> Result<HeaderMap, String> {
    let mut headers = vec![
        ("content-type", "application/json".to_owned()),
        ("accept", "text/event-stream".to_owned()),
    ];
    let wire = wire_for(provider.api);
    for &(name, value) in wire.required_headers() {
        headers.push((name, value.into()));
    }

    if let Some((key, key_headers)) = key {
        for key_header in key_headers {
            let name = match key_header {
                KeyHeader::Named(name) => Some(*name),
                KeyHeader::Usual => wire.key_header(),
                KeyHeader::Bearer => None,
            };
            let header = match name {
                Some(name) => (name, key.into()),
                None => ("authorization", format!("Bearer {key}")),
            };
            headers.push(header);
        }
    }

    let api_headers: Vec<_> = headers
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value))
        .collect();
    net::headers(api_headers.iter().chain(&provider.headers))
}

/// Runs the command and returns the key that it prints.
///
/// An error never includes the command's stdout, which may hold a key despite the failure.
async fn run_key_command(command: &KeyCommand) -> Result<String, String> {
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
        .envs(command.environment.all())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    os::in_own_group(&mut process);
    let child = process
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| format!("cannot start `{program}`: {error}"))?;

    let group_leader = child.id();
    let Ok(output) = tokio::time::timeout(COMMAND_TIMEOUT, child.wait_with_output()).await else {
        if let Some(group_leader) = group_leader {
            os::kill_group(group_leader);
        }
        return Err(format!(
            "did not end within {} s",
            COMMAND_TIMEOUT.as_secs()
        ));
    };
    let output = output.map_err(|error| format!("failed: {error}"))?;

    key_from_output(&output)
}

/// Returns the key that a finished command printed, which must be a single word.
fn key_from_output(output: &Output) -> Result<String, String> {
    if !output.status.success() {
        let stderr = text::excerpt(&String::from_utf8_lossy(&output.stderr), 500);
        let reason = format!("failed ({}). {stderr}", output.status);
        return Err(reason.trim_end().into());
    }

    match String::from_utf8_lossy(&output.stdout).trim() {
        "" => Err("printed nothing".into()),
        key if key.contains(char::is_whitespace) => {
            Err("printed more than a key; make it print the key alone".into())
        }
        key => Ok(key.into()),
    }
}
