//! Exports a grammar as a JSON Schema, so that editors and the loader never disagree.

use serde_json::{Map, Value, json};

use super::Shape;
use super::shape::{Key, Record};

impl Shape {
    /// Returns a draft-07 JSON Schema for files of this shape.
    pub fn json_schema(&self) -> Value {
        let mut records = Vec::new();
        let root = self.to_schema(&mut records);

        let mut definitions = Map::new();
        // Describing a record can discover more of them, so `records` grows during the loop.
        while let Some(record) = records.get(definitions.len()).copied() {
            let name = definition_name(record, definitions.len());
            definitions.insert(name, record.to_schema(&mut records));
        }

        json!({
            "$schema": "http://json-schema.org/draft-07/schema#",
            "allOf": [root],
            "definitions": definitions,
        })
    }

    /// Returns the schema of this shape. A record becomes a `$ref` and joins `records`, to be
    /// described once.
    fn to_schema(&self, records: &mut Vec<&'static Record>) -> Value {
        match self {
            Self::Any => json!({}),
            Self::Text => json!({"type": ["string", "number", "boolean"]}),
            Self::Flag => json!({"enum": [true, false, "yes", "no", "on", "off"]}),
            Self::Count => json!({"type": "integer", "minimum": 0}),
            Self::Number => json!({"type": "number"}),
            Self::Duration => json!({"type": "string", "examples": ["90s", "5m"]}),
            Self::Word(words) => json!({"enum": words}),
            Self::List(item) => {
                let item = item.to_schema(records);
                json!({"anyOf": [{"type": ["array", "null"], "items": item}, item]})
            }
            Self::Named(value) => json!({
                "type": ["object", "null"],
                "patternProperties": {"^x-": {}},
                "additionalProperties": value.to_schema(records),
            }),
            Self::Either(shapes) => {
                let alternatives: Value = shapes
                    .iter()
                    .map(|shape| shape.to_schema(records))
                    .collect();
                json!({"anyOf": alternatives})
            }
            Self::Record(record) => {
                let known_index = records
                    .iter()
                    .position(|known| std::ptr::eq(*known, *record));
                let index = match known_index {
                    Some(index) => index,
                    None => {
                        records.push(record);
                        records.len() - 1
                    }
                };
                json!({"$ref": format!("#/definitions/{}", definition_name(record, index))})
            }
        }
    }
}

/// Returns a record's key in `definitions`: the last word of its noun, made unique by its index.
fn definition_name(record: &Record, index: usize) -> String {
    format!(
        "{}-{index}",
        record.noun.rsplit(' ').next().unwrap_or_default()
    )
}

impl Record {
    /// Returns the schema of this record, and adds the records that it refers to to `records`.
    fn to_schema(&self, records: &mut Vec<&'static Record>) -> Value {
        let mut properties = Map::new();
        for Key(name, shape, purpose) in self.keys() {
            let property = json!({"description": purpose, "allOf": [shape.to_schema(records)]});
            properties.insert(name.to_string(), property);
        }

        json!({
            "type": ["object", "null"],
            "properties": properties,
            "patternProperties": {"^x-": {}},
            "additionalProperties": false,
        })
    }
}
