//! Strict schemas: the subset of JSON Schema that providers can enforce while a model writes.
//!
//! A bound that a provider does not know moves into the description. The runner validates against
//! the original schema anyway.

use serde_json::{Map, Value, json};

const MAX_DEPTH: usize = 10;
const MAX_ENUM: usize = 250;
const MAX_BYTES: usize = 100_000;

/// Keywords that change a schema's structure in ways that no strict mode has.
const IMPOSSIBLE: &[&str] = &[
    "allOf",
    "not",
    "if",
    "patternProperties",
    "prefixItems",
    "propertyNames",
    "dependentRequired",
    "contains",
    "unevaluatedProperties",
];

struct Dialect {
    bounds: &'static [&'static str],
    /// Whether a field may be left out; if not, it is required and may be null.
    has_optional: bool,
}

/// Nothing, if the schema has no strict form.
pub(super) fn for_openai(schema: &Value) -> Option<Value> {
    let bounds = &[
        "minimum",
        "maximum",
        "exclusiveMinimum",
        "exclusiveMaximum",
        "multipleOf",
        "minItems",
        "maxItems",
    ];
    Dialect {
        bounds,
        has_optional: false,
    }
    .root(schema)
}

pub(super) fn for_anthropic(schema: &Value) -> Option<Value> {
    Dialect {
        bounds: &[],
        has_optional: true,
    }
    .root(schema)
}

impl Dialect {
    fn root(&self, schema: &Value) -> Option<Value> {
        let is_plain_object = schema.get("anyOf").or(schema.get("oneOf")).is_none();
        self.convert(schema, 0, false)
            .filter(|strict| is_plain_object && strict.to_string().len() <= MAX_BYTES)
    }

    /// In a union, the nulls that stand for absent fields could not be told from real ones.
    fn convert(&self, schema: &Value, depth: usize, in_union: bool) -> Option<Value> {
        let schema = schema.as_object().filter(|_| depth < MAX_DEPTH)?;
        if let Some(callable) = schema.get("$ref") {
            return (!self.has_optional && !in_union).then(|| json!({"$ref": callable}));
        }
        let (mut strict, mut notes) = (Map::new(), Vec::new());
        let each = |schemas: &Value| -> Option<Value> {
            let convert = |(name, schema): (&String, _)| {
                Some((name.clone(), self.convert(schema, depth + 1, in_union)?))
            };
            schemas
                .as_object()?
                .iter()
                .map(convert)
                .collect::<Option<Map<_, _>>>()
                .map(Value::from)
        };
        for (key, value) in schema {
            let (key, value) = match key.as_str() {
                "enum" if super::list(value).len() > MAX_ENUM => return None,
                key @ ("type" | "description" | "enum" | "const") => (key, value.clone()),
                key @ ("properties" | "$defs" | "definitions") => (key, each(value)?),
                "items" => ("items", self.convert(value, depth + 1, in_union)?),
                "anyOf" | "oneOf" => (
                    "anyOf",
                    value
                        .as_array()?
                        .iter()
                        .map(|it| self.convert(it, depth + 1, true))
                        .collect::<Option<_>>()?,
                ),
                "additionalProperties" if *value != false => return None,
                "required" | "additionalProperties" | "title" | "$schema" | "$id" | "$comment" => {
                    continue;
                }
                key if IMPOSSIBLE.contains(&key) => return None,
                key if self.bounds.contains(&key) => (key, value.clone()),
                key => {
                    notes.push(format!("{key}: {value}"));
                    continue;
                }
            };
            strict.insert(key.into(), value);
        }
        if !notes.is_empty() {
            let said = strict
                .get("description")
                .map(super::string)
                .unwrap_or_default();
            strict.insert(
                "description".into(),
                format!("{said} ({})", notes.join(", ")).trim_start().into(),
            );
        }
        let is = |kind: &str| {
            schema.get("type").is_some_and(|types| {
                types == kind || super::list(types).iter().any(|it| it == kind)
            })
        };
        if is("object") {
            self.close(
                &mut strict,
                schema.get("required").map_or(&[], super::list),
                in_union,
            )?;
        }
        let is_complete = (strict.contains_key("type") || strict.contains_key("anyOf"))
            && (!is("array") || strict.contains_key("items"));
        is_complete.then(|| strict.into())
    }

    fn close(
        &self,
        object: &mut Map<String, Value>,
        required: &[Value],
        in_union: bool,
    ) -> Option<()> {
        let properties = object.get_mut("properties")?.as_object_mut()?;
        let mut listed = Vec::new();
        for (name, property) in properties {
            let is_required = required.iter().any(|required| required == name);
            if !is_required && !self.has_optional {
                *property = (!in_union).then(|| nullable(property.take()))?;
            }
            listed.extend((is_required || !self.has_optional).then(|| name.clone()));
        }
        object.insert("required".into(), listed.into());
        object.insert("additionalProperties".into(), false.into());
        Some(())
    }
}

fn nullable(mut schema: Value) -> Value {
    match schema["type"].as_str() {
        Some(kind) if kind != "null" && schema.get("enum").or(schema.get("const")).is_none() => {
            schema["type"] = json!([kind, "null"]);
            schema
        }
        _ => json!({"anyOf": [schema, {"type": "null"}]}),
    }
}
