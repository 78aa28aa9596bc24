//! A job's life, as a state machine that reads no clock and runs nothing.
//!
//! Its driver gives [`Machine::handle`] an [`Event`] and the time, and carries out the [`Actions`] that
//! it gets back.
//!
//! # The way of a tick
//!
//! A job has one *trigger* for each of its schedules. When a tick comes due, it joins its trigger's
//! backlog, or it is counted as skipped. While some backlog holds a tick that may start, exactly one run is
//! *dispatched*, which means that it has been given to the executor and has not begun.
//!
//! A run takes its tick only as it begins. So a run that sat out a stall stands for the latest tick, and the
//! misfire policy has the last word. If the executor drops a dispatched run, the backlog is counted as skipped.
//! Each tick therefore leaves its backlog exactly once: it is run, or it is counted.
//!
//! The run of a locked job first asks the store for the lock. If the store gives no answer, the tick goes back
//! to its backlog, and nothing is dispatched until the store is back. Meanwhile ticks come due as in any stall.
//!
//! An alarm wakes the job and not a trigger, and the machine compares the time itself. So an alarm that is
//! stale or early starts nothing.

mod event;
mod machine;
mod time;
mod timetable;
mod trigger;

pub use self::event::{Actions, Begun, Declare, End, Event, Patience, TriggerId, Turn};
pub use self::machine::{Machine, Traits};
pub use self::time::{Axis, Now};
pub use self::timetable::{Cadence, Timetable};
