//! The checks before a run's first request: environment variables, API keys, attachments and vars.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::Engine;
use crate::error::{Cause, Error};
use crate::journal::{RunId, Start, UserMessage};
use crate::model::Models;
use crate::team::{
    Agent, Embeddings, Leniency, Model, NameRef, Owner, Reachable, ServerId, Team, Variable,
};
use crate::text;
use crate::tool::Functions;
use crate::yaml::Problems;

/// Fails if a variable, function, provider or API key that the run can reach is missing or
/// unusable.
pub(super) fn check(engine: &Engine, reachable: &Reachable) -> Result<(), Error> {
    check_variables_are_set(reachable.variables())?;
    check_functions_are_registered(&engine.tools.functions, reachable)?;
    check_provider_prefixes(reachable.models())?;
    check_providers(&engine.models, reachable.models())
}

/// Fails if a new run can reach a program that does not exist. The model would otherwise get the
/// error, and the run would count as completed.
pub(super) fn check_programs_exist(team: &Team, reachable: &Reachable) -> Result<(), Error> {
    let mut problems = Problems::default();

    for NameRef { name, span } in reachable.missing_programs() {
        if team.allows("missing_program", name) {
            continue;
        }

        let help = format!(
            "install it, or fix its name; a path is relative to the file that names it\n\
             If the run itself makes it, add `check: {{allow: [missing_program({name})]}}`"
        );
        problems.add(span, format!("there is no program `{name}`"), help);
    }
    problems.or(())
}

/// Reports every `function` action that has no Rust function behind it.
fn check_functions_are_registered(
    functions: &Functions,
    reachable: &Reachable,
) -> Result<(), Error> {
    let mut problems = Problems::default();

    for NameRef { name, span } in reachable.functions() {
        if functions.names().any(|registered| registered == name) {
            continue;
        }

        let help = match functions.names().next() {
            Some(_) => text::suggest(name, functions.names()),
            None => "a `function` runs only in a Rust program that registers it. A test can \
                     mock a tool, but no other use of a function"
                .into(),
        };
        problems.add(span, format!("no function `{name}` is registered"), help);
    }
    problems.or(())
}

/// Reports every environment variable that has neither a value nor a default.
fn check_variables_are_set<'a>(variables: impl Iterator<Item = &'a Variable>) -> Result<(), Error> {
    let mut problems = Problems::default();

    for variable in variables {
        if variable.value.is_some() || variable.has_default {
            continue;
        }

        let name = &variable.name;
        let message = format!("the environment variable {name} is not set");
        let help = format!(
            "export it, put it in a .env file beside the team, or give a default: \
             `${{{name}:-value}}`"
        );
        problems.add(&variable.span, message, help);
    }
    problems.or(())
}

/// Reports every model that would be requested from OpenAI because its name lacks its provider.
fn check_provider_prefixes<'a>(models: impl Iterator<Item = &'a Arc<Model>>) -> Result<(), Error> {
    let mut problems = Problems::default();

    for model in models {
        // At another URL, `openai` may be a gateway to any model.
        let is_openai = model
            .provider
            .base_url
            .starts_with("https://api.openai.com/");
        if is_openai && let Some((message, help)) = model.missing_provider() {
            problems.add(&model.span, message, help);
        }
    }
    problems.or(())
}

/// Fails on the first provider that lacks its key or is otherwise unusable.
fn check_providers<'a>(
    models: &Models,
    needed: impl Iterator<Item = &'a Arc<Model>>,
) -> Result<(), Error> {
    let mut checked = HashSet::new();

    for model in needed {
        let name = &model.provider.name;
        if !checked.insert(name) {
            continue;
        }

        if let Some(variable) = model.provider.missing_key {
            return Err(Error::definition(format!(
                "the provider `{name}` needs a key, and {variable} is not set"
            ))
            .caused_by(Cause::MissingKey(variable)));
        }
        if let Err(reason) = models.check(model) {
            return Err(Error::definition(format!(
                "the provider `{name}` is not usable: {reason}"
            )));
        }
    }
    Ok(())
}

/// Fails if the message has a PDF that none of the agent's models accepts. Refusing it here keeps
/// a file that cannot be sent from staying in the session for ever.
pub(super) fn check_attachments(message: &UserMessage, agent: &Agent) -> Result<(), Error> {
    let Some(pdf) = message.attachments.iter().find(|file| !file.is_image()) else {
        return Ok(());
    };
    if agent.models.iter().any(|model| model.provider.takes_pdf()) {
        return Ok(());
    }

    Err(Error::usage(format!(
        "cannot attach {}: the API of {} takes no PDF files. Attach the text, or use another \
         provider",
        pdf.name,
        agent.models[0].label()
    )))
}

