//! What a task of many steps keeps: its steps, the outcomes of its children, and its signals.

use std::collections::BTreeMap;
use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::units::{Micros, date};
use super::{Claim, NewTask, Result, StoreError, TaskStatus};

pub(crate) const MOST_STEPS: u32 = 20_000;
pub(crate) const MOST_CHILDREN: usize = 200_000;
pub(crate) const MOST_SIGNALS: u32 = 20_000;

/// Which method of [`Steps`](crate::Steps) has made a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StepKind {
    /// `run` or `transaction` made the step.
    Run,
    /// `cursor` made the step.
    Cursor,
    /// `sleep` or `sleep_until` made the step.
    Sleep,
    /// `wait` made the step.
    Wait,
    /// `call` or `all` made the step.
    Children,
    /// `changed` made the step.
    Changed,
}

/// Where a stored step stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StepState {
    /// A part of the step's work is stored, as for a cursor between two pages.
    Begun,
    /// The step waits for its time, a signal or its children.
    Waiting,
    /// A replay returns the step's value.
    Done,
    /// The step's `undo` call has been enqueued.
    Undone,
}

/// The third migration describes each column.
#[derive(Clone, Serialize)]
#[allow(missing_docs, unreachable_pub, reason = "public only for a sealed trait of the SQL stores")]
pub struct StepRow {
    pub(crate) task_id: i64,
    pub(crate) number: u32,
    pub(crate) name: String,
    pub(crate) kind: StepKind,
    pub(crate) state: StepState,
    pub(crate) value: Option<String>,
    pub(crate) undo_call: Option<String>,
    pub(crate) wake_at: Option<Micros>,
    pub(crate) stored_at: Micros,
}

impl StepRow {
    pub(crate) fn is_done(&self) -> bool {
        self.state == StepState::Done
    }

    pub(crate) fn size(&self) -> usize {
        self.value.iter().chain(&self.undo_call).map(String::len).sum()
    }
}

/// One step of a task, from [`Store::steps`](crate::Store::steps). Its `Debug` leaves the value out,
/// since that may be private.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepRecord {
    /// The name that the task gave the step.
    pub name: String,
    /// The step's kind.
    pub kind: StepKind,
    /// The step's state.
    pub state: StepState,
    /// The step's value as JSON: what it returned, its cursor, its signal, or how many children it
    /// has. A sleep has none, and neither has a wait that has timed out.
    pub value: Option<String>,
    /// When a sleep ends, or a wait times out.
    pub wake_at: Option<DateTime<Utc>>,
    /// The time at which the step last changed.
    pub stored_at: DateTime<Utc>,
    /// How many of the step's children have each status. One that was deleted before it ended counts as cancelled.
    pub children: BTreeMap<TaskStatus, u64>,
    /// The id and the status of the step's `undo` call, once that has been enqueued.
    pub undo: Option<(i64, TaskStatus)>,
}

impl StepRecord {
    /// `counts` are those of this step.
    pub(crate) fn new(row: StepRow, counts: &[ChildCount]) -> Self {
        let StepRow { name, kind, state, value, wake_at, stored_at, .. } = row;
        let mut children = BTreeMap::new();
        for count in counts.iter().filter(|count| count.undo_id.is_none()) {
            *children.entry(count.status).or_default() += count.count.unsigned_abs();
        }
        let undo = counts.iter().find_map(|count| Some((count.undo_id?, count.status)));
        let (wake_at, stored_at) = (wake_at.map(date), date(stored_at));
        Self { name, kind, state, value, wake_at, stored_at, children, undo }
    }
}

/// Some children of one step that have one status, or that step's `undo` call.
pub(crate) struct ChildCount {
    pub(crate) step: u32,
    pub(crate) undo_id: Option<i64>,
    pub(crate) status: TaskStatus,
    pub(crate) count: i64,
}

impl fmt::Debug for StepRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StepRecord")
            .field("name", &self.name)
            .field("state", &self.state)
            .finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ChildOutcome {
    Done,
    Dead,
    Cancelled,
    Deleted,
}

