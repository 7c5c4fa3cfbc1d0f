//! Rewrites the short form of a nested object, such as `{sku: string, count: integer}`, as a JSON
//! Schema with `properties`.

use crate::team::grammar::{JSON_SCHEMA, TYPE_NAMES};
use crate::yaml::Node;

/// The keywords that are also common names of fields.
const COMMON_NAMES: [&str; 5] = ["type", "title", "description", "format", "pattern"];

/// Returns a mapping of names to fields, with every short form inside it written out.
pub(super) fn expand_fields(fields: &Node) -> Node {
    if !fields.is_map() {
        return fields.clone();
    }

    let entries = fields.entries().iter();
    fields.with_entries(entries.map(|(name, field)| (name.clone(), expand_field(field))))
}

fn expand_field(field: &Node) -> Node {
    if is_short_object(field) {
        return as_object_schema(field);
    }
    if !field.is_map() {
        return field.clone();
    }

    let mut entries = Vec::new();
    for (keyword, value) in field.entries() {
        let expanded = match keyword.text() {
            "properties" | "patternProperties" | "$defs" | "definitions" => expand_fields(value),
            "items" | "contains" | "additionalProperties" => expand_field(value),
            "anyOf" | "oneOf" | "allOf" | "prefixItems" => {
                value.with_items(value.items().iter().map(expand_field))
            }
            _ => value.clone(),
        };
        entries.push((keyword.clone(), expanded));
    }
    field.with_entries(entries)
}

/// Returns whether a mapping names an object's fields, and is not itself a schema.
///
/// One that states its `type` is always a schema, so that a misspelt keyword stays an error.
fn is_short_object(node: &Node) -> bool {
    if node.get("type").is_some_and(|kind| !kind.is_map()) {
        return false;
    }

    let is_keyword =
        |name: &str| name.starts_with("x-") || JSON_SCHEMA.keys().any(|it| it.0 == name);
    let is_field = |value: &Node| value.is_map() || TYPE_NAMES.contains(&value.text());
    let fields: Vec<_> = node
        .entries()
        .iter()
        .filter(|entry| !is_setting(entry))
        .collect();

    let has_own_name = fields
        .iter()
        .any(|(key, value)| !is_keyword(key.text()) && is_field(value));
    let has_only_common_names = fields
        .iter()
        .all(|(key, value)| COMMON_NAMES.contains(&key.text()) && is_field(value));
    has_own_name || (has_only_common_names && !fields.is_empty())
}

/// Returns whether an entry of a short form is about the object itself, and is not a field.
fn is_setting((key, value): &(Node, Node)) -> bool {
    match key.text() {
        "optional" => value.flag().is_some(),
        "description" => value.is_scalar() && !TYPE_NAMES.contains(&value.text()),
        _ => false,
    }
}

/// Moves a short form's fields under `properties`.
fn as_object_schema(node: &Node) -> Node {
    let (mut entries, fields): (Vec<_>, Vec<_>) =
        node.entries().iter().cloned().partition(is_setting);

    let properties = expand_fields(&node.with_entries(fields));
    entries.push((node.with_text("type"), node.with_text("object")));
    entries.push((node.with_text("properties"), properties));
    entries.push((
        node.with_text("additionalProperties"),
        node.with_text("false"),
    ));
    node.with_entries(entries)
}
