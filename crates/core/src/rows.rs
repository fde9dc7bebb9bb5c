//! The rows of JSON that jobs write as their results.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};
use serde_json::Value;

use crate::job::Params;

/// Objects and lists of objects, one after the other. `NaN` and `Infinity`, which JSON lacks, are read as null.
pub fn rows_of(bytes: &[u8]) -> serde_json::Result<Vec<Params>> {
    static TEXT_OR_NOT_FINITE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s-u)("(?:[^"\\]|\\.)*")|[-+]?\b(?i:nan|infinity|inf)\b"#).expect("it is valid")
    });
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let json = TEXT_OR_NOT_FINITE.replace_all(bytes, |found: &Captures| {
        found.get(1).map_or(&b"null"[..], |text| text.as_bytes()).to_vec()
    });
    let mut rows = Vec::new();
    for value in serde_json::Deserializer::from_slice(&json).into_iter() {
        match value? {
            Value::Object(row) => rows.push(row),
            other => rows.extend(serde_json::from_value::<Vec<Params>>(other)?),
        }
    }
    Ok(rows)
}

/// The items of an array, or else the value alone.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// Nested fields under dotted names.
pub fn flat(fields: &Params) -> Params {
    let mut flattened = Params::new();
    for (name, value) in fields {
        match value {
            Value::Object(inner) => flattened
                .extend(flat(inner).into_iter().map(|(rest, value)| (format!("{name}.{rest}"), value))),
            _ => _ = flattened.insert(name.clone(), value.clone()),
        }
    }
    flattened
}

pub fn number(fields: &Params, name: &str) -> Option<f64> {
    let value = fields.get(name)?;
    value.as_f64().or_else(|| value.as_str()?.parse().ok()).filter(|number| number.is_finite())
}
