//! What a program sends to a team.

use serde_json::{Map, Value};

use crate::engine::RunRequest;

/// A user's message, with the options of the run that answers it. A string converts into one.
///
/// ```
/// # use crumb_agents::*;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let store = folder.path().join("runs.db").display().to_string();
/// let yaml = "
/// id: greeter
/// vars: {name: string}
/// agents:
///   Greeter: {steps: [{template: 'Hello, {{ vars.name }}.'}]}
/// ";
/// let team = Team::from_yaml(yaml).store(store).load().await?;
///
/// team.run(Message::new("Hi").session("asha").var("name", "Asha")).await?;
/// let report = team.run(Message::new("Hi again").session("asha")).await?;
/// assert_eq!(report.final_output, "Hello, Asha.");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Message {
    text: String,
    session: Option<String>,
    agent: Option<String>,
    vars: Map<String, Value>,
}

impl Message {
    /// Creates a message that starts a conversation of its own.
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            session: None,
            agent: None,
            vars: Map::new(),
        }
    }

    /// Continues the stored conversation of this name, or starts it. If the session waits for the
    /// answer to a question, the message is that answer.
    pub fn session(mut self, name: impl Into<String>) -> Self {
        self.session = Some(name.into());
        self
    }

    /// Sends the message to this agent, and not to the one that answered last or the start agent.
    pub fn agent(mut self, name: impl Into<String>) -> Self {
        self.agent = Some(name.into());
        self
    }

    /// Sets one of the team's `vars`. A session keeps the values of its first message.
    pub fn var(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.vars.insert(name.into(), value.into());
        self
    }

    pub(super) fn into_request(self) -> RunRequest {
        RunRequest {
            message: self.text.into(),
            session: self.session,
            agent: self.agent,
            vars: self.vars,
            ..RunRequest::default()
        }
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}
