//! Task-locals that cross the store as text.
//!
//! The list of them belongs to the process, since a call is made and enqueued without an instance.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::{Arc, PoisonError, RwLock};

use super::decorator::{self, Decoration, Step, TaskDecorator, TaskLocal};
use crate::report::{StoredContext, trace};
use crate::run::{Surroundings, inherited_context};
use crate::util::unwind;

/// The names and values that one call takes along may have this many bytes in all.
const MOST_BYTES: usize = 4096;

static REGISTERED: RwLock<Vec<(&str, Arc<dyn AsText>)>> = RwLock::new(Vec::new());

/// A [`TaskLocal`] that also reaches durable tasks. [`TaskLocal::stored_as`] makes one.
#[derive(Debug)]
pub struct StoredLocal<T: 'static>(TaskLocal<T>);

impl<T: Clone + Display + FromStr + Send + 'static> TaskLocal<T> {
    /// From now on, each durable call of this process stores the value as text under `name`, and each
    /// durable task that runs here has it again. That needs no instance. Give the result to
    /// [`Builder::decorator`](crate::Builder::decorator), so that it reaches `#[async_task]`s too.
    ///
    /// The value shows in log lines. A call's names and values may have 4 KiB in all.
    ///
    /// ```
    /// use async_exec_runtime::{TaskLocal, builder};
    ///
    /// tokio::task_local!(static TENANT: u32);
    ///
    /// let builder = builder().decorator(TaskLocal(&TENANT).stored_as("tenant"));
    /// ```
    ///
    /// # Panics
    ///
    /// Another task-local has the name, or it is `traceparent`, `tracestate` or `async_exec.error`.
    pub fn stored_as(self, name: &'static str) -> StoredLocal<T> {
        assert!(!StoredContext::is_reserved(name), "a task-local cannot be stored as `{name}`");
        let mut all = REGISTERED.write().unwrap_or_else(PoisonError::into_inner);
        match all.iter().find(|(other, _)| *other == name) {
            Some((_, other)) => {
                assert!(
                    other.address() == self.address(),
                    "two task-locals are stored as `{name}`"
                );
            }
            None => all.push((name, Arc::new(Self(self.0)))),
        }
        StoredLocal(self)
    }
}

impl<T: Clone + Send + 'static> TaskDecorator for StoredLocal<T> {
    type Context = Option<T>;

    fn capture(&self) -> Option<T> {
        self.0.capture()
    }

    fn around(&self, context: &mut Option<T>, step: Step<'_>) {
        self.0.around(context, step);
    }

    fn is_stored(&self) -> bool {
        true
    }
}

trait AsText: Send + Sync {
    fn address(&self) -> usize;
    /// Returns the caller's value, if it has one.
    fn text(&self) -> Option<String>;
    fn parse(self: Arc<Self>, text: &str) -> Option<Box<dyn Decoration>>;
}

impl<T: Clone + Display + FromStr + Send + 'static> AsText for TaskLocal<T> {
    fn address(&self) -> usize {
        std::ptr::from_ref(self.0).addr()
    }

    fn text(&self) -> Option<String> {
        self.0.try_with(T::to_string).ok()
    }

    fn parse(self: Arc<Self>, text: &str) -> Option<Box<dyn Decoration>> {
        let value = unwind::catch(|| text.parse::<T>().ok()).ok()??;
        Some(Box::new((Some(value), self)))
    }
}

/// The task-locals and the trace of a durable task, ready to be set around its body.
#[derive(Default)]
pub struct Locals(Vec<Box<dyn Decoration>>, trace::Caller);

impl Surroundings for Locals {
    fn around<R>(&mut self, poll: impl FnOnce() -> R) -> Result<R, String> {
        self.1.around(|| decorator::run_inside(&mut self.0, poll))
    }
}

#[allow(missing_docs, reason = "public only for the store")]
impl StoredContext {
    pub fn capture() -> Self {
        let mut context = inherited_context();
        for (name, local) in &*REGISTERED.read().unwrap_or_else(PoisonError::into_inner) {
            context.0.extend(local.text().map(|text| ((*name).to_owned(), text)));
        }
        trace::capture(&mut context);
        context
    }

    /// Checks the size of the task-locals before the context is stored.
    pub fn check(&self) -> Result<(), String> {
        let sizes = || self.locals().map(|(name, value)| (name.len() + value.len(), name));
        let bytes: usize = sizes().map(|(size, _)| size).sum();
        match sizes().max().filter(|_| bytes > MOST_BYTES) {
            Some((_, longest)) => Err(format!(
                "its task-locals have {bytes} bytes, and the limit is {MOST_BYTES}; the longest is `{longest}`"
            )),
            None => self.restore().map(drop),
        }
    }

    /// Restores the task-locals that this process knows. The error quotes no value.
    pub fn restore(&self) -> Result<Locals, String> {
        if self.0.is_empty() {
            return Ok(Locals::default());
        }
        let all = REGISTERED.read().unwrap_or_else(PoisonError::into_inner);
        let locals = all.iter().filter_map(|(name, local)| {
            let parsed = Arc::clone(local).parse(self.0.get(*name)?);
            Some(
                parsed.ok_or_else(|| format!("the text of its task-local `{name}` does not parse")),
            )
        });
        Ok(Locals(locals.collect::<Result<_, _>>()?, trace::Caller::of(self)))
    }
}
