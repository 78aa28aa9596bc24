//! What the expansion of `#[durable_task]` calls. Not a stable API.

mod returned;
mod value;

use std::sync::Arc;

pub use async_exec_runtime::__private::{
    Body, JobArgument, NextTry, NotAFuture, Returns, StateMap, Written, body, constant, inventory,
    is_done, probe, retry_after, shape, to_result,
};
pub use async_exec_runtime::spi::Signature;
pub use serde;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::returned::returned;
pub use self::value::{Inner, IsResult, NotAResult, Unwrap};
use crate::client::{DurableCall, Steps};
pub use crate::model::NewTask;
pub use crate::model::json::Arguments;
use crate::model::json::discreet;
use crate::steps::Replay;
pub use crate::worker::{
    Attempt, DeclaredEntry, Decode, DurableDef, DurableEntry, KeySource, Output, Payload, Shape,
};

pub fn call<T>(task: &'static DurableDef, arguments: Arguments) -> DurableCall<T> {
    DurableCall::new(task, arguments)
}

/// Checks a call for `on_dead`, whose context is that of the dead task.
pub fn checked<T>(mut call: DurableCall<T>) -> Result<NewTask, String> {
    call.context.0.clear();
    call.check().map_err(|why| why.to_string())
}

#[diagnostic::on_unimplemented(
    message = "a durable task's arguments are stored as JSON, and `{Self}` cannot be",
    label = "this needs serde's `Serialize`",
    note = "a task takes its steps as `&mut Steps`",
    note = "for a pool, a client or other state, take `Inject<T>` and give the value to `builder().state(…)`",
    note = "an alias of `Inject<T>` is not seen; write it out"
)]
pub trait Storable: Serialize {}

#[diagnostic::do_not_recommend]
impl<T: Serialize> Storable for T {}

#[diagnostic::on_unimplemented(
    message = "a durable task's arguments are read from JSON, and `{Self}` cannot be",
    label = "this needs serde's `Deserialize`",
    note = "for a pool, a client or other state, take `Inject<T>` and give the value to `builder().state(…)`",
    note = "an alias of `Inject<T>` is not seen; write it out"
)]
pub trait Loadable: Sized {
    fn load(json: &str) -> serde_json::Result<Self>;
}

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned> Loadable for T {
    fn load(json: &str) -> serde_json::Result<Self> {
        serde_json::from_str(json)
    }
}

pub fn encode(arguments: Arguments, key: &'static str, value: impl Storable) -> Arguments {
    arguments.with(key, &value)
}

/// An argument that was not stored reads as `null`, so that an `Option` can be added later.
pub fn decode<T: Loadable>(payload: &Payload<'_>, key: &str) -> Result<T, String> {
    match payload.arguments.get(key) {
        Some(stored) => {
            T::load(stored.get()).map_err(|error| format!("argument `{key}`: {}", discreet(&error)))
        }
        None => T::load("null").map_err(|_| format!("argument `{key}` is missing")),
    }
}

/// Decodes the struct that stands for an argument with `#[serde(…)]`.
pub fn decode_fields<T: DeserializeOwned>(payload: &Payload<'_>, key: &str) -> Result<T, String> {
    serde_json::from_str(payload.whole)
        .map_err(|error| format!("argument `{key}`: {}", discreet(&error)))
}

pub async fn steps(output: &Output) -> Steps {
    Steps(Replay::load(Arc::clone(&output.0)).await)
}

pub fn attempt(start: impl FnOnce(Arc<StateMap>, Output) -> Body + Send + 'static) -> Attempt {
    Box::new(start)
}

pub fn no_body() -> Attempt {
    attempt(|_, _| unreachable!("no worker has a task that is only declared"))
}

pub fn field(value: impl Storable) -> Result<String, String> {
    encode(Arguments::new(), KeySource::FIELD, value).finish()
}
