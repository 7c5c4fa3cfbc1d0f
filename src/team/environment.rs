//! Environment variables: where their values come from, and what a team uses them for.

use std::collections::HashMap;

use super::env_file::EnvFile;
use super::secret_names::has_secret_name;
use super::{AgentId, Definition, ServerId};
use crate::error::Error;
use crate::yaml::Span;

/// The variables that a team sees: the process's environment, over the team's `.env` file.
#[derive(Clone, Default)]
pub struct Environment {
    /// The effective value of each variable.
    values: HashMap<String, String>,
    /// The `.env` file's own values, some of which the process's environment overrides.
    in_file: HashMap<String, String>,
}

impl Environment {
    /// Reads the process's environment and, unless the options skip it, the team's `.env` file.
    pub fn of(definition: &Definition) -> Result<Self, Error> {
        let in_file = match definition.env_file() {
            Some(path) if !definition.options.no_env => EnvFile::read(&path)?.values,
            _ => HashMap::new(),
        };

        let mut values = in_file.clone();
        for (name, value) in std::env::vars_os() {
            if let (Ok(name), Ok(value)) = (name.into_string(), value.into_string()) {
                values.insert(name, value);
            }
        }
        Ok(Self { values, in_file })
    }

    /// Returns a variable's value, or None if it is unset or empty. Empty counts as unset, because
    /// CI systems pass an unset secret as an empty variable.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    /// Returns the effective value of every variable, including empty ones.
    pub fn all(&self) -> &HashMap<String, String> {
        &self.values
    }

    /// Returns every (name, value) that a program could come across. That includes the `.env`
    /// file's overridden values, because a program can read the file itself.
    pub(super) fn all_with_overridden(&self) -> impl Iterator<Item = (&String, &String)> {
        let overridden = self
            .in_file
            .iter()
            .filter(|(name, value)| self.values[*name] != **value);
        self.values.iter().chain(overridden)
    }
}

/// One use of `${NAME}`.
pub struct Variable {
    /// The variable's name.
    pub name: String,
    /// The variable's value, or None if it is unset.
    pub value: Option<String>,
    /// Whether this use gives a default, as in `${NAME:-default}`.
    pub has_default: bool,
    /// What the value is used for.
    pub role: Role,
    /// The part of the team that needs the value.
    pub owner: Owner,
    /// Where the use is written.
    pub span: Span,
}

/// What a variable's value is used for. This decides whether it is redacted, and whether it may
/// change while a run is paused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Part of a URL or a command.
    Target,
    /// Passed to a program, which may use it as an address or as a credential.
    Passed,
    /// A key, a token or a password.
    Credential,
    /// In a header whose name does not say that it is a credential.
    Header,
    /// Any other setting.
    Other,
}

/// The part of the team that needs a variable. A run that cannot reach that part does not need it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    /// The team as a whole, so every run needs the variable.
    Team,
    /// One agent.
    Agent(AgentId),
    /// The tool of this name.
    Tool(String),
    /// One MCP server or Python worker.
    Server(ServerId),
    /// The choice of a model, which is not needed when a script replaces the models.
    Models,
    /// The choice of the embeddings model, which a run needs if it can reach a router.
    Embeddings,
    /// The provider of this name.
    Provider(String),
    /// A hosted tool of this kind, which is not needed under a script either.
    Hosted(String),
}

impl Role {
    /// Returns the role of a variable in the HTTP header of this name.
    pub fn in_header(name: &str) -> Self {
        const CREDENTIAL_MARKERS: [&str; 7] = [
            "auth", "api-key", "apikey", "token", "secret", "password", "cookie",
        ];

        let name = name.to_ascii_lowercase();
        if CREDENTIAL_MARKERS
            .iter()
            .any(|marker| name.contains(marker))
        {
            Self::Credential
        } else {
            Self::Header
        }
    }
}

impl Variable {
    /// Returns whether the variable says where a call goes, and so may not change while a run is
    /// paused.
    pub fn is_target(&self) -> bool {
        self.role == Role::Target || (self.role == Role::Passed && !has_secret_name(&self.name))
    }
}
