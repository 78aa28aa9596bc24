//! What a step may store: its value, and the calls of its children.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::DurableCall;
use crate::model::NewTask;
use crate::model::json::{self, discreet};

/// What a step returns, or a signal carries: anything that serde can write and read.
#[diagnostic::on_unimplemented(
    message = "the value of a step or a signal is stored as JSON, and `{Self}` cannot be",
    label = "this needs serde's `Serialize` and `Deserialize`",
    note = "return what identifies it, such as an id"
)]
pub trait StepValue: Serialize + DeserializeOwned {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> StepValue for T {}

/// Returns the value as JSON, and as it is read back from that.
pub(super) fn round_trip<T: StepValue>(value: &T) -> Result<(String, T), String> {
    let json = json::encode(value)?;
    let decoded = serde_json::from_str(&json)
        .map_err(|why| format!("it cannot be read back: {}", discreet(&why)))?;
    Ok((json, decoded))
}

pub(super) fn check_child<T>(call: DurableCall<T>) -> Result<NewTask, String> {
    match call.check().map_err(|why| why.to_string())? {
        NewTask { dedup_key: Some(_), name, .. } => Err(format!(
            "its call of `{name}` has a `dedup_key`, and a child belongs to one parent alone"
        )),
        call => Ok(call),
    }
}
