//! A payload, split into its arguments for the code that the macro writes.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::model::json::discreet;

/// The macro writes such a function for each thing that is read from a payload.
pub type Decode<T> = fn(&Payload<'_>) -> Result<T, String>;

/// A stored call's arguments.
pub struct Payload<'a> {
    pub(crate) whole: &'a str,
    pub(crate) arguments: BTreeMap<String, &'a RawValue>,
}

pub(super) fn decoded<T>(whole: &str, decode: Decode<T>) -> Result<T, String> {
    let arguments = serde_json::from_str(whole).map_err(|error| discreet(&error))?;
    let decode = std::panic::AssertUnwindSafe(|| decode(&Payload { whole, arguments }));
    std::panic::catch_unwind(decode).unwrap_or_else(|_| Err("decoding it panicked".to_owned()))
}
