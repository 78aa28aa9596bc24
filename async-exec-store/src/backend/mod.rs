//! What each back end supplies, and the transactions that all of them share.
//!
//! A back end opens *sessions*. A session is at most one transaction, which begins with its first
//! operation. An operation that says so commits it, and dropping the session rolls it back. No
//! operation of a lock or a worker waits for a row that another transaction has locked.

mod batcher;
mod edited;
mod edits;
mod interface;
mod locks;
mod retries;
mod steps;
mod tasks;
mod transactions;
mod unwinding;
mod writes;

pub(crate) use self::batcher::Batcher;
pub(crate) use self::edited::Edited;
pub(crate) use self::edits::{Edit, edit};
pub(crate) use self::interface::{Backend, DEADLINE, Hint, Purpose, Setting, Watches, within};
pub(crate) use self::locks::{HEARTBEAT_RETENTION, LockSession};
pub(crate) use self::steps::write_steps;
pub(crate) use self::tasks::{
    Activities, Inspection, Limits, Queues, Rows, Schedules, Search, StepRows, TaskSession,
    Transaction,
};
pub(crate) use self::transactions::{Retention, advance, note, record, rescue};
pub(crate) use self::unwinding::unwind;
pub(crate) use self::writes::Writes;
