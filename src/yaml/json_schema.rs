//! A grammar as a JSON Schema, so that editors and the loader never disagree.

use serde_json::{Map, Value, json};

use super::Shape;
use super::shape::{Key, Record};

impl Shape {
    pub fn json_schema(&self) -> Value {
        let mut records = Vec::new();
        let root = self.describe(&mut records);
        let mut definitions = Map::new();
        while let Some(record) = records.get(definitions.len()).copied() {
            definitions.insert(
                name(record, definitions.len()),
                record.describe(&mut records),
            );
        }
        json!({"$schema": "http://json-schema.org/draft-07/schema#", "allOf": [root], "definitions": definitions})
    }

    /// Each record that it refers to joins `records`, to be described once.
    fn describe(&self, records: &mut Vec<&'static Record>) -> Value {
        match self {
            Self::Any => json!({}),
            Self::Text => json!({"type": ["string", "number", "boolean"]}),
            Self::Flag => json!({"enum": [true, false, "yes", "no", "on", "off"]}),
            Self::Count => json!({"type": "integer", "minimum": 0}),
            Self::Number => json!({"type": "number"}),
            Self::Duration => json!({"type": "string", "examples": ["90s", "5m"]}),
            Self::Word(words) => json!({"enum": words}),
            Self::List(item) => {
                json!({"anyOf": [{"type": ["array", "null"], "items": item.describe(records)}, item.describe(records)]})
            }
            Self::Named(value) => {
                json!({"type": ["object", "null"], "patternProperties": {"^x-": {}}, "additionalProperties": value.describe(records)})
            }
            Self::Either(shapes) => {
                json!({"anyOf": shapes.iter().map(|shape| shape.describe(records)).collect::<Value>()})
            }
            Self::Record(record) => {
                let index = records
                    .iter()
                    .position(|known| std::ptr::eq(*known, *record))
                    .unwrap_or_else(|| (records.len(), records.push(record)).0);
                json!({"$ref": format!("#/definitions/{}", name(record, index))})
            }
        }
    }
}

fn name(record: &Record, index: usize) -> String {
    format!(
        "{}-{index}",
        record.noun.rsplit(' ').next().unwrap_or_default()
    )
}

impl Record {
    fn describe(&self, records: &mut Vec<&'static Record>) -> Value {
        let property = |Key(name, shape, purpose): &Key| {
            (
                name.to_string(),
                json!({"description": purpose, "allOf": [shape.describe(records)]}),
            )
        };
        let properties: Map<_, _> = self.keys().map(property).collect();
        json!({"type": ["object", "null"], "properties": properties, "patternProperties": {"^x-": {}}, "additionalProperties": false})
    }
}
