//! The JSON Schema of an object: a tool's arguments, an agent's output or a run's vars.

use std::sync::{Arc, OnceLock};

use jsonschema::Validator;
use serde_json::{Map, Value, json};

/// The limit on validation errors in one message.
const MAX_REPORTED_ERRORS: usize = 8;

/// The JSON Schema of an object, with its cached validator. It is cheap to clone.
#[derive(Clone)]
pub struct Schema(Arc<Inner>);

struct Inner {
    json: Value,
    /// Whether it was written in the short form, so that fields it does not declare are dropped.
    closed: bool,
    /// The validator or its build error. It is built on first use, because most runs never need
    /// most validators.
    validator: OnceLock<Result<Validator, String>>,
    /// The cached result of [`Schema::strict`].
    strict: OnceLock<Option<Value>>,
}

/// Whether a string may stand for a value of another type.
#[derive(Clone, Copy, PartialEq)]
pub enum Leniency {
    /// A string is never converted.
    Exact,
    /// A string is parsed as JSON where the schema wants another type, so `"3"` becomes 3.
    Convert,
}

impl Default for Schema {
    fn default() -> Self {
        Self::of_properties(Map::new(), Vec::new())
    }
}

impl Schema {
    /// Creates a closed schema for an object with these properties.
    pub fn of_properties(properties: Map<String, Value>, required: Vec<String>) -> Self {
        let json = json!({
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": false,
        });
        Self::new(json, true)
    }

    /// Wraps a whole JSON Schema, written by the user or by a server.
    pub fn whole(json: Value) -> Self {
        Self::new(json, false)
    }

    /// Wraps `json`. If `closed` is set, [`accept`](Self::accept) drops undeclared fields.
    pub fn new(json: Value, closed: bool) -> Self {
        Self(Arc::new(Inner {
            json,
            closed,
            validator: OnceLock::new(),
            strict: OnceLock::new(),
        }))
    }

    /// Returns the schema as JSON.
    pub fn json(&self) -> &Value {
        &self.0.json
    }

    /// Returns the form for a provider's strict mode, or None if there is none. `derive` computes
    /// it on the first call only.
    pub fn strict(&self, derive: impl FnOnce(&Value) -> Option<Value>) -> Option<&Value> {
        self.0.strict.get_or_init(|| derive(self.json())).as_ref()
    }

    /// Returns whether fields that the schema does not declare are dropped.
    pub fn is_closed(&self) -> bool {
        self.0.closed
    }

    /// Returns the names of the top-level properties.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.json()["properties"]
            .as_object()
            .into_iter()
            .flat_map(Map::keys)
            .map(String::as_str)
    }

    /// Returns the schema of a top-level property, or None if it is not declared.
    pub fn property(&self, name: &str) -> Option<&Value> {
        self.json()["properties"].get(name)
    }

    /// Returns whether the schema is closed and has no properties.
    pub fn takes_nothing(&self) -> bool {
        self.0.closed && self.names().next().is_none()
    }

    /// Returns a copy of the schema without the `hidden` properties.
    pub fn without(&self, hidden: &[&str]) -> Self {
        let mut json = self.json().clone();
        if let Some(properties) = json.get_mut("properties").and_then(Value::as_object_mut) {
            properties.retain(|name, _| !hidden.contains(&name.as_str()));
        }
        if let Some(required) = json.get_mut("required").and_then(Value::as_array_mut) {
            required.retain(|name| !hidden.iter().any(|hidden| name == hidden));
        }
        Self::new(json, self.0.closed)
    }

    /// Returns the validator, or the reason why the schema is invalid.
    pub fn validator(&self) -> Result<&Validator, &String> {
        let build = || jsonschema::validator_for(self.json()).map_err(|error| error.to_string());
        self.0.validator.get_or_init(build).as_ref()
    }

    /// Turns each integer into a string where the schema allows a string and no number. Returns
    /// whether anything changed.
    pub fn quote_integers(&self, value: &mut Value) -> bool {
        quote_integers(self.json(), self.json(), value)
    }

    /// Fills in defaults, drops what does not belong, and validates. The error names each bad
    /// field.
    pub fn accept(&self, mut value: Value, leniency: Leniency) -> Result<Value, String> {
        let Some(fields) = value.as_object_mut() else {
            return Err("expected a JSON object".into());
        };
        if self.is_closed() {
            fields.retain(|name, _| self.property(name).is_some());
        }
        if self.takes_nothing() {
            return Ok(value);
        }

        let normalizer = Normalizer {
            root: self.json(),
            leniency,
            drops_undeclared: self.is_closed(),
        };
        normalizer.normalize(&mut value, self.json());

        // Only a server's schema can be unusable here, and that server checks its own arguments.
        let Ok(validator) = self.validator() else {
            return Ok(value);
        };
        if validator.is_valid(&value) {
            Ok(value)
        } else {
            Err(describe_errors(validator, &value))
        }
    }
}

