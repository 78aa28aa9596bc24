//! What a back end with durable tasks can do. Each database has a file for each of these traits.

use std::time::Duration;

use async_exec_runtime::__private::StoredSchedule;
use async_exec_runtime::{Backlog, DeadTask};
use async_trait::async_trait;

use crate::model::units::Micros;
use crate::model::{
    ActivityRow, Batch, Changes, ChildCount, ChildRow, Claim, ClaimRequest, Claimed, EndedRow,
    Expiry, Held, KeyPage, KeyRequest, KeyRow, LimitedClaim, NewSignal, NewTask, Poll, Progress,
    QueueId, QueuedTask, Receipt, Result, ScheduleRow, SignalRow, Starts, StepChanges, StepRow,
    TaskCounts, TaskQuery, TaskRecord, TaskRow, Upkeep, Usage, UsageRequest,
};

pub(crate) trait TaskSession:
    Transaction + Queues + Limits + Rows + StepRows + Inspection + Search + Activities + Schedules
{
}

impl<
    T: Transaction + Queues + Limits + Rows + StepRows + Inspection + Search + Activities + Schedules,
> TaskSession for T
{
}

#[async_trait]
pub(crate) trait Transaction: Send {
    /// Returns the store's time as the transaction began.
    async fn now(&mut self) -> Result<Micros>;

    /// Stores the tasks, and returns for each its id, or that of the task that stands for it.
    async fn enqueue(&mut self, tasks: &[NewTask]) -> Result<Vec<i64>>;

    /// Gives the signal to the wait that it ends, or keeps it. `backend::steps` has the protocol.
    async fn signal(&mut self, signal: &NewSignal) -> Result<Receipt>;

    async fn commit(&mut self) -> Result<()>;
}

/// The worker's requests. Each that writes also commits.
#[async_trait]
pub(crate) trait Queues {
    /// `last` is the poll before, from which a back end can tell where to read.
    async fn poll(&mut self, last: &Poll) -> Result<Poll>;

    /// Puts up to `count` tasks in their queues whose time has come, and returns how many.
    async fn promote(&mut self, name: &str, count: usize) -> Result<usize>;

