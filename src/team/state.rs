//! The fields that a team declares under `state`, and the `set` blocks that write them.

use serde_json::{Map, Value, json};

use super::{Leniency, Schema, Scope, ValueTemplate};

/// The declared fields of a session's state.
#[derive(Default)]
pub struct StateFields {
    /// A schema in which no field is required.
    pub(super) schema: Schema,
    /// The fields that keep their first value.
    pub(super) once: Vec<String>,
}

impl StateFields {
    /// Returns whether the team declares no field.
    pub fn is_empty(&self) -> bool {
        self.names().next().is_none()
    }

    /// Returns the fields' names, in the order of the file.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.schema.names()
    }

    /// Returns the names of the fields that are not `once`.
    pub fn changeable(&self) -> impl Iterator<Item = &str> {
        self.names()
            .filter(|name| !self.once.iter().any(|once| once == name))
    }

    /// Returns the state of a new session: each field's default, or null.
    pub fn defaults(&self) -> Map<String, Value> {
        let mut values = Map::new();
        for name in self.names() {
            let default = self.schema.property(name).and_then(|it| it.get("default"));
            values.insert(name.into(), default.cloned().unwrap_or_default());
        }
        values
    }

    /// Returns `value` in the form that the field `name` stores, or why it does not fit. Null fits
    /// every field.
    pub fn accept(&self, name: &str, value: Value) -> Result<Value, String> {
        if self.schema.property(name).is_none() {
            return Err(format!("`{name}` is not declared under `state`"));
        }
        if value.is_null() {
            return Ok(value);
        }

        let mut object = json!({name: value});
        self.schema.quote_integers(&mut object);
        match self.schema.accept(object, Leniency::Convert) {
            Ok(mut accepted) => Ok(accepted[name].take()),
            Err(reason) => Err(format!("a value does not fit its field ({reason})")),
        }
    }

    /// Returns those of `writes` that change the `current` state.
    ///
    /// If one write is refused, all are. Otherwise a second sign-in could leave one customer's id
    /// beside another's name.
    pub fn changes(
        &self,
        current: &Map<String, Value>,
        writes: Map<String, Value>,
    ) -> Result<Map<String, Value>, String> {
        let mut changes = Map::new();

        for (name, value) in writes {
            let value = self.accept(&name, value)?;
            let old = current.get(&name).unwrap_or(&Value::Null);
            if value == *old {
                continue;
            }
            if !old.is_null() && self.once.contains(&name) {
                return Err(format!(
                    "`{name}` is already set, and cannot change in this session"
                ));
            }
            changes.insert(name, value);
        }
        Ok(changes)
    }
}

/// A `set` block: the fields to write after a success, each with a template of its value.
pub struct Assignments {
    /// The names of the fields.
    pub(super) fields: Vec<String>,
    /// A mapping from each of those names to its template.
    pub(super) template: ValueTemplate,
}

impl Assignments {
    /// Returns whether it writes `field`.
    pub fn writes(&self, field: &str) -> bool {
        self.fields.iter().any(|name| name == field)
    }

    /// Evaluates every template. A field that only passes on an omitted argument is left out.
    pub fn evaluate(&self, scope: &Scope) -> Result<Map<String, Value>, String> {
        match self.template.value(scope)? {
            Value::Object(writes) => Ok(writes),
            _ => Ok(Map::new()),
        }
    }
}
