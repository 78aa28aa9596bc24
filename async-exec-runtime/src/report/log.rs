//! Log lines that must be seen, and must not flood.

use std::fmt::Display;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tracing::subscriber::NoSubscriber;

pub(crate) const TARGET: &str = "async_exec";

pub(crate) fn error(message: impl Display) {
    if !to_stderr("error", &message) {
        tracing::error!(target: TARGET, "{message}");
    }
}

pub(crate) fn warn(message: impl Display) {
    if !to_stderr("warning", &message) {
        tracing::warn!(target: TARGET, "{message}");
    }
}

fn to_stderr(level: &str, message: &dyn Display) -> bool {
    let unheard = tracing::dispatcher::get_default(tracing::Dispatch::is::<NoSubscriber>);
    if unheard {
        // `eprintln!` panics if standard error is closed.
        crate::util::unwind::contain(|| eprintln!("async-exec {level}: {message}"));
    }
    unheard
}

/// Lets one line a second through.
#[derive(Debug, Default)]
pub(crate) struct Throttle(Mutex<Option<(Instant, u64)>>);

impl Throttle {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// If a line may be logged now, returns the words to append for the lines held back since the last one.
    pub(crate) fn pass(&self) -> Option<String> {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((at, held_back)) = &mut *last
            && at.elapsed() < Duration::from_secs(1)
        {
            *held_back += 1;
            return None;
        }
        Some(match last.replace((Instant::now(), 0)) {
            Some((_, held_back @ 1..)) => format!(" ({held_back} more like it were not logged)"),
            _ => String::new(),
        })
    }
}
