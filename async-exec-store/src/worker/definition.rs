//! What `#[durable_task]` registers.
#![allow(missing_docs, reason = "public only for the macro")]

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock, PoisonError, RwLock};
use std::time::Duration;

use async_exec_core::{parse_duration, placeholder};
use async_exec_runtime::__private::{Body, StateMap, Written, inventory};
use async_exec_runtime::spi::Signature;
use serde_json::value::RawValue;

use crate::model::NewTask;

/// A call whose arguments have been decoded.
pub type Attempt = Box<dyn FnOnce(Arc<StateMap>, Output) -> Body + Send>;

/// Where an attempt leaves its value as JSON, or why that cannot be stored.
#[derive(Clone, Default)]
pub struct Output(pub(super) Arc<OnceLock<Result<String, String>>>);

impl Output {
    pub fn set(&self, value: Option<Result<String, String>>) {
        if let Some(value) = value {
            self.0.get_or_init(|| value);
        }
    }
}

pub type Decode<T> = fn(&Payload<'_>) -> Result<T, String>;

pub struct Payload<'a>(pub(crate) BTreeMap<String, &'a RawValue>);

pub struct DurableDef {
    pub signature: Signature,
    /// The stored names of two arguments.
    pub limit_by: Option<&'static str>,
    pub search_by: Option<&'static str>,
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

/// The retention of each task of this program that has its own, by stored name.
#[derive(Clone)]
pub(crate) struct Retentions(Arc<RwLock<HashMap<&'static str, Duration>>>);

impl Retentions {
    /// They are as the attributes have them, until an instance has read its settings.
    pub(crate) fn new() -> Self {
        let written = inventory::iter::<DurableEntry>().filter_map(|DurableEntry(task)| {
            let text = match task.signature.options.iter().find(|(name, _)| *name == "retention")?.1
            {
                Written::Text(text) => text.to_owned(),
                Written::Constant(text) => text(),
            };
            Some((task.signature.name, parse_duration(&placeholder::defaults(&text).ok()??).ok()?))
        });
        Self(Arc::new(RwLock::new(written.collect())))
    }

    pub(crate) fn set(&self, name: &'static str, retention: Duration) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).insert(name, retention);
    }

    pub(crate) fn of(&self, name: &str) -> Option<Duration> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).get(name).copied()
    }
}
