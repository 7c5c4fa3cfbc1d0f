//! Loads `parameters`, `output_schema`, `vars` and `state`, each of which is a short form (a mapping of
//! names to types) or a whole JSON Schema.

use serde_json::{Map, Value, json};

use super::{Loader, short_form};
use crate::team::{Schema, grammar};
use crate::yaml::Node;

/// The keywords whose values the grammar cannot check, so that the schema must be compiled.
const KEYWORDS_TO_COMPILE: [&str; 5] = [
    "pattern",
    "patternProperties",
    "$ref",
    "$schema",
    "multipleOf",
];

impl Loader<'_> {
    /// Loads a schema in either form. None stands for the default schema.
    pub(super) fn schema(&mut self, node: Option<&Node>) -> Schema {
        let Some(node) = node else {
            return Schema::default();
        };

        let is_whole = node.get("type").is_some_and(|kind| kind.text() == "object")
            && node.entry("properties").is_some();
        let schema = if is_whole {
            grammar::FIELD.check(node, &mut self.problems);
            Schema::whole(expand(node, Form::Whole))
        } else {
            let node = &short_form::expand_fields(node);
            for (_, field) in node.entries() {
                grammar::FIELD.check(field, &mut self.problems);
            }
            Schema::of_properties(properties(node, Form::Short), required(node))
        };

        // The grammar has checked the rest, so most schemas need no compiling before they are used.
        if mentions(node, &KEYWORDS_TO_COMPILE)
            && let Err(reason) = schema.validator()
        {
            self.problems.add(
                &node.span,
                format!("this is not a valid JSON Schema: {reason}"),
                "fix or remove that keyword",
            );
        }
        schema
    }
}

/// The form in which a schema is written.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// A mapping of names to types. Nested properties are required too, unless they say otherwise.
    Short,
    /// A whole JSON Schema, in which only `required` makes a property required.
    Whole,
}

/// Returns whether any of `keywords` is a key in `node`, at any depth.
fn mentions(node: &Node, keywords: &[&str]) -> bool {
    let in_entry =
        |(key, value): &(Node, Node)| keywords.contains(&key.text()) || mentions(value, keywords);
    node.entries().iter().any(in_entry)
        || (node.is_list() && node.items().iter().any(|item| mentions(item, keywords)))
}

/// Expands a mapping of names to schemas.
fn properties(node: &Node, form: Form) -> Map<String, Value> {
    node.entries()
        .iter()
        .map(|(name, field)| (name.text().into(), expand(field, form)))
        .collect()
}

/// Returns the names of the fields that have no `default` and are not `optional`.
fn required(fields: &Node) -> Vec<String> {
    let is_required = |field: &Node| field.entry("default").is_none() && !field.is_set("optional");
    fields
        .entries()
        .iter()
        .filter(|(_, field)| is_required(field))
        .map(|(name, _)| name.text().into())
        .collect()
}

/// Converts one schema to JSON Schema. A bare word, such as `string`, is its type.
fn expand(node: &Node, form: Form) -> Value {
    if !node.is_map() {
        return match node.flag() {
            Some(flag) => Value::Bool(flag),
            None => json!({"type": node.text()}),
        };
    }

    // Where the type is a string, `default: 10` and `enum: [1, 2]` mean text.
    let is_text = node.get("type").is_some_and(|kind| kind.text() == "string");
    let literal = |node: &Node| {
        if is_text && !node.is_null() {
            node.text().into()
        } else {
            node.json()
        }
    };

    let mut schema = Map::new();
    for (key, value) in node.entries() {
        let expanded = match key.text() {
            "optional" => continue,
            "type" if value.is_list() => value.items().iter().map(Node::text).collect(),
            "type" | "description" | "title" | "pattern" | "format" => value.text().into(),
            "required" => value.items().iter().map(Node::text).collect(),
            "default" | "const" => literal(value),
            "enum" => value.items().iter().map(literal).collect(),
            "properties" | "patternProperties" | "$defs" | "definitions" => {
                properties(value, form).into()
            }
            "anyOf" | "oneOf" | "allOf" | "prefixItems" => value
                .items()
                .iter()
                .map(|item| expand(item, form))
                .collect(),
            "items"
            | "contains"
            | "additionalProperties"
            | "unevaluatedProperties"
            | "propertyNames"
            | "not"
            | "if"
            | "then"
            | "else" => expand(value, form),
            "uniqueItems" | "deprecated" | "readOnly" => value.flag().into(),
            keyword if is_bound(keyword) => bound_value(value),
            _ => value.json(),
        };
        schema.insert(key.text().into(), expanded);
    }

    if form == Form::Short
        && let Some(fields) = node.get("properties")
    {
        schema
            .entry("required")
            .or_insert_with(|| required(fields).into());
    }
    schema.into()
}

/// Returns whether the keyword is a numeric bound, such as `minLength` or `exclusiveMaximum`.
fn is_bound(keyword: &str) -> bool {
    keyword.starts_with("min") || keyword.starts_with("max") || keyword.starts_with("exclusive")
}

/// Reads a bound as an integer if it is one, and otherwise as a float.
fn bound_value(node: &Node) -> Value {
    match node.text().replace('_', "").parse::<i64>() {
        Ok(integer) => integer.into(),
        Err(_) => node.number().into(),
    }
}
