//! A durable task, from its call to its end. [`Ledger`](super::Ledger) has the steps between.

use std::borrow::Cow;
use std::time::Duration;

use async_exec_runtime::spi::StoredContext;
use serde::{Deserialize, Serialize};

use super::units::Micros;
use super::{TaskState, TaskStatus};

/// One crash says little, since it strikes every task in the process.
pub(crate) const CRASHES_OF_A_SUSPECT: u32 = 2;

/// A task that no replica could decode so many times in a row has waited for a day.
pub(crate) const MOST_MISFITS: u32 = 296;

/// What becomes of a call whose [`dedup_key`](crate::DurableCall::dedup_key) another task has. Under
/// the last two, some run always starts after the call is committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Duplicate {
    /// Nothing is stored.
    #[default]
    Skip,
    /// If that task is running, this call is stored as a task that follows it.
    RunAgain,
    /// This works like `RunAgain`, and a task that waits takes this call's arguments, time and priority: a debounce.
    Replace,
}

/// A call that is within every limit. The SQL stores are sent its JSON, and keep it for an `undo`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs, reason = "public only for the macro and a sealed trait")]
pub struct NewTask {
    pub(crate) name: Cow<'static, str>,
    pub(crate) payload: String,
    pub(crate) delay: Micros,
    pub(crate) run_at: Option<Micros>,
    /// `None` stands for the priority of its function, which each worker knows.
    pub(crate) priority: Option<i64>,
    pub(crate) limit_key: Option<String>,
    pub(crate) search_key: Option<String>,
    pub(crate) dedup_key: Option<String>,
    pub(crate) on_duplicate: Duplicate,
    /// The task that makes this call has its name and key.
    pub(crate) is_own_key: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) parent_id: Option<i64>,
    /// The call takes this context along from its caller, as JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) context: Option<String>,
}

impl NewTask {
    pub(crate) fn with_context(self, StoredContext(texts): &StoredContext) -> Self {
        let json = || serde_json::to_string(texts).expect("it is all text");
        Self { context: (!texts.is_empty()).then(json), ..self }
    }

    /// A time long past counts as now, or it would jump the queue and read as a backlog of that age.
    pub(crate) fn due_at(&self, now: Micros) -> Micros {
        (now + self.delay).max(self.run_at.unwrap_or(now))
    }

    /// Returns the name to tell workers of, if the task goes straight to the usual queue of that name.
    pub(crate) fn announcement(&self) -> Option<Cow<'static, str>> {
        let is_usual = self.priority.is_none() && self.delay == 0 && self.run_at.is_none();
        (is_usual && self.on_duplicate == Duplicate::Skip).then(|| self.name.clone())
    }
}

/// What keeps a ready task out of its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WaitsFor {
    Time,
    /// The task waits for the task that has its dedup key.
    Task,
    Children,
    /// The task has a fate, and some replica is to take the next step of its unwinding.
    Undo,
}

impl WaitsFor {
    pub(crate) fn time(due_at: Micros, now: Micros) -> Option<Self> {
        (due_at > now).then_some(Self::Time)
    }
}

/// What decisions about an unfinished task read and change. The third migration describes each column.
#[derive(Clone, Default, PartialEq, Serialize)]
pub(crate) struct TaskRow {
    pub(crate) id: i64,
    #[serde(skip)]
    pub(crate) name: String,
    #[serde(skip)]
    pub(crate) dedup_key: Option<String>,
    pub(crate) limit_key: Option<String>,
    pub(crate) waits_for: Option<WaitsFor>,
    pub(crate) due_at: Micros,
    /// A task has a token exactly while it is running.
    pub(crate) claim_token: Option<i64>,
    pub(crate) lease_until: Option<Micros>,
    #[serde(skip)]
    pub(crate) replica: Option<String>,
    pub(crate) is_prefetched: bool,
    pub(crate) needs_slot: bool,
    pub(crate) is_cancel_requested: bool,
    pub(crate) attempts: u32,
    pub(crate) failures: u32,
    pub(crate) crashes: u32,
    pub(crate) misfits: u32,
    pub(crate) awaits: Option<String>,
    #[serde(skip)]
    pub(crate) parent_id: Option<i64>,
    pub(crate) has_steps: bool,
    pub(crate) has_undo: bool,
    pub(crate) is_pinned: bool,
    pub(crate) is_suspended: bool,
    pub(crate) children: u32,
    #[serde(skip)]
    pub(crate) signals: u32,
    pub(crate) wakes_on: Option<String>,
    pub(crate) wakes_step: Option<u32>,
    #[serde(serialize_with = "as_stored")]
    pub(crate) fate: Option<TaskState>,
    pub(crate) on_dead: Option<String>,
    pub(crate) progress_done: Option<i64>,
    pub(crate) progress_total: Option<i64>,
}

fn as_stored<S: serde::Serializer>(fate: &Option<TaskState>, to: S) -> Result<S::Ok, S::Error> {
    fate.map(TaskState::stored).serialize(to)
}

impl TaskRow {
    /// Returns whether the task needs only a worker, and room under its limits.
    pub(crate) fn is_queued(&self) -> bool {
        self.claim_token.is_none() && self.waits_for.is_none()
    }

