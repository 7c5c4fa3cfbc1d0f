//! Lenient accessors for JSON in which a field may be missing or have the wrong type.

use serde_json::Value;

/// Returns a copy of the string, or an empty one if `value` is not a string.
pub(super) fn string_or_empty(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// Returns the number, or zero if `value` is not an unsigned integer.
pub(super) fn count_or_zero(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// Returns the array's items, or an empty slice if `value` is not an array.
pub(super) fn array_or_empty(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
