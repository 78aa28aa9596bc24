//! The seam between the runtime and `async-exec-store`. The runtime knows no database.
//!
//! Not a stable API: the crates that use it are released in lockstep with this one.

mod backend;
mod durable;

pub use self::backend::{
    Backend, Backlog, DeadTask, Grant, LockRequest, Locks, Reply, Tasks, Turn, Worker,
};
pub use self::durable::{DurableRoute, Ending, Host, Setup, Signature, Started};