/// What a parent keeps of a child.
#[derive(Clone, Default, Serialize)]
pub(crate) struct ChildRow {
    pub(crate) task_id: i64,
    pub(crate) child_id: i64,
    pub(crate) step: u32,
    pub(crate) place: u32,
    pub(crate) digest: i64,
    pub(crate) is_undo: bool,
    pub(crate) outcome: Option<ChildOutcome>,
    pub(crate) value: Option<String>,
    pub(crate) error: Option<String>,
}

/// A signal that no wait has taken yet.
#[derive(Clone)]
pub(crate) struct SignalRow {
    pub(crate) number: u32,
    pub(crate) value: String,
    pub(crate) sent_at: Micros,
}

pub(crate) enum Recipient {
    Id(i64),
    Key { name: String, dedup_key: String },
}

/// A signal that is within every limit.
#[allow(missing_docs, unreachable_pub, reason = "public only for a sealed trait of the SQL stores")]
pub struct NewSignal {
    pub(crate) to: Recipient,
    pub(crate) name: &'static str,
    pub(crate) value: String,
}

/// What became of a signal.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, unreachable_pub, reason = "public only for a sealed trait of the SQL stores")]
pub enum Receipt {
    Stored,
    /// There is no such task, or it has ended or is stopping.
    NoTask,
    TooMany,
}

/// What a back end is to write of steps, children and signals.
#[derive(Default)]
pub(crate) struct StepChanges {
    /// Each step is added, or replaces the one of its number.
    pub(crate) steps: Vec<StepRow>,
    pub(crate) children: Vec<ChildRow>,
    /// For each child, the outcome and the value are written, and the error if there is one.
    pub(crate) ended_children: Vec<ChildRow>,
    /// Each signal is given by its task and number.
    pub(crate) taken_signals: Vec<(i64, u32)>,
    /// No step, child or signal of these tasks is to stay.
    pub(crate) wiped: Vec<i64>,
}

/// The end of a sleep or a wait.
#[derive(Clone, Copy)]
pub(crate) enum Deadline {
    After(Micros),
    At(Micros),
}

/// What a run asks the store to note. Each is safe to repeat.
pub(crate) enum StepChange {
    /// The task is about to do what it must not lose track of. While it is pinned, a cancellation waits.
    Begin {
        has_undo: bool,
        pins: bool,
    },
    /// A step has been stored in the user's own transaction.
    Advance,
    /// This changes nothing, and tells whether the claim holds.
    Check,
    Store(StepRow),
    /// Finishes the step if its signal or its time has come, and else stores it as waiting.
    Await {
        step: StepRow,
        signal: Option<&'static str>,
        deadline: Deadline,
    },
    Spawn {
        step: StepRow,
        children: Vec<ChildRow>,
        calls: Vec<NewTask>,
    },
}

pub(crate) struct StepWrite {
    pub(crate) claim: Claim,
    pub(crate) change: StepChange,
}

impl StepWrite {
    /// Returns roughly how many bytes the change sends.
    pub(crate) fn size(&self) -> usize {
        match &self.change {
            StepChange::Store(step) => step.size(),
            StepChange::Spawn { calls, .. } => {
                calls.iter().map(|call| 200 + call.payload.len()).sum()
            }
            _ => 0,
        }
    }
}

#[derive(Clone)]
pub(crate) enum Written {
    /// An `Await` is told how its step stands.
    Stored {
        step: Option<StepRow>,
        must_stop: bool,
    },
    ClaimLost,
    /// Another transaction has the task's row locked.
    Locked,
}

/// A call that is kept for later, as an `undo` is.
pub(crate) fn encode_call(call: &NewTask) -> String {
    serde_json::to_string(call).expect("it is all text and numbers")
}

pub(crate) fn decode_call(json: &str) -> Result<NewTask> {
    serde_json::from_str(json).map_err(|_| StoreError::refused("a stored call is malformed"))
}
