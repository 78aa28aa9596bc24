//! What the expansion of `#[durable_task]` calls. Not a stable API.

use std::sync::Arc;

pub use async_exec_runtime::__private::{
    Body, JobArgument, StateMap, body, inventory, permanent_unless, probe, to_result,
};
pub use async_exec_runtime::spi::Signature;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::client::DurableCall;
pub use crate::worker::{Attempt, DurableDef, DurableEntry, Payload};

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
