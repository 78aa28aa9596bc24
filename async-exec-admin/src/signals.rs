//! The signals that operators may send.

use std::collections::BTreeMap;

use async_exec_store::{Signal, SignalCall, StepValue};

use crate::problem::Problem;

type Parse = Box<dyn Fn(i64, &str) -> serde_json::Result<SignalCall> + Send + Sync>;

/// The signals are keyed by name, each with the name of its type.
#[derive(Default)]
pub(crate) struct Signals(BTreeMap<&'static str, (&'static str, Parse)>);

impl Signals {
    pub(crate) fn allow<T: StepValue + 'static>(&mut self, signal: Signal<T>) {
        let parse = move |task, json: &str| Ok(signal.to(task, serde_json::from_str(json)?));
        self.0.insert(signal.name(), (std::any::type_name::<T>(), Box::new(parse)));
    }

    /// Returns `None` if the signal may not be sent.
    pub(crate) fn type_of(&self, name: &str) -> Option<&'static str> {
        self.0.get(name).map(|(type_name, _)| *type_name)
    }

    pub(crate) fn call(&self, name: &str, task: i64, json: &str) -> Result<SignalCall, Problem> {
        let (type_name, parse) = self.0.get(name).ok_or_else(|| {
            Problem::not_found(format!("the application has not given `{name}` to `Admin::signal`"))
        })?;
        parse(task, json).map_err(|why| {
            Problem::bad_request(format!("the value is no `{type_name}` in JSON: {why}"))
        })
    }
}
