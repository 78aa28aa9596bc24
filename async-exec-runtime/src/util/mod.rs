//! Locks, signals, blocking and unwinding.

pub(crate) mod blocking;
mod signal;
pub(crate) mod stack;
pub(crate) mod sync;
pub(crate) mod tokio_probe;
pub(crate) mod unwind;

pub(crate) use self::signal::{Signal, unless};
pub(crate) use self::sync::Mutex;