    async fn claim(&mut self, request: &ClaimRequest<'_>) -> Result<Batch>;

    /// Ends the claimed tasks that have no key, failure, step, parent, signal or progress as done,
    /// and returns how many. It is a short cut past the ledger, for claims whose leases are known
    /// to hold, and may leave any of them to the ledger.
    async fn succeed(&mut self, _claims: &[Claim], _retention: Option<Duration>) -> Result<usize> {
        Ok(0)
    }

    /// Extends the leases whose rows are not locked. The tasks in `begun` no longer count as
    /// prefetched. Returns those of the tasks that are running.
    async fn renew(
        &mut self,
        claims: &[Claim],
        begun: &[i64],
        lease: Duration,
    ) -> Result<Vec<Held>>;

    /// Returns those of the given tasks that are running.
    async fn held(&mut self, ids: &[i64]) -> Result<Vec<Held>>;

    async fn upkeep(&mut self) -> Result<Upkeep>;

    /// Returns up to `count` tasks whose lease has run out.
    async fn lapsed(&mut self, count: usize) -> Result<Vec<i64>>;

    /// Deletes up to `count` ended tasks whose time is no later than `until`, and returns how many.
    async fn prune(&mut self, which: Expiry, until: Micros, count: usize) -> Result<usize>;
}

/// The steps of a claim under limits. Each that writes also commits. `worker::limited` has the protocol.
#[async_trait]
pub(crate) trait Limits {
    async fn usage(&mut self, request: &UsageRequest<'_>) -> Result<Usage>;

    /// Gives the name a revision of zero, unless it has one.
    async fn create_limit(&mut self, name: &str) -> Result<()>;

    /// Returns up to `count` keys that sort after `after`.
    async fn key_page(&mut self, name: &str, after: &str, count: usize) -> Result<KeyPage>;

    /// Returns the starts of each given key that has any.
    async fn starts(&mut self, name: &str, keys: &[&str]) -> Result<Vec<Starts>>;

    /// Returns the first tasks of each key, in the queue of calls with a priority or in the other.
    async fn first_tasks(
        &mut self,
        name: &str,
        has_priority: bool,
        keys: &[KeyRequest<'_>],
    ) -> Result<Vec<QueuedTask>>;

    async fn claim_limited(&mut self, request: &LimitedClaim<'_>) -> Result<Vec<Claimed>>;

    /// Makes each claim count as a start for `counts_for` longer.
    async fn settle_starts(&mut self, claims: &[Claim], counts_for: Duration) -> Result<()>;
}

/// The rows that a ledger works on. With `lock`, a read locks its rows and skips those that are locked.
#[async_trait]
pub(crate) trait Rows {
    async fn task_rows(&mut self, ids: &[i64], lock: bool) -> Result<Vec<TaskRow>>;

    /// Returns the stored rows that have the same names and keys as `keys`.
    async fn key_rows(&mut self, keys: &[KeyRow], lock: bool) -> Result<Vec<KeyRow>>;

    async fn ended_rows(&mut self, ids: &[i64], lock: bool) -> Result<Vec<EndedRow>>;

    async fn apply(&mut self, changes: &Changes) -> Result<()>;

    /// Adds those of `keys` that are free.
    async fn take_keys(&mut self, keys: &[KeyRow]) -> Result<()>;

    /// Moves ended tasks back into their queues, with all their attempts.
    async fn revive(&mut self, ids: &[i64]) -> Result<()>;
}

/// The steps, children and signals of tasks. Whoever changes them has the task's row locked.
#[async_trait]
pub(crate) trait StepRows {
    /// Returns what tells this store from others.
    async fn store_id(&mut self) -> Result<String>;

    /// Returns the task's steps in order.
    async fn steps(&mut self, task: i64) -> Result<Vec<StepRow>>;

    /// Returns the task's steps in order, and its children by rising id.
    async fn steps_and_children(&mut self, task: i64) -> Result<(Vec<StepRow>, Vec<ChildRow>)>;

    /// Returns the steps that exist with the given tasks and numbers.
    async fn steps_at(&mut self, places: &[(i64, u32)]) -> Result<Vec<StepRow>>;

    /// Returns the last step that has an `undo` call.
    async fn last_undo(&mut self, task: i64) -> Result<Option<StepRow>>;

    async fn child(&mut self, task: i64, child: i64) -> Result<Option<ChildRow>>;

    /// Returns up to `count` unfinished children, by rising id.
    async fn unfinished_children(
        &mut self,
        task: i64,
        after: i64,
        count: usize,
    ) -> Result<Vec<ChildRow>>;

    async fn first_signal(&mut self, task: i64, name: &str) -> Result<Option<SignalRow>>;

    /// Returns up to `count` tasks that wait for the next step of their unwinding.
    async fn unwinding(&mut self, count: usize) -> Result<Vec<i64>>;

    async fn apply_steps(&mut self, changes: &StepChanges) -> Result<()>;

    /// Deletes an unfinished task's steps and children, and has it count as stored anew.
    async fn start_afresh(&mut self, task: i64) -> Result<()>;

    /// Deletes those of a step's children that have not succeeded.
    async fn forget_failed_children(&mut self, task: i64, step: u32) -> Result<()>;
}

/// An operator's searches.
#[async_trait]
pub(crate) trait Search {
    async fn list(&mut self, query: &TaskQuery) -> Result<Vec<TaskRecord>>;

    /// Returns the ids of what `list` would return.
    async fn ids(&mut self, query: &TaskQuery) -> Result<Vec<i64>>;

    /// Ignores the query's limit.
    async fn count_found(&mut self, query: &TaskQuery) -> Result<TaskCounts>;

    async fn count_children(&mut self, task: i64) -> Result<Vec<ChildCount>>;

    /// Works like [`Schedules::schedules`], for the schedules whose names hold `part` in any letter case.
    async fn find_schedules(
        &mut self,
        part: &str,
        from: &str,
        limit: usize,
    ) -> Result<Vec<(ScheduleRow, NewTask)>>;
}

/// Each worker has rows of its own, so it waits for no other and can repeat a write.
#[async_trait]
pub(crate) trait Activities {
    /// Replaces the worker's rows of the period that begins at `since`, and commits.
    async fn put_activity(
        &mut self,
        worker: i64,
        since: Micros,
        rows: &[&ActivityRow],
    ) -> Result<()>;

    /// Deletes every worker's periods that began before `until`, and commits.
    async fn prune_activity(&mut self, until: Micros) -> Result<()>;

    /// Returns the sums over all workers, for the periods that began at `from` or later.
    async fn activity(&mut self, from: Micros) -> Result<Vec<ActivityRow>>;
}

/// What applications and operators ask about stored tasks.
#[async_trait]
pub(crate) trait Inspection {
    /// Returns the names that have a task which is running, or is due and not paused, all at one instant.
    async fn due_names(&mut self) -> Result<Vec<String>>;

    /// Returns the progress of each given task that exists. Values longer than `bytes` are left out.
    async fn progress(&mut self, ids: &[i64], bytes: usize) -> Result<Vec<Progress>>;

    /// Returns the counts, without `oldest_ready`.
    async fn counts(&mut self) -> Result<Backlog>;

    /// Returns the earliest `due_at` in a queue of calls with a priority.
    async fn earliest_due(&mut self, queue: &QueueId) -> Result<Option<Micros>>;

    /// Returns the earliest `due_at` of a stored schedule that is later than `after`.
    async fn next_schedule(&mut self, after: Micros) -> Result<Option<Micros>>;

    async fn dead_tasks(&mut self, limit: usize) -> Result<Vec<DeadTask>>;
}

/// Stored schedules. `model::schedule` has the protocol.
#[async_trait]
pub(crate) trait Schedules {
    /// Returns up to `limit` schedules with their calls, by name and beginning at `from`.
    async fn schedules(&mut self, from: &str, limit: usize) -> Result<Vec<(ScheduleRow, NewTask)>>;

    /// Returns up to `limit` schedules that are due, by `due_at` and name. `after` is the end of the page before.
    async fn due_schedules(
        &mut self,
        after: (Micros, &str),
        limit: usize,
    ) -> Result<Vec<ScheduleRow>>;

    /// Locks the named schedules that are not locked, and returns them with their calls.
    async fn lock_schedules(&mut self, names: &[&str]) -> Result<Vec<(ScheduleRow, NewTask)>>;

    /// Writes the revision, the pause, the ticks and the last task of rows that are locked.
    async fn update_schedules(&mut self, rows: &[ScheduleRow]) -> Result<()>;

    /// Adds the row, or replaces the one whose revision was `seen`, and returns whether it could.
    /// `given` still has its initial delay, which a store needs if its clock may be exchanged.
    async fn put_schedule(
        &mut self,
        row: &ScheduleRow,
        task: &NewTask,
        seen: Option<i64>,
        given: &StoredSchedule,
    ) -> Result<bool>;

    /// Returns whether there was one.
    async fn remove_schedule(&mut self, name: &str) -> Result<bool>;
}
