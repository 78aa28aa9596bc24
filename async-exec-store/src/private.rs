//! What the expansion of `#[durable_task]` calls. Not a stable API.

use std::collections::BTreeMap;
use std::sync::Arc;

pub use async_exec_runtime::__private::{
    Body, JobArgument, StateMap, body, inventory, permanent_unless, probe, to_result,
};
pub use async_exec_runtime::backend::Signature;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::DurableCall;

/// A call whose arguments have been decoded.
pub type Attempt = Box<dyn FnOnce(Arc<StateMap>) -> Body + Send>;

pub struct Payload<'a>(BTreeMap<String, &'a RawValue>);

pub struct DurableDef {
    pub signature: Signature,
    pub decode: fn(&Payload<'_>) -> Result<Attempt, String>,
}

impl DurableDef {
    pub(crate) fn attempt(&self, payload: &str) -> Result<Attempt, String> {
        let arguments = serde_json::from_str(payload).map_err(|error| error.to_string())?;
        let decode = std::panic::AssertUnwindSafe(|| (self.decode)(&Payload(arguments)));
        std::panic::catch_unwind(decode).unwrap_or_else(|_| Err("decoding it panicked".to_owned()))
    }
}

pub struct DurableEntry(pub &'static DurableDef);

inventory::collect!(DurableEntry);

pub fn call(task: &'static DurableDef) -> DurableCall {
    DurableCall::new(task.signature.name)
}

pub fn encode(call: DurableCall, key: &'static str, value: impl Serialize) -> DurableCall {
    call.argument(key, &value)
}

/// An argument that was not stored reads as `null`, so that an `Option` can be added later.
pub fn decode<T: DeserializeOwned>(payload: &Payload<'_>, key: &str) -> Result<T, String> {
    match payload.0.get(key) {
        Some(stored) => {
            serde_json::from_str(stored.get()).map_err(|error| format!("argument `{key}`: {error}"))
        }
        None => serde_json::from_str("null").map_err(|_| format!("argument `{key}` is missing")),
    }
}

pub fn attempt(start: impl FnOnce(Arc<StateMap>) -> Body + Send + 'static) -> Attempt {
    Box::new(start)
}
