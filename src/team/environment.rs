//! Environment variables: where their values come from, and what a team uses them for.

use std::collections::HashMap;

use super::env_file::EnvFile;
use super::secret_values::has_secret_name;
use super::{AgentId, Definition, ServerId};
use crate::error::Error;
use crate::yaml::Span;

/// The real environment, over the team's `.env` file.
#[derive(Clone, Default)]
pub struct Environment {
    values: HashMap<String, String>,
    /// The file's own values, some of which the real environment hides.
    in_file: HashMap<String, String>,
}

impl Environment {
    pub fn of(definition: &Definition) -> Result<Self, Error> {
        let mut in_file = HashMap::new();
        if let Some(path) = definition.env_file().filter(|_| !definition.options.no_env) {
            in_file = EnvFile::read(&path)?.values;
        }

        let mut values = in_file.clone();
        let real = std::env::vars_os();
        values.extend(real.filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        }));
        Ok(Self { values, in_file })
    }

    /// An empty variable counts as unset, as an unset secret in CI is empty.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    pub fn all(&self) -> &HashMap<String, String> {
        &self.values
    }

    /// Every value that a program could come across, also by reading the `.env` file itself.
    pub(super) fn all_with_hidden(&self) -> impl Iterator<Item = (&String, &String)> {
        self.values.iter().chain(
            self.in_file
                .iter()
                .filter(|(name, value)| self.values[*name] != **value),
        )
    }
}

/// One use of `${NAME}`.
pub struct Variable {
    pub name: String,
    pub value: Option<String>,
    pub has_default: bool,
    pub role: Role,
    pub owner: Owner,
    pub span: Span,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Part of a URL or a command.
    Target,
    /// Passed to a program, which may use it as a place or as a credential.
    Passed,
    Credential,
    /// In a header whose name does not say that it is a credential.
    Header,
    Other,
}

/// The part of the team that needs a variable. A run that cannot reach it does not.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    Team,
    Agent(AgentId),
    Tool(String),
    Server(ServerId),
    /// The choice of a model, which a script makes needless.
    Models,
    Provider(String),
    /// A hosted tool of this kind, which a script makes needless too.
    Hosted(String),
}

impl Role {
    /// The role of a variable in the HTTP header of this name.
    pub fn in_header(name: &str) -> Self {
        let name = name.to_ascii_lowercase();
        let is_credential = [
            "auth", "api-key", "apikey", "token", "secret", "password", "cookie",
        ]
        .iter()
        .any(|word| name.contains(word));
        if is_credential {
            Self::Credential
        } else {
            Self::Header
        }
    }
}

impl Variable {
    /// Whether it says where a call goes, and so may not change while a run is paused.
    pub fn is_target(&self) -> bool {
        self.role == Role::Target || (self.role == Role::Passed && !has_secret_name(&self.name))
    }
}
