//! `parameters`, `output_schema` and `vars`: the short form, or a whole JSON Schema.

use serde_json::{Map, Value, json};

use super::Loader;
use crate::team::{Schema, grammar};
use crate::yaml::Node;

impl Loader<'_> {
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
            node.entries()
                .iter()
                .for_each(|(_, field)| grammar::FIELD.check(field, &mut self.problems));
            Schema::of_properties(properties(node, Form::Short), required(node))
        };
        // The grammar has checked the rest, so most schemas need no compiling before they are used.
        if mentions(
            node,
            &[
                "pattern",
                "patternProperties",
                "$ref",
                "$schema",
                "multipleOf",
            ],
        ) && let Err(why) = schema.validator()
        {
            self.problems.add(
                &node.span,
                format!("this is not a valid JSON Schema: {why}"),
                "fix or remove that keyword",
            );
        }
        schema
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// Nested properties are required too, unless they say otherwise.
    Short,
    Whole,
}

fn mentions(node: &Node, keywords: &[&str]) -> bool {
    let in_entry =
        |(key, value): &(Node, Node)| keywords.contains(&key.text()) || mentions(value, keywords);
    node.entries().iter().any(in_entry)
        || (node.is_list() && node.items().iter().any(|item| mentions(item, keywords)))
}

fn properties(node: &Node, form: Form) -> Map<String, Value> {
    node.entries()
        .iter()
        .map(|(name, field)| (name.text().into(), expand(field, form)))
        .collect()
}

fn required(fields: &Node) -> Vec<String> {
    let is_required = |field: &Node| field.entry("default").is_none() && !field.is_set("optional");
    fields
        .entries()
        .iter()
        .filter(|(_, field)| is_required(field))
        .map(|(name, _)| name.text().into())
        .collect()
}

fn expand(node: &Node, form: Form) -> Value {
    if !node.is_map() {
        return node
            .flag()
            .map_or_else(|| json!({"type": node.text()}), Value::Bool);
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
            "anyOf" | "oneOf" | "allOf" | "prefixItems" => {
                value.items().iter().map(|it| expand(it, form)).collect()
            }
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
            bound
                if bound.starts_with("min")
                    || bound.starts_with("max")
                    || bound.starts_with("exclusive") =>
            {
                let whole = value.text().replace('_', "").parse::<i64>();
                whole.map_or_else(|_| value.number().into(), Value::from)
            }
            _ => value.json(),
        };
        schema.insert(key.text().into(), expanded);
    }
    if let Some(fields) = node.get("properties").filter(|_| form == Form::Short) {
        schema
            .entry("required")
            .or_insert_with(|| required(fields).into());
    }
    schema.into()
}
