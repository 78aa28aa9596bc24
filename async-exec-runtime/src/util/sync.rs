//! Threads and locks. This crate's own tests swap them for shuttle's, which explores the
//! interleavings of the real executor code; every other test lives in the `tests` member.

use std::sync::PoisonError;

#[cfg(test)]
use shuttle::sync as imp;
#[cfg(test)]
pub(crate) use shuttle::{thread, thread_local};
#[cfg(not(test))]
use std::sync as imp;
#[cfg(not(test))]
pub(crate) use std::{thread, thread_local};

pub(crate) use imp::{Condvar, MutexGuard, atomic};

/// Spinning only adds steps to a model, and is a waste with one core.
pub(crate) fn may_spin() -> bool {
    static MANY_CORES: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1)
    });
    !cfg!(test) && *MANY_CORES
}

/// No user code runs under our locks, so poison carries no information.
#[derive(Default)]
pub(crate) struct Mutex<T>(imp::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(imp::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
