//! The JSON Schema of an object: a tool's arguments, an agent's output or a run's vars.

use std::sync::{Arc, OnceLock};

use jsonschema::Validator;
use serde_json::{Map, Value, json};

const MAX_COMPLAINTS: usize = 8;

#[derive(Clone)]
pub struct Schema(Arc<Inner>);

struct Inner {
    json: Value,
    /// Written in the short form, so what it does not declare is dropped.
    closed: bool,
    /// Built on first use: most runs never need most of them.
    validator: OnceLock<Result<Validator, String>>,
    strict: OnceLock<Option<Value>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Leniency {
    Exact,
    /// Reads `"3"` as 3 where a number belongs.
    Convert,
}

impl Default for Schema {
    fn default() -> Self {
        Self::of_properties(Map::new(), Vec::new())
    }
}

impl Schema {
    pub fn of_properties(properties: Map<String, Value>, required: Vec<String>) -> Self {
        let json = json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
        Self::new(json, true)
    }

    /// A whole JSON Schema, written by the user or by a server.
    pub fn whole(json: Value) -> Self {
        Self::new(json, false)
    }

    pub fn new(json: Value, closed: bool) -> Self {
        Self(Arc::new(Inner {
            json,
            closed,
            validator: OnceLock::new(),
            strict: OnceLock::new(),
        }))
    }

    pub fn json(&self) -> &Value {
        &self.0.json
    }

    /// The strict form that `derive` makes of it, worked out once.
    pub fn strict(&self, derive: impl FnOnce(&Value) -> Option<Value>) -> Option<&Value> {
        self.0.strict.get_or_init(|| derive(self.json())).as_ref()
    }

    pub fn is_closed(&self) -> bool {
        self.0.closed
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.json()["properties"]
            .as_object()
            .into_iter()
            .flat_map(Map::keys)
            .map(String::as_str)
    }

    pub fn property(&self, name: &str) -> Option<&Value> {
        self.json()["properties"].get(name)
    }

    pub fn takes_nothing(&self) -> bool {
        self.0.closed && self.names().next().is_none()
    }

    /// The same schema with `hidden` properties gone.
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

    pub fn validator(&self) -> Result<&Validator, &String> {
        self.0
            .validator
            .get_or_init(|| {
                jsonschema::validator_for(self.json()).map_err(|error| error.to_string())
            })
            .as_ref()
    }

    /// Turns each whole number into its digits where only a string is allowed. Returns whether there was one.
    pub fn quote_integers(&self, value: &mut Value) -> bool {
        quote_integers(self.json(), self.json(), value)
    }

    /// Fills in defaults, drops what does not belong and validates. The error names each bad field.
    pub fn accept(&self, mut value: Value, leniency: Leniency) -> Result<Value, String> {
        let Some(fields) = value.as_object_mut() else {
            return Err("expected a JSON object".into());
        };
        if self.0.closed {
            fields.retain(|name, _| self.property(name).is_some());
        }
        if self.takes_nothing() {
            return Ok(value);
        }
        Tidier {
            root: self.json(),
            leniency,
        }
        .tidy(&mut value, self.json());
        // Only a server's schema can be unusable here, and that server checks its own arguments.
        let Ok(validator) = self.validator() else {
            return Ok(value);
        };
        if validator.is_valid(&value) {
            return Ok(value);
        }
        let complaints = validator
            .iter_errors(&value)
            .take(MAX_COMPLAINTS)
            .map(|error| {
                let complaint =
                    crate::text::keep_ends(error.masked_with("the value").to_string(), 300);
                match error.instance_path().as_str().trim_start_matches('/') {
                    "" => complaint,
                    field => format!("{field}: {complaint}"),
                }
            });
        Err(complaints.collect::<Vec<_>>().join("; "))
    }
}

struct Tidier<'a> {
    root: &'a Value,
    leniency: Leniency,
}

impl Tidier<'_> {
    fn tidy(&self, value: &mut Value, schema: &Value) {
        let schema = resolve(self.root, schema);
        match value {
            Value::Object(fields) => {
                for (name, property) in schema["properties"].as_object().into_iter().flatten() {
                    // A strict schema makes the model send null for a field that it leaves out.
                    let required = schema["required"]
                        .as_array()
                        .is_some_and(|names| names.iter().any(|it| it == name));
                    if !required
                        && fields.get(name).is_some_and(Value::is_null)
                        && !allows(property, "null")
                    {
                        fields.shift_remove(name);
                    }
                    match (fields.get_mut(name), property.get("default")) {
                        (Some(field), _) => self.tidy(field, property),
                        (None, Some(default)) if !default.is_null() => {
                            drop(fields.insert(name.clone(), default.clone()))
                        }
                        (None, _) => {}
                    }
                }
            }
            Value::Array(items) => items
                .iter_mut()
                .for_each(|item| self.tidy(item, &schema["items"])),
            Value::String(text)
                if self.leniency == Leniency::Convert && !allows(schema, "string") =>
            {
                let fits = |parsed: &Value| match parsed {
                    Value::Number(_) => allows(schema, "number") || allows(schema, "integer"),
                    Value::Bool(_) => allows(schema, "boolean"),
                    Value::Array(_) => allows(schema, "array"),
                    Value::Object(_) => allows(schema, "object"),
                    _ => false,
                };
                if let Some(parsed) = serde_json::from_str(text).ok().filter(fits)
                    && super::check_exact(text, &parsed).is_ok()
                {
                    *value = parsed;
                    self.tidy(value, schema);
                }
            }
            Value::Number(number) if number.is_f64() && schema["type"] == "integer" => {
                let whole = number
                    .as_f64()
                    .filter(|float| float.fract() == 0.0 && float.abs() < 2f64.powi(53));
                *number = whole.map_or_else(|| number.clone(), |whole| (whole as i64).into());
            }
            _ => {}
        }
    }
}

/// The schema that a `$ref` points to, or `schema` itself.
fn resolve<'a>(root: &'a Value, schema: &'a Value) -> &'a Value {
    schema["$ref"]
        .as_str()
        .and_then(|path| root.pointer(path.strip_prefix('#')?))
        .unwrap_or(schema)
}

fn quote_integers(root: &Value, schema: &Value, value: &mut Value) -> bool {
    let schema = resolve(root, schema);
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

fn allows(schema: &Value, kind: &str) -> bool {
    let listed = |key: &str| schema[key].as_array().into_iter().flatten();
    schema["type"] == kind
        || listed("type").any(|it| it == kind)
        || listed("anyOf")
            .chain(listed("oneOf"))
            .any(|it| allows(it, kind))
}
