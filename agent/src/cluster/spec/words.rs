//! The plain values of a manifest.

use serde_json::Value;

/// Keeps a spec within one line of a capture.
const MAX_TEXT_CHARS: usize = 256;

/// The items of a list from the API server have none.
pub fn kind(object: &Value) -> Option<String> {
    match object["spec"]["containers"].is_array() {
        true => Some("Pod".into()),
        false => word(&object["kind"]),
    }
}

/// A scalar as it was written, since YAML makes a number of an unquoted `8080`.
pub fn word(value: &Value) -> Option<String> {
    let word = match value {
        Value::String(word) => word.clone(),
        Value::Number(_) | Value::Bool(_) => value.to_string(),
        _ => return None,
    };
    (!word.is_empty()).then(|| word.chars().take(MAX_TEXT_CHARS).collect())
}
