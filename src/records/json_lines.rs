//! Reads JSON Lines: one object on each line.

use std::collections::HashMap;
use std::io::{self, BufRead};

use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{Record, Records, check_is_text, read_line};
use crate::text::name_key;

/// Returns a record for each line that is not blank.
pub(super) fn read(mut input: impl BufRead + Send + 'static) -> Records {
    let lines = std::iter::from_fn(move || read_line(&mut input).transpose());
    let records = (1..).zip(lines).filter_map(|(number, line)| match line {
        Ok(line) if line.trim_ascii().is_empty() => None,
        Ok(line) => Some(parse_record(number, &line)),
        Err(error) => Some(Err(error)),
    });
    Box::new(records)
}

fn parse_record(line: u64, bytes: &[u8]) -> io::Result<Record> {
    check_is_text(bytes, line)?;

    let fields = parse_object(bytes)
        .map_err(|error| format!("it is not one JSON object on one line ({error})"));
    Ok(Record { line, fields })
}

/// Parses one line. An id that would parse as a float, such as one with more digits than an integer
/// holds, becomes a string, so that it comes back as it was written.
fn parse_object(line: &[u8]) -> serde_json::Result<Map<String, Value>> {
    let mut fields: Map<_, _> = serde_json::from_slice(line)?;

    let float_id = fields
        .iter_mut()
        .find(|(name, value)| value.is_f64() && name_key(name) == "id");
    if let Some((name, id)) = float_id {
        let raw_fields: HashMap<String, &RawValue> = serde_json::from_slice(line)?;
        *id = raw_fields[name].get().into();
    }
    Ok(fields)
}
