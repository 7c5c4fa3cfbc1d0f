//! Detects numbers that JSON parsing would round. An amount or an id must reach a tool as it was
//! written.

use serde_json::Value;

/// Checks that parsing `text` into `parsed` rounded no number, as it does with one that 64 bits
/// cannot hold.
pub fn check_exact(text: &str, parsed: &Value) -> Result<(), String> {
    // A number that was rounded always ends up as a float.
    if !has_float(parsed) {
        return Ok(());
    }

    for literal in number_literals(text) {
        if !is_exact(literal) {
            return Err(format!(
                "the number {} has too many digits to be passed exactly; use fewer digits, or a \
                 field that takes a string",
                crate::text::excerpt(literal, 60)
            ));
        }
    }
    Ok(())
}

fn has_float(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.is_f64(),
        Value::Array(items) => items.iter().any(has_float),
        Value::Object(fields) => fields.values().any(has_float),
        _ => false,
    }
}

/// Returns the numbers of a valid JSON text, as they are written.
fn number_literals(json: &str) -> Vec<&str> {
    let bytes = json.as_bytes();
    let mut literals = Vec::new();
    let mut in_string = false;
    let mut at = 0;

    while at < bytes.len() {
        match bytes[at] {
            b'\\' => at += 1,
            b'"' => in_string = !in_string,
            b'-' | b'0'..=b'9' if !in_string => {
                let length = bytes[at..]
                    .iter()
                    .take_while(|byte| b"+-.eE0123456789".contains(byte))
                    .count();
                literals.push(&json[at..at + length]);
                at += length - 1;
            }
            _ => {}
        }
        at += 1;
    }
    literals
}

/// Returns whether a JSON number survives being parsed and written back.
fn is_exact(literal: &str) -> bool {
    let is_integer = !literal.contains(['.', 'e', 'E']);
    if is_integer {
        return literal.parse::<i64>().is_ok() || literal.parse::<u64>().is_ok();
    }

    // A float is written back in its shortest form, so it is exact if that has the same digits.
    let Ok(float) = literal.parse::<f64>() else {
        return false;
    };
    let written_back = Value::from(float).to_string();
    significant_digits(&written_back) == significant_digits(literal)
}

/// Returns a number's digits without its sign, point, exponent and leading or trailing zeros.
fn significant_digits(literal: &str) -> String {
    let mantissa = literal.split(['e', 'E']).next().unwrap_or(literal);
    mantissa
        .replace(['-', '.'], "")
        .trim_matches('0')
        .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_exact(text: &str) -> Result<Value, String> {
        let parsed = serde_json::from_str(text).unwrap();
        check_exact(text, &parsed).map(|()| parsed)
    }

    #[test]
    fn a_number_is_kept_exactly_or_refused() {
        for exact in [
            "18446744073709551615",
            "-9223372036854775808",
            "0.1",
            "1.50",
            "1e3",
            "-0.0",
            "19.99",
        ] {
            assert!(parse_exact(&format!("[0.5, {exact}]")).is_ok(), "{exact}");
        }

        for rounded in [
            "25000000000000000001",
            "25000000000000000000",
            "9007199254740993.0",
            "0.1234567890123456789",
            "1e-400",
        ] {
            let parsed = parse_exact(&format!(r#"{{"a\"": [{rounded}]}}"#));
            assert!(
                parsed.is_err_and(|reason| reason.contains(rounded)),
                "{rounded}"
            );
        }

        assert!(parse_exact(r#"["25000000000000000001", 0.5]"#).is_ok());
    }

    #[test]
    fn every_float_reads_back_as_it_was_written() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..5000 {
            let float = Value::from(f64::from_bits(random.u64(..)));
            assert_eq!(parse_exact(&float.to_string()).unwrap(), float);
        }
    }
}
