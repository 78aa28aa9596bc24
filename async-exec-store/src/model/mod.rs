//! Records, states and the decisions that need no database.

mod activity;
mod error;
mod faithful;
mod jobs;
pub(crate) mod json;
pub(crate) mod keys;
mod ledger;
mod limits;
mod lock;
mod periods;
mod query;
mod queue;
mod record;
mod replica;
mod run;
mod schedule;
pub(crate) mod statements;
mod step;
mod task;
mod ticks;
pub(crate) mod units;

pub use self::activity::Activity;
pub(crate) use self::activity::ActivityRow;
pub use self::error::StoreError;
pub(crate) use self::error::{ErrorKind, FORMAT, Result, check_format};
pub(crate) use self::ledger::{Changes, End, KeyRow, Ledger, Locked, MOST_FAILURES};
pub(crate) use self::limits::{
    KeyPage, KeyRequest, LimitedClaim, Starts, Usage, UsageRequest, room_under,
};
pub(crate) use self::lock::{Change, Decision, Lock, RunEnd, RunStart, new_token};
pub(crate) use self::periods::Heartbeats;
pub(crate) use self::query::MOST_LISTED;
pub use self::query::{Applied, TaskAction, TaskCounts, TaskQuery};
pub(crate) use self::queue::{
    Admits, BATCH, Batch, ClaimRequest, Claimed, Expiry, Held, Poll, Position, QueueId, QueuedTask,
    Upkeep, within_bytes,
};
pub use self::record::{Cancellation, FailedAttempt, TaskQueue, TaskRecord, TaskState, TaskStatus};
pub(crate) use self::record::{Progress, trace_id};
pub(crate) use self::replica::{About, LOST_FOR, Pausable, listed_for};
pub use self::replica::{DeclaredJob, Replica};
pub use self::run::{JobRun, RunOutcome};
pub(crate) use self::run::{MOST_RUNS, StoredRun};
pub use self::schedule::ScheduleRecord;
pub(crate) use self::schedule::{Advance, ScheduleRow};
pub(crate) use self::step::{
    ChildCount, ChildOutcome, ChildRow, Deadline, MOST_CHILDREN, MOST_SIGNALS, MOST_STEPS,
    NewSignal, Receipt, Recipient, SignalRow, StepChange, StepChanges, StepRow, StepWrite, Written,
    decode_call, encode_call,
};
pub use self::step::{StepKind, StepRecord, StepState};
pub(crate) use self::task::{
    CRASHES_OF_A_SUSPECT, Claim, EndedRow, MOST_MISFITS, Outcome, Report, TaskRow, WaitsFor, Wake,
    misfit_wait,
};
pub use self::task::{Duplicate, NewTask};
