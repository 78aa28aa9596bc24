//! The seam between the runtime and `async-exec-store`. The runtime knows no database.
//!
//! This is not a stable API: the crates that use it are released in lockstep with this one.

mod backend;
mod durable;
mod failures;
mod locks;
mod setup;
mod waits;

pub use self::backend::{Backend, Backlog, DeadTask, Reply, Tasks, Worker};
pub use self::durable::{AttemptOutcome, DurableRoute, Load, Offer, Started};
pub use self::locks::{
    Declaration, Duty, Grant, Heartbeat, History, JobOutline, LastRun, Lineage, LockRequest, Locks,
    Period, RunNote, Turn,
};
pub use self::setup::{Admission, Host, Setup, Signature, StoreSettings, WallClock};
pub use self::waits::{Awaited, StoredWait, StoredWaits};
pub use crate::report::{DurableFailure, StoredContext};
pub use crate::run::{EarlyEnd, StoredRun};
pub use crate::task::Locals;
