//! Names and keys, and the keys that are made from an argument.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

const MAX_KEY: usize = 255;
const LONGEST_PLAIN_LIMIT_KEY: usize = 200;

pub(crate) fn check_key(what: &str, key: &str) -> Result<(), String> {
    if key.len() > MAX_KEY {
        Err(format!("{what} has {} bytes, and the limit is {MAX_KEY}", key.len()))
    } else if key.contains('\0') {
        Err(format!("{what} contains a NUL character"))
    } else {
        Ok(())
    }
}

/// Returns the argument as JSON in one spelling, whoever wrote the payload and under whichever of its names.
fn spelling(payload: &str, argument: &[&str]) -> String {
    let arguments: BTreeMap<String, &RawValue> = serde_json::from_str(payload).unwrap_or_default();
    let written =
        argument.iter().find_map(|&name| arguments.get(name)).map_or("null", |value| value.get());
    match serde_json::from_str(written) {
        // A `Value` would round numbers above 64 bits.
        Ok(Value::Number(_)) | Err(_) => written.to_owned(),
        Ok(mut value) => {
            value.sort_all_objects();
            value.to_string()
        }
    }
}

/// Returns the argument's spelling, or a hash of that. It is never empty.
pub(crate) fn limit_key(payload: &str, argument: &[&str]) -> String {
    let key = spelling(payload, argument);
    if key.len() <= LONGEST_PLAIN_LIMIT_KEY {
        key
    } else {
        format!("#{}", hex::encode(Sha256::digest(key)))
    }
}

/// Returns the argument as a person would type it, in lower case. `null` has none.
pub(crate) fn search_key(payload: &str, argument: &[&str]) -> Option<String> {
    let json = spelling(payload, argument);
    serde_json::from_str(&json).unwrap_or(Some(json)).as_deref().map(searchable)
}

/// Returns what is stored for this search key, and looked up for it.
pub(super) fn searchable(key: &str) -> String {
    storable(lower_case(key))
}

/// Each letter changes by itself, so that a part of a text changes as it does in the whole.
pub(crate) fn lower_case(text: &str) -> String {
    text.to_lowercase().replace('ς', "σ")
}

/// Returns a stored search key with the capitals that it has in the task's arguments.
pub(crate) fn as_written(key: String, payload: &str) -> String {
    let mut values = Vec::from_iter(serde_json::from_str::<Value>(payload));
    while let Some(value) = values.pop() {
        match value {
            Value::String(text) if searchable(&text) == key => return storable(text),
            Value::Object(fields) => values.extend(fields.into_values()),
            Value::Array(items) => values.extend(items),
            _ => {}
        }
    }
    key
}

/// A search key that is too long ends in a hash of the whole, so that it still finds only its own.
fn storable(key: String) -> String {
    if check_key("", &key).is_ok() {
        return key;
    }
    let (hash, shown) = (hex::encode(Sha256::digest(&key)), key.replace('\0', " "));
    format!("{}#{hash}", &shown[..shown.floor_char_boundary(MAX_KEY - 1 - hash.len())])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_value_is_one_key_however_it_is_written() {
        let key = |payload: &str| limit_key(payload, &["by"]);
        assert_eq!(
            key(r#"{"by": {"b": "\u00e9", "a": 1}}"#),
            key(r#"{"x":0,"by":{"a":1,"b":"é"}}"#)
        );
        assert_eq!([key("{}"), key(r#"{"by":null}"#), key("not JSON")], ["null"; 3]);
        assert_ne!(
            key(&format!(r#"{{"by":{}}}"#, u128::MAX)),
            key(&format!(r#"{{"by":{}}}"#, u128::MAX - 1))
        );
        let long = |end| key(&format!(r#"{{"by":"{}{end}"}}"#, "k".repeat(500)));
        assert!(long(1).len() == 65 && long(1) != long(2));
    }
}
