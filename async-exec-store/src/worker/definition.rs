//! What `#[durable_task]` registers.
#![allow(missing_docs, reason = "public only for the macro")]

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use async_exec_runtime::__private::{Body, StateMap, inventory};
use async_exec_runtime::spi::Signature;
use serde_json::value::RawValue;

use crate::model::NewTask;

/// A call whose arguments have been decoded.
pub type Attempt = Box<dyn FnOnce(Arc<StateMap>, Output) -> Body + Send>;

/// Where an attempt leaves its value, as it is to be stored.
#[derive(Clone, Default)]
pub struct Output(pub(super) Arc<OnceLock<String>>);

impl Output {
    pub fn set(&self, value: Option<String>) {
        value.into_iter().for_each(|value| drop(self.0.set(value)));
    }
}

pub type Decode<T> = fn(&Payload<'_>) -> Result<T, String>;

pub struct Payload<'a>(pub(crate) BTreeMap<String, &'a RawValue>);

pub struct DurableDef {
    pub signature: Signature,
    /// The stored name of an argument.
    pub limit_by: Option<&'static str>,
    pub on_dead: Option<Decode<NewTask>>,
    pub decode: Decode<Attempt>,
}

pub(super) fn decoded<T>(payload: &str, decode: Decode<T>) -> Result<T, String> {
    let arguments = serde_json::from_str(payload).map_err(|error| error.to_string())?;
    let decode = std::panic::AssertUnwindSafe(|| decode(&Payload(arguments)));
    std::panic::catch_unwind(decode).unwrap_or_else(|_| Err("decoding it panicked".to_owned()))
}

pub struct DurableEntry(pub &'static DurableDef);

inventory::collect!(DurableEntry);
