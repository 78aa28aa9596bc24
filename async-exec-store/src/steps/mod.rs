//! The inside of one run of a durable task: what it has stored, and how it stops to wait.
//!
//! A step that cannot go on does not return an error. It leaves the reason in the run's [`RunContext`] and
//! stays pending, and the runtime drops the function after that poll. So no `?` or `match` of the user's
//! can swallow a suspension, a lost claim or a misuse.

mod children;
mod context;
mod journal;
mod replay;

pub(crate) use self::context::{Facts, RunContext};
pub(crate) use self::journal::Journal;
pub(crate) use self::replay::Replay;