/// Returns one message with the first validation errors of `value`, each after its field's path.
fn describe_errors(validator: &Validator, value: &Value) -> String {
    let mut messages = Vec::new();
    for error in validator.iter_errors(value).take(MAX_REPORTED_ERRORS) {
        let message = crate::text::keep_ends(error.masked_with("the value").to_string(), 300);
        match error.instance_path().as_str().trim_start_matches('/') {
            "" => messages.push(message),
            field => messages.push(format!("{field}: {message}")),
        }
    }
    messages.join("; ")
}

/// Brings a value into the form that its schema expects, before it is validated.
struct Normalizer<'a> {
    /// The whole schema, which a `$ref` points into.
    root: &'a Value,
    leniency: Leniency,
    /// Whether a nested object that allows no other fields loses them, as the top level does.
    drops_undeclared: bool,
}

impl Normalizer<'_> {
    fn normalize(&self, value: &mut Value, schema: &Value) {
        let schema = resolve_ref(self.root, schema);

        match value {
            Value::Object(fields) => self.normalize_fields(fields, schema),
            Value::Array(items) => {
                for item in items {
                    self.normalize(item, &schema["items"]);
                }
            }
            Value::String(text) if self.leniency == Leniency::Convert => {
                if let Some(converted) = convert_string(text, schema) {
                    *value = converted;
                    self.normalize(value, schema);
                }
            }
            // `3.0` becomes `3`, within the range in which a float holds every integer.
            Value::Number(number) if number.is_f64() && schema["type"] == "integer" => {
                if let Some(float) = number.as_f64()
                    && float.fract() == 0.0
                    && float.abs() < 2f64.powi(53)
                {
                    *number = (float as i64).into();
                }
            }
            _ => {}
        }
    }

    /// Normalizes an object's declared fields, and fills in the defaults of missing ones.
    fn normalize_fields(&self, fields: &mut Map<String, Value>, schema: &Value) {
        let Some(properties) = schema["properties"].as_object() else {
            return;
        };

        if self.drops_undeclared
            && schema["additionalProperties"] == false
            && schema.get("patternProperties").is_none()
        {
            fields.retain(|name, _| properties.contains_key(name));
        }

        for (name, property) in properties {
            // A strict schema makes the model send null for a field that it leaves out.
            let is_null = fields.get(name).is_some_and(Value::is_null);
            if is_null && !is_required(schema, name) && !allows(property, "null") {
                fields.shift_remove(name);
            }

            if let Some(field) = fields.get_mut(name) {
                self.normalize(field, property);
            } else if let Some(default) = property.get("default")
                && !default.is_null()
            {
                fields.insert(name.clone(), default.clone());
            }
        }
    }
}

/// Parses `text` as JSON of a type that `schema` allows. Returns None if the schema allows a
/// string, if the text is no such JSON, or if parsing would round a number.
fn convert_string(text: &str, schema: &Value) -> Option<Value> {
    if allows(schema, "string") {
        return None;
    }

    let parsed: Value = serde_json::from_str(text).ok()?;
    let is_allowed = match parsed {
        Value::Number(_) => allows(schema, "number") || allows(schema, "integer"),
        Value::Bool(_) => allows(schema, "boolean"),
        Value::Array(_) => allows(schema, "array"),
        Value::Object(_) => allows(schema, "object"),
        Value::Null | Value::String(_) => false,
    };
    if !is_allowed || super::check_exact(text, &parsed).is_err() {
        return None;
    }
    Some(parsed)
}

fn is_required(schema: &Value, name: &str) -> bool {
    schema["required"]
        .as_array()
        .is_some_and(|names| names.iter().any(|required| required == name))
}

/// Returns the schema that a local `$ref` points to, or else `schema` itself.
fn resolve_ref<'a>(root: &'a Value, schema: &'a Value) -> &'a Value {
    schema["$ref"]
        .as_str()
        .and_then(|path| root.pointer(path.strip_prefix('#')?))
        .unwrap_or(schema)
}

fn quote_integers(root: &Value, schema: &Value, value: &mut Value) -> bool {
    let schema = resolve_ref(root, schema);
    let mut changed = false;

    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                changed |= quote_integers(root, &schema["properties"][name], field);
            }
        }
        Value::Array(items) => {
            for item in items {
                changed |= quote_integers(root, &schema["items"], item);
            }
        }
        // A fraction is left alone, because `1.50` would lose its zero.
        Value::Number(number) if !number.is_f64() => {
            changed =
                allows(schema, "string") && !allows(schema, "integer") && !allows(schema, "number");
            if changed {
                *value = number.to_string().into();
            }
        }
        _ => {}
    }
    changed
}

/// Returns whether `schema` names `json_type`, directly or in a branch of `anyOf` or `oneOf`.
fn allows(schema: &Value, json_type: &str) -> bool {
    let items_of = |key: &str| schema[key].as_array().into_iter().flatten();
    if schema["type"] == json_type || items_of("type").any(|listed| listed == json_type) {
        return true;
    }

    items_of("anyOf")
        .chain(items_of("oneOf"))
        .any(|branch| allows(branch, json_type))
}
