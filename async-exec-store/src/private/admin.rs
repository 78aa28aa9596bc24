//! What the admin router needs beyond the public API.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{DurableEntry, inventory};
use crate::client::Store;
use crate::model::units::duration;
use crate::model::{
    ErrorKind, JobRun, Pausable, Result, ScheduleRecord, StoreError, TaskQuery, check_key,
};

/// What became of a change that returned an error.
pub enum Failure {
    /// It may have been made.
    Unknown,
    /// It does not fit the state of its subject.
    Conflict,
    Refused,
}

pub fn failure(error: &StoreError) -> Failure {
    match error.kind() {
        ErrorKind::Unreachable | ErrorKind::BadReply => Failure::Unknown,
        ErrorKind::Conflict | ErrorKind::KeyTaken => Failure::Conflict,
        ErrorKind::LostRace | ErrorKind::LockTimeout | ErrorKind::Refused => Failure::Refused,
    }
}

/// Whether a store could keep this name. The message says why not.
pub fn check_name(name: &str) -> Result<(), String> {
    check_key("the name", name)
}

pub fn keeps_tasks(store: &Store) -> bool {
    store.drivers.tasks.is_some()
}

pub fn replica_name(store: &Store) -> &str {
    &store.locks.identity.name
}

/// Whether this program has the task.
pub fn has_task(name: &str) -> bool {
    inventory::iter::<DurableEntry>().any(|DurableEntry(task)| task.signature.name == name)
}

/// Whether this program has the task, with `report_args`.
pub fn reports_args(name: &str) -> bool {
    inventory::iter::<DurableEntry>()
        .any(|DurableEntry(task)| task.signature.name == name && task.signature.reports_args)
}

/// The latest first, below the id `before`.
pub fn search(
    query: TaskQuery,
    name_part: &str,
    has_failed: bool,
    before: Option<i64>,
) -> TaskQuery {
    let name_part = Some(name_part.to_owned()).filter(|part| !part.is_empty());
    let up_to = before.map_or(i64::MAX, |id| id.saturating_sub(1));
    TaskQuery { name_part, has_failed, is_newest_first: true, up_to, ..query }
}

pub async fn job_runs(store: &Store, jobs: &[&str], limit: usize) -> Result<Vec<Vec<JobRun>>> {
    store.locks.runs(jobs, limit).await
}

pub async fn paused_jobs(store: &Store) -> Result<Vec<String>> {
    store.drivers.locks.paused(Pausable::Job).await
}

pub async fn schedules_from(
    store: &Store,
    from: &str,
    limit: usize,
) -> Result<Vec<ScheduleRecord>> {
    store.schedules_from(from, limit).await
}

/// The stored schedule that has been left waiting for longest, and for how long.
pub async fn most_neglected_schedule(store: &Store) -> Result<Option<(String, Duration)>> {
    let Some(driver) = &store.drivers.tasks else { return Ok(None) };
    let mut due = driver.due_schedules(None, 1).await?;
    Ok(due.rows.pop().and_then(|row| Some((row.name, duration(due.now - row.timing.due_at?)))))
}

pub async fn check_writable(store: &Store) -> Result<()> {
    store.drivers.database.check_writable().await
}

pub async fn is_migrated(store: &Store) -> Result<bool> {
    let Some(driver) = &store.drivers.tasks else { return Ok(true) };
    driver.is_migrated().await
}

/// The tasks of one stored name.
#[derive(Default)]
pub struct Queue {
    pub is_paused: bool,
    /// For how long the first has been due, if one is.
    pub longest_wait: Option<Duration>,
}

/// The names that are paused, or have a task waiting.
pub async fn queues(store: &Store) -> Result<BTreeMap<String, Queue>> {
    let mut queues = BTreeMap::<_, Queue>::new();
    let Some(driver) = &store.drivers.tasks else { return Ok(queues) };
    let survey = driver.survey().await?;
    for (queue, due_at) in survey.queues {
        let wait = &mut queues.entry(queue.name).or_default().longest_wait;
        *wait = (*wait)
            .max((due_at <= survey.now).then(|| duration(survey.now.saturating_sub(due_at))));
    }
    survey.paused.into_iter().for_each(|name| queues.entry(name).or_default().is_paused = true);
    Ok(queues)
}
