//! What `#[durable_task]` registers.
#![allow(missing_docs, reason = "public only for the macro")]

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use async_exec_core::{parse_duration, placeholder};
use async_exec_runtime::__private::{Body, StateMap, Written, inventory};
use async_exec_runtime::spi::{Admission, DurableRoute, Signature};

use super::payload::Decode;
use crate::model::NewTask;
use crate::model::json::Arguments;
use crate::steps::RunContext;

/// A call whose arguments have been decoded.
pub type Attempt = Box<dyn FnOnce(Arc<StateMap>, Output) -> Body + Send>;

/// Where an attempt finds its steps, and leaves its value.
pub struct Output(pub(crate) Arc<RunContext>);

impl Output {
    pub fn set(&self, value: Option<Result<String, String>>) {
        value.into_iter().for_each(|value| self.0.set_value(value));
    }
}

pub struct DurableDef {
    pub signature: Signature,
    /// Two arguments, each by all the names under which it may be stored.
    pub limit_by: Option<&'static [&'static str]>,
    pub search_by: Option<&'static [&'static str]>,
    pub ignored: &'static [&'static str],
    pub on_dead: Option<Decode<NewTask>>,
    /// It also encodes the arguments again.
    pub decode: Decode<(Attempt, Arguments)>,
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

/// A task that this worker runs.
pub(crate) struct Task {
    pub(crate) definition: &'static DurableDef,
    pub(crate) route: Arc<DurableRoute>,
    pub(crate) admission: Admission,
}

impl Task {
    pub(crate) fn name(&self) -> &'static str {
        self.definition.signature.name
    }

    pub(super) fn has_limits(&self) -> bool {
        self.admission.cluster_limit.is_some() || self.admission.rate_limit.is_some()
    }

    /// The priority of a call, which may have one of its own.
    pub(super) fn priority(&self, own: Option<i64>) -> i64 {
        own.unwrap_or(self.admission.priority.into())
    }
}