/// Returns, by name, a fingerprint of each environment variable that says where a call goes.
pub(super) fn target_fingerprints(
    reachable: &Reachable,
    run_id: &RunId,
) -> BTreeMap<String, String> {
    let mut fingerprints = BTreeMap::new();
    for variable in reachable.variables() {
        if variable.is_target() {
            let value = variable.value.as_deref().unwrap_or("");
            fingerprints.insert(variable.name.clone(), text::digest([run_id, value], 12));
        }
    }
    fingerprints
}

/// Fails if a variable that says where a call goes has changed since the run started.
pub(super) fn check_targets_unchanged(reachable: &Reachable, start: &Start) -> Result<(), Error> {
    let fingerprints = target_fingerprints(reachable, &start.run);

    let mut changed = Vec::new();
    for (name, original) in &start.target_fingerprints {
        if fingerprints
            .get(name)
            .is_some_and(|current| current != original)
        {
            changed.push(name);
        }
    }
    if changed.is_empty() {
        return Ok(());
    }

    Err(Error::definition(format!(
        "the run started with another value of {}, which says where its calls go. Nothing was \
         decided; set it as it was, and try again",
        text::quoted_list(changed)
    )))
}

impl Engine {
    /// Fails if an environment variable that `server` needs is not set.
    pub fn check_server(&self, server: ServerId) -> Result<(), Error> {
        let variables = self.team.variables.iter();
        check_variables_are_set(
            variables.filter(|variable| variable.owner == Owner::Server(server)),
        )
    }

    /// Fails if one of these chat models lacks a variable or a key, or is otherwise unusable.
    pub fn check_models(&self, models: &[&Arc<Model>]) -> Result<(), Error> {
        check_provider_prefixes(models.iter().copied())?;
        self.check_usable(models, &Owner::Models)
    }

    /// Fails if the embeddings model lacks a variable or a key, or is otherwise unusable.
    pub(super) fn check_embeddings(&self) -> Result<(), Error> {
        match &self.team.embeddings {
            Embeddings::Provider(model) => self.check_usable(&[model], &Owner::Embeddings),
            _ => self.check_usable(&[], &Owner::Embeddings),
        }
    }

    /// Checks the providers of `models`, and the variables of those providers and of `owner`.
    fn check_usable(&self, models: &[&Arc<Model>], owner: &Owner) -> Result<(), Error> {
        let is_needed = |variable: &&Variable| match &variable.owner {
            Owner::Provider(name) => models.iter().any(|model| model.provider.name == *name),
            other => other == owner,
        };

        check_variables_are_set(self.team.variables.iter().filter(is_needed))?;
        check_providers(&self.models, models.iter().copied())
    }

    /// Merges the vars `given` with a request into those that its session already has, and
    /// validates the result. A session's vars cannot change.
    pub fn vars(
        &self,
        given: Map<String, Value>,
        session_vars: Option<&Value>,
    ) -> Result<Value, Error> {
        self.check_vars_are_declared(&given)?;
        self.check_vars_hold_no_secret(&given)?;

        let session_vars = session_vars
            .and_then(Value::as_object)
            .cloned()
            .unwrap_or_default();
        let merged = Value::Object(session_vars.clone().into_iter().chain(given).collect());
        let vars = self
            .team
            .vars
            .accept(merged, Leniency::Convert)
            .map_err(|reason| {
                Error::usage(format!("the vars are not valid: {reason}"))
                    .caused_by(Cause::InvalidVars)
            })?;

        for (name, original) in &session_vars {
            if vars.get(name).is_some_and(|current| current != original) {
                return Err(Error::usage(format!(
                    "this session began with another value of the var `{name}`, and a session's \
                     vars cannot change; use a new session"
                )));
            }
        }
        Ok(vars)
    }

    fn check_vars_are_declared(&self, vars: &Map<String, Value>) -> Result<(), Error> {
        let schema = &self.team.vars;
        for name in vars.keys() {
            if schema.is_closed() && schema.property(name).is_none() {
                let help = text::suggest(name, schema.names());
                return Err(Error::usage(format!(
                    "the team declares no var `{name}` under `vars`; {help}"
                )));
            }
        }
        Ok(())
    }

    fn check_vars_hold_no_secret(&self, vars: &Map<String, Value>) -> Result<(), Error> {
        for (name, value) in vars {
            // Under `args`, redaction looks at every field, whatever its name.
            let json = json!({"args": value}).to_string();
            if self.secrets.redact_json(&json).is_some() {
                return Err(Error::usage(format!(
                    "the var `{name}` holds a secret, and vars are stored; pass it as \
                     `${{NAME}}` in `env` or a header"
                )));
            }
        }
        Ok(())
    }
}
