//! What a durable task keeps of its caller, as text under names.

use std::collections::BTreeMap;
use std::fmt;

/// W3C's trace headers are passed on even by a build that does not read them.
const TRACE: [&str; 2] = ["traceparent", "tracestate"];
const DEAD_TASK_ERROR: &str = "async_exec.error";

/// The caller's trace and stored task-locals.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "public only for the store")]
pub struct StoredContext(pub BTreeMap<String, String>);

#[allow(missing_docs, reason = "public only for the store")]
impl StoredContext {
    pub(crate) fn is_reserved(name: &str) -> bool {
        TRACE.contains(&name) || name == DEAD_TASK_ERROR
    }

    pub(crate) fn locals(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter().filter(|(name, _)| !Self::is_reserved(name))
    }

    pub fn trace_id(&self) -> Option<&str> {
        self.0.get(TRACE[0])?.split('-').nth(1)
    }

    pub fn forget_trace(&mut self) {
        self.0.retain(|name, _| !TRACE.contains(&&**name));
    }

    /// Returns the context for a call that this context's task makes.
    pub(crate) fn inherited(&self) -> Self {
        let mut inherited = self.clone();
        inherited.0.remove(DEAD_TASK_ERROR);
        inherited
    }

    /// Returns the context for the `on_dead` call of this context's task.
    pub fn after_death(&self, error: &str) -> Self {
        let mut next = self.clone();
        next.0.insert(DEAD_TASK_ERROR.to_owned(), error.to_owned());
        next
    }

    pub(crate) fn dead_task_error(&self) -> Option<&str> {
        self.0.get(DEAD_TASK_ERROR).map(String::as_str)
    }

    /// Returns the task-locals for a log line, if there are any.
    pub(crate) fn shown(&self) -> Option<impl fmt::Display> {
        self.locals().next().map(|_| {
            fmt::from_fn(|f| {
                for (index, (name, value)) in self.locals().enumerate() {
                    let before = if index == 0 { '{' } else { ' ' };
                    write!(f, "{before}{}={}", name.escape_debug(), value.escape_debug())?;
                }
                f.write_str("}")
            })
        })
    }
}