    pub(crate) fn state(&self) -> TaskState {
        match self.claim_token {
            Some(_) => TaskState::Running,
            None if self.is_suspended && self.waits_for.is_some() => TaskState::Waiting,
            None => TaskState::Ready,
        }
    }

    /// The SQL stores decide the same in `sql::search`.
    pub(crate) fn status(&self, now: Micros) -> TaskStatus {
        match self.state() {
            TaskState::Running => TaskStatus::Running,
            TaskState::Waiting => TaskStatus::Waiting,
            _ if self.attempts > 0 => TaskStatus::Retrying,
            _ if self.due_at > now || self.waits_for == Some(WaitsFor::Task) => TaskStatus::Delayed,
            _ => TaskStatus::Due,
        }
    }

    /// Returns whether the task has been cancelled, and is in no step that must finish first.
    pub(crate) fn must_stop(&self) -> bool {
        self.is_cancel_requested && !self.is_pinned
    }

    /// Returns whether the task has children to cancel or steps to undo, if it does not succeed.
    pub(crate) fn needs_unwinding(&self) -> bool {
        self.children > 0 || self.has_undo
    }

    /// Returns whether the task would still read a signal.
    pub(crate) fn takes_signals(&self) -> bool {
        self.fate.is_none() && !self.is_cancel_requested
    }

    /// A step has been stored, so the task's troubles count anew.
    pub(crate) fn advance(&mut self) {
        (self.has_steps, self.is_pinned) = (true, false);
        (self.attempts, self.crashes, self.misfits) = (0, 0, 0);
    }

    /// Returns the task without a claim, and in its queue from its time on.
    pub(super) fn released(self, now: Micros) -> Self {
        Self {
            waits_for: WaitsFor::time(self.due_at, now),
            claim_token: None,
            lease_until: None,
            is_prefetched: false,
            is_suspended: false,
            awaits: None,
            ..self
        }
    }

    /// Releases a task that has stopped to wait. What it waits for may have come meanwhile.
    pub(super) fn suspended(self, wake: Wake, now: Micros) -> Self {
        let due_at = match wake {
            Wake::Snooze(wait) => now + wait,
            Wake::At(time) => time.max(now),
            Wake::Signal { timeout_at } if self.wakes_on.is_some() => timeout_at.max(now),
            Wake::Signal { .. } | Wake::Children => now,
        };
        let mut task =
            Self { due_at, crashes: 0, misfits: 0, needs_slot: false, ..self }.released(now);
        task.is_suspended = !matches!(wake, Wake::Snooze(_));
        if matches!(wake, Wake::Children) && task.children > 0 {
            task.waits_for = Some(WaitsFor::Children);
        }
        task
    }

    pub(crate) fn awaited_ids(&self) -> impl Iterator<Item = i64> {
        self.awaits.iter().flat_map(|ids| ids.split(',')).filter_map(|id| id.parse().ok())
    }
}

/// Returns how long a task waits after a replica could not decode it: from a second to five minutes.
pub(crate) fn misfit_wait(misfits_before: u32) -> Duration {
    Duration::from_secs((1 << misfits_before.min(9)).min(300))
}

/// What decisions about an ended task read.
#[derive(Clone)]
pub(crate) struct EndedRow {
    pub(crate) id: i64,
    pub(crate) name: String,
    pub(crate) state: TaskState,
    pub(crate) dedup_key: Option<String>,
    pub(crate) parent_id: Option<i64>,
    pub(crate) has_steps: bool,
}

/// When a task that has stopped to wait goes on.
#[derive(Clone, Copy)]
pub(crate) enum Wake {
    Snooze(Micros),
    At(Micros),
    Signal { timeout_at: Micros },
    Children,
}

/// One worker's hold on one task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Claim {
    pub(crate) id: i64,
    pub(crate) token: i64,
}

/// How a claim ended.
#[derive(Clone)]
pub(crate) enum Outcome {
    /// The task returned this value as JSON, or one that cannot be stored. A value of `null` is left out.
    Succeeded(Option<Result<String, String>>),
    Failed {
        attempt: u32,
        error: String,
        /// The delay is `None` if this was the task's last attempt.
        retry_in: Option<Duration>,
        on_dead: Option<Box<NewTask>>,
        /// A step was dropped half-way, so nobody knows what it has done.
        is_cut_short: bool,
    },
    Suspended(Wake),
    /// The task was written for another release. The first replica to find that out says why.
    Misfit(Option<String>),
    /// The task did not run, or was stopped through no fault of its own.
    HandedBack,
    /// The task is handed back, because it belongs under this limit key and was stored under another or none.
    Rekeyed(String),
}

/// What a worker tells the store.
#[derive(Clone)]
pub(crate) struct Report {
    pub(crate) claim: Claim,
    pub(crate) outcome: Outcome,
    /// The report carries done and total if the store does not have them yet.
    pub(crate) progress: Option<[i64; 2]>,
}

impl Report {
    /// Returns the length of the user's data in the report.
    pub(crate) fn size(&self) -> usize {
        match &self.outcome {
            Outcome::Succeeded(Some(Ok(value))) => value.len(),
            Outcome::Failed { error, on_dead, .. } => {
                error.len() + on_dead.as_ref().map_or(0, |task| task.payload.len())
            }
            _ => 0,
        }
    }
}
