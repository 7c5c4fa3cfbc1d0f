//! Converts a schema to the subset of JSON Schema that providers can enforce while a model writes.
//!
//! A constraint that a provider does not know moves into the description. The answer is validated
//! against the original schema anyway.

use serde_json::{Map, Value, json};

use super::json::{array_or_empty, string_or_empty};

const MAX_DEPTH: usize = 10;
const MAX_ENUM_VALUES: usize = 250;
const MAX_SCHEMA_BYTES: usize = 100_000;

/// Keywords that change a schema's structure in ways that no strict mode supports.
const UNSUPPORTED_KEYWORDS: &[&str] = &[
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

/// The features of one provider's strict mode.
struct Dialect {
    /// The constraint keywords that the provider enforces.
    constraints: &'static [&'static str],
    /// Whether a field may be left out. If not, an optional field becomes required and nullable.
    allows_optional_fields: bool,
}

const OPENAI: Dialect = Dialect {
    constraints: &[
        "minimum",
        "maximum",
        "exclusiveMinimum",
        "exclusiveMaximum",
        "multipleOf",
        "minItems",
        "maxItems",
    ],
    allows_optional_fields: false,
};

const ANTHROPIC: Dialect = Dialect {
    constraints: &[],
    allows_optional_fields: true,
};

/// Returns the schema in OpenAI's strict form, or None if it has no such form.
pub(super) fn for_openai(schema: &Value) -> Option<Value> {
    OPENAI.convert_root(schema)
}

/// Returns the schema in Anthropic's strict form, or None if it has no such form.
pub(super) fn for_anthropic(schema: &Value) -> Option<Value> {
    ANTHROPIC.convert_root(schema)
}

impl Dialect {
    fn convert_root(&self, schema: &Value) -> Option<Value> {
        let strict = self.convert(schema, 0, false)?;

        let is_union = schema.get("anyOf").is_some() || schema.get("oneOf").is_some();
        if is_union || strict.to_string().len() > MAX_SCHEMA_BYTES {
            return None;
        }
        Some(strict)
    }

    /// Converts a schema and those nested in it. Returns None if any of them has no strict form.
    ///
    /// `in_union` says whether the schema is inside an `anyOf` or a `oneOf`. There, the nulls that
    /// stand for absent fields could not be told from real ones.
    fn convert(&self, schema: &Value, depth: usize, in_union: bool) -> Option<Value> {
        if depth >= MAX_DEPTH {
            return None;
        }
        let schema = schema.as_object()?;

        if let Some(target) = schema.get("$ref") {
            if self.allows_optional_fields || in_union {
                return None;
            }
            return Some(json!({"$ref": target}));
        }

        let mut strict = self.convert_keywords(schema, depth, in_union)?;
        if has_type(schema, "object") {
            let required = schema
                .get("required")
                .map(array_or_empty)
                .unwrap_or_default();
            self.close_object(&mut strict, required, in_union)?;
        }

        let is_typed = strict.contains_key("type") || strict.contains_key("anyOf");
        let lacks_items = has_type(schema, "array") && !strict.contains_key("items");
        if !is_typed || lacks_items {
            return None;
        }
        Some(strict.into())
    }

    /// Copies, converts or drops each keyword. Unknown ones are appended to the description.
    fn convert_keywords(
        &self,
        schema: &Map<String, Value>,
        depth: usize,
        in_union: bool,
    ) -> Option<Map<String, Value>> {
        let mut strict = Map::new();
        let mut unenforced = Vec::new();

        for (key, value) in schema {
            let key = key.as_str();
            let converted = match key {
                "enum" if array_or_empty(value).len() > MAX_ENUM_VALUES => return None,
                "type" | "description" | "enum" | "const" => value.clone(),
                "properties" | "$defs" | "definitions" => {
                    self.convert_map(value, depth + 1, in_union)?
                }
                "items" => self.convert(value, depth + 1, in_union)?,
                "anyOf" | "oneOf" => self.convert_union(value, depth + 1)?,
                "additionalProperties" if *value != false => return None,
                "required" | "additionalProperties" | "title" | "$schema" | "$id" | "$comment" => {
                    continue;
                }
                _ if UNSUPPORTED_KEYWORDS.contains(&key) => return None,
                _ if self.constraints.contains(&key) => value.clone(),
                _ => {
                    unenforced.push(format!("{key}: {value}"));
                    continue;
                }
            };

            let strict_key = if key == "oneOf" { "anyOf" } else { key };
            strict.insert(strict_key.into(), converted);
        }

        if !unenforced.is_empty() {
            let original = strict
                .get("description")
                .map(string_or_empty)
                .unwrap_or_default();
            let description = format!("{original} ({})", unenforced.join(", "));
            strict.insert("description".into(), description.trim_start().into());
        }
        Some(strict)
    }

    /// Converts each schema in a map from names to schemas, such as `properties`.
    fn convert_map(&self, schemas: &Value, depth: usize, in_union: bool) -> Option<Value> {
        let mut converted = Map::new();
        for (name, schema) in schemas.as_object()? {
            converted.insert(name.clone(), self.convert(schema, depth, in_union)?);
        }
        Some(converted.into())
    }

    fn convert_union(&self, variants: &Value, depth: usize) -> Option<Value> {
        let mut converted = Vec::new();
        for variant in variants.as_array()? {
            converted.push(self.convert(variant, depth, true)?);
        }
        Some(converted.into())
    }

    /// Sets an object schema's `required` list and forbids additional properties. Returns None if
    /// it has no `properties`, or has an optional field that this dialect cannot express.
    fn close_object(
        &self,
        object: &mut Map<String, Value>,
        required: &[Value],
        in_union: bool,
    ) -> Option<()> {
        let properties = object.get_mut("properties")?.as_object_mut()?;
        let mut strict_required = Vec::new();

        for (name, property) in properties {
            let is_required = required.iter().any(|required| required == name);
            if !is_required {
                if self.allows_optional_fields {
                    continue;
                }
                if in_union {
                    return None;
                }
                *property = nullable(property.take());
            }
            strict_required.push(name.clone());
        }

        object.insert("required".into(), strict_required.into());
        object.insert("additionalProperties".into(), false.into());
        Some(())
    }
}

/// Returns whether the schema's `type` is `name`, or is a list that includes it.
fn has_type(schema: &Map<String, Value>, name: &str) -> bool {
    let Some(types) = schema.get("type") else {
        return false;
    };
    types == name || array_or_empty(types).iter().any(|listed| listed == name)
}

/// Returns a schema that accepts null as well as everything that `schema` accepts.
fn nullable(mut schema: Value) -> Value {
    let has_fixed_values = schema.get("enum").is_some() || schema.get("const").is_some();

    match schema["type"].as_str() {
        Some(name) if name != "null" && !has_fixed_values => {
            schema["type"] = json!([name, "null"]);
            schema
        }
        _ => json!({"anyOf": [schema, {"type": "null"}]}),
    }
}
