//! What must hold before a run's first request: variables, keys and vars.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Map, Value, json};

use super::Engine;
use crate::error::Error;
use crate::journal::UserMessage;
use crate::model::Models;
use crate::team::{Agent, Leniency, Owner, Reachable, ServerId, Variable};
use crate::text;
use crate::yaml::Problems;

fn check_set<'a>(variables: impl Iterator<Item = &'a Variable>) -> Result<(), Error> {
    let mut problems = Problems::default();
    for variable in variables.filter(|variable| variable.value.is_none() && !variable.has_default) {
        let name = &variable.name;
        let help = format!(
            "export it, put it in a .env file beside the team, or give a default: `${{{name}:-value}}`"
        );
        problems.add(
            &variable.span,
            format!("the environment variable {name} is not set"),
            help,
        );
    }
    problems.or(())
}

pub(super) fn check(models: &Models, reach: &Reachable) -> Result<(), Error> {
    check_set(reach.variables())?;

    // At another address, `openai` may be a gateway to any model.
    let mut problems = Problems::default();
    for model in reach.models().filter(|model| {
        model
            .provider
            .base_url
            .starts_with("https://api.openai.com/")
    }) {
        if let Some((message, help)) = model.missing_provider() {
            problems.add(&model.span, message, help);
        }
    }
    problems.or(())?;

    let mut checked = HashSet::new();
    for model in reach
        .models()
        .filter(|model| checked.insert(&model.provider.name))
    {
        let provider = &model.provider;
        if let Some(variable) = provider.missing_key {
            return Err(Error::definition(format!(
                "the provider `{}` needs a key, and {variable} is not set. There are three ways on:\n  \
                 a key:           export {variable}=..., or put it in a .env file beside the team\n  \
                 a local server:  --model ollama/NAME, or set OPENAI_BASE_URL to a compatible server\n  \
                 a script:        --script FILE stands in for the model",
                provider.name
            )));
        }
        models.check(model).map_err(|why| {
            Error::definition(format!(
                "the provider `{}` is not usable: {why}",
                provider.name
            ))
        })?;
    }
    Ok(())
}

/// Refused here, a file that cannot be sent does not stay in the session for ever.
pub(super) fn check_attachments(message: &UserMessage, agent: &Agent) -> Result<(), Error> {
    match message.attachments.iter().find(|file| !file.is_image()) {
        Some(file) if !agent.models.iter().any(|model| model.provider.takes_pdf()) => {
            Err(Error::usage(format!(
                "cannot attach {}: the API of {} takes no PDF files. Attach the text, or use another provider",
                file.name,
                agent.models[0].label()
            )))
        }
        _ => Ok(()),
    }
}

/// A fingerprint of each variable that says where a call goes.
pub(super) fn target_fingerprints(reach: &Reachable, run: &str) -> BTreeMap<String, String> {
    let target_fingerprints = reach.variables().filter(|variable| variable.is_target());
    target_fingerprints
        .map(|variable| {
            (
                variable.name.clone(),
                text::digest([run, variable.value.as_deref().unwrap_or("")], 12),
            )
        })
        .collect()
}

impl Engine {
    /// Whether a server has the variables that it needs.
    pub fn check_server(&self, server: ServerId) -> Result<(), Error> {
        check_set(
            self.team
                .variables
                .iter()
                .filter(|variable| variable.owner == Owner::Server(server)),
        )
    }

    /// The vars of a run: those `given`, with those that its session has `kept`.
    pub fn vars(&self, given: Map<String, Value>, kept: Option<&Value>) -> Result<Value, Error> {
        let schema = &self.team.vars;
        if let Some(unknown) = given
            .keys()
            .find(|name| schema.is_closed() && schema.property(name).is_none())
        {
            let help = text::suggest(unknown, schema.names());
            return Err(Error::usage(format!(
                "the team declares no var `{unknown}` under `vars`; {help}"
            )));
        }
        if let Some((name, _)) = given.iter().find(|(_, value)| {
            self.secrets
                .redact_json(&json!({"args": value}).to_string())
                .is_some()
        }) {
            return Err(Error::usage(format!(
                "the var `{name}` holds a secret, and vars are stored; pass it as `${{NAME}}` in `env` or a header"
            )));
        }
        let kept = kept.and_then(Value::as_object).cloned().unwrap_or_default();
        let all = kept.clone().into_iter().chain(given).collect();
        let vars = schema.accept(Value::Object(all), Leniency::Convert);
        let vars = vars.map_err(|why| {
            Error::usage(format!(
                "the vars are not valid: {why}. Give each as --var NAME=VALUE"
            ))
        })?;
        match kept
            .iter()
            .find(|(name, before)| vars.get(name).is_some_and(|now| now != *before))
        {
            Some((name, _)) => Err(Error::usage(format!(
                "this session began with another value of the var `{name}`, and a session's vars cannot change; use a new session"
            ))),
            None => Ok(vars),
        }
    }
}
