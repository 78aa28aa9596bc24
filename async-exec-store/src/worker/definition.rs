//! What `#[durable_task]` registers.
#![allow(missing_docs, reason = "public only for the macro")]

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use async_exec_core::{parse_duration, placeholder};
use async_exec_runtime::__private::{Body, StateMap, Written, inventory};
use async_exec_runtime::spi::{Admission, DurableRoute, Signature};

use super::decode::{Decode, decoded};
use crate::model::NewTask;
use crate::model::json::Arguments;
use crate::model::keys::{limit_key, search_key};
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
    pub limit_by: Option<KeySource>,
    pub search_by: Option<KeySource>,
    pub ignored: &'static [&'static str],
    pub on_dead: Option<Decode<NewTask>>,
    pub shape: fn() -> Shape,
    /// This function also encodes the arguments again.
    pub decode: Decode<(Attempt, Arguments)>,
}

pub struct DurableEntry(pub &'static DurableDef);

inventory::collect!(DurableEntry);

/// A task whose body is elsewhere.
pub struct DeclaredEntry(pub &'static DurableDef);

inventory::collect!(DeclaredEntry);

/// Returns the tasks with a body, and then those that are only declared.
pub(crate) fn all_definitions() -> impl Iterator<Item = &'static DurableDef> {
    let declared = inventory::iter::<DeclaredEntry>().map(|entry| entry.0);
    inventory::iter::<DurableEntry>().map(|entry| entry.0).chain(declared)
}

/// How a task is called, by the compiler's names for the types.
pub struct Shape {
    /// The path of a type inside its function.
    pub inner_path: &'static str,
    pub arguments: Vec<(&'static str, &'static str)>,
    pub value: &'static str,
    /// `limit_by` and `search_by`, as they are written.
    pub keys: &'static [&'static str],
}

impl Shape {
    /// Returns all that a declaration and its body must agree on.
    pub(crate) fn contract(mut self) -> String {
        self.arguments.sort_unstable();
        let arguments =
            Vec::from_iter(self.arguments.iter().map(|(name, ty)| format!("{name}: {ty}")));
        let call = format!("({}) -> {}", arguments.join(", "), self.value);
        [&[&*call], self.keys].concat().join(", ")
    }
}

/// Where a limit key or a search key comes from.
#[derive(Clone, Copy)]
pub enum KeySource {
    /// The key is an argument, which may be stored under any of these names.
    Argument(&'static [&'static str]),
    /// Makes a payload whose one argument is the field.
    Field(Decode<String>),
}

impl KeySource {
    pub(crate) const FIELD: &str = "field";

    fn read<T>(self, payload: &str, key: fn(&str, &[&str]) -> T) -> T {
        match self {
            Self::Argument(names) => key(payload, names),
            Self::Field(field) => key(&decoded(payload, field).unwrap_or_default(), &[Self::FIELD]),
        }
    }

    pub(crate) fn limit_key(self, payload: &str) -> String {
        self.read(payload, limit_key)
    }

    pub(crate) fn search_key(self, payload: &str) -> Option<String> {
        self.read(payload, search_key)
    }
}

/// The retention of each task of this program that has its own, by stored name.
#[derive(Clone)]
pub(crate) struct Retentions(Arc<RwLock<HashMap<&'static str, Duration>>>);

impl Retentions {
    /// The retentions are as the attributes have them, until an instance has read its settings.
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

    /// Returns the priority of a call, which may have one of its own.
    pub(super) fn priority(&self, own: Option<i64>) -> i64 {
        own.unwrap_or(self.admission.priority.into())
    }
}
