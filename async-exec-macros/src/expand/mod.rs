//! The code that each attribute emits.

mod arguments;
mod body;
pub(crate) mod durable;
pub(crate) mod executor;
mod options;
mod receiver;
pub(crate) mod scheduled;
mod serde_argument;
pub(crate) mod task;
mod value;
