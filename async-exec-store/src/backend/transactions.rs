//! The transactions of workers and tickers. Each locks some rows, decides, and writes what changed.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use super::{Backend, Purpose, TaskSession};
use crate::model::{
    Advance, BATCH, Claim, KeyRow, Ledger, NewTask, Report, Result, ScheduleRow, TaskRow, WaitsFor,
};

/// Gives the retention of each name that has its own.
pub(crate) type Retention<'a> = &'a (dyn Fn(&str) -> Option<Duration> + Sync);

/// Locks these tasks, their parents, dedup keys and followers, as far as no other transaction has.
pub(super) async fn open_ledger<'a>(
    session: &mut dyn TaskSession,
    ids: &[i64],
    retention: Retention<'a>,
) -> Result<Ledger<'a>> {
    let mut ledger = Ledger::new(session.now().await?, retention);
    let keys = add_tasks(session, &mut ledger, ids).await?;
    let parents = ids.iter().filter_map(|&id| ledger.task(id).ok()??.parent_id);
    let parents = BTreeSet::from_iter(parents.filter(|&id| !ledger.knows(id)));
    add_tasks(session, &mut ledger, &Vec::from_iter(parents)).await?;
    if keys.is_empty() {
        return Ok(ledger);
    }
    let ours = session.key_rows(&keys, true).await?;
    let found = HashSet::<_>::from_iter(ours.iter().map(KeyRow::id));
    let missing = Vec::from_iter(keys.into_iter().filter(|key| !found.contains(&key.id())));
    let followers = Vec::from_iter(ours.iter().filter_map(|key| key.next_id));
    ledger.add_keys(ours, &session.key_rows(&missing, false).await?);
    add_tasks(session, &mut ledger, &followers).await?;
    Ok(ledger)
}

/// Adds tasks to the ledger, and returns the keys of those that it could lock.
async fn add_tasks(
    session: &mut dyn TaskSession,
    ledger: &mut Ledger<'_>,
    ids: &[i64],
) -> Result<Vec<KeyRow>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let ours = session.task_rows(ids, true).await?;
    let found = HashSet::<_>::from_iter(ours.iter().map(|task| task.id));
    let missing = Vec::from_iter(ids.iter().copied().filter(|id| !found.contains(id)));
    let others =
        if missing.is_empty() { Vec::new() } else { session.task_rows(&missing, false).await? };
    let keys = ours
        .iter()
        .filter_map(|task| KeyRow::held_by(task.id, &task.name, task.dedup_key.as_deref()));
    let keys = keys.collect();
    ledger.add_tasks(ours, &others);
    Ok(keys)
}

/// What a transaction has left for workers to do.
#[derive(Clone, Copy, Default)]
pub(crate) struct NewWork {
    pub(crate) to_claim: bool,
    pub(crate) to_unwind: bool,
}

/// Writes what the ledger has decided.
pub(super) async fn close_ledger(
    session: &mut dyn TaskSession,
    ledger: Ledger<'_>,
) -> Result<NewWork> {
    let (changes, new_tasks) = ledger.finish();
    session.apply(&changes).await?;
    session.apply_steps(&changes.steps).await?;
    if !new_tasks.is_empty() {
        session.enqueue(&new_tasks).await?;
    }
    let is_ready = |task: &TaskRow| task.is_queued() || task.waits_for == Some(WaitsFor::Time);
    Ok(NewWork {
        to_claim: !new_tasks.is_empty() || changes.updated.iter().any(is_ready),
        to_unwind: changes.updated.iter().any(|task| task.waits_for == Some(WaitsFor::Undo)),
    })
}

pub(crate) struct Recorded {
    /// These claims had to be left, because a transaction has their rows locked.
    pub(crate) blocked: HashSet<Claim>,
    pub(crate) new_work: NewWork,
}

pub(crate) async fn record(
    backend: &dyn Backend,
    reports: &[&Report],
    retention: Retention<'_>,
) -> Result<Recorded> {
    let mut session = backend.tasks(Purpose::Write).await?;
    let ids = Vec::from_iter(reports.iter().map(|report| report.claim.id));
    let mut ledger = open_ledger(&mut *session, &ids, retention).await?;
    let blocked = reports.iter().filter(|report| ledger.record(report).is_err());
    let blocked = blocked.map(|report| report.claim).collect();
    let new_work = close_ledger(&mut *session, ledger).await?;
    session.commit().await?;
    Ok(Recorded { blocked, new_work })
}

/// Notes something of each of the runs in its task's row. Returns the claims of those that were not locked.
pub(crate) async fn note<T: Sync>(
    backend: &dyn Backend,
    runs: &[(Claim, T)],
    change: fn(&mut TaskRow, &T),
) -> Result<Vec<Claim>> {
    let mut session = backend.tasks(Purpose::Write).await?;
    let ids = Vec::from_iter(runs.iter().map(|(claim, _)| claim.id));
    let mut ledger = Ledger::new(session.now().await?, &|_| None);
    add_tasks(&mut *session, &mut ledger, &ids).await?;
    let noted =
        runs.iter().filter(|(claim, news)| ledger.note(*claim, |task| change(task, news)).is_ok());
    let noted = noted.map(|(claim, _)| *claim).collect();
    close_ledger(&mut *session, ledger).await?;
    session.commit().await.map(|()| noted)
}

/// Takes a batch of tasks back whose leases have run out. Returns how many.
pub(crate) async fn rescue(backend: &dyn Backend, retention: Retention<'_>) -> Result<usize> {
    let mut session = backend.tasks(Purpose::Write).await?;
    let ids = session.lapsed(BATCH).await?;
    let mut ledger = open_ledger(&mut *session, &ids, retention).await?;
    let count = ids.into_iter().filter(|&id| ledger.rescue(id).is_ok()).count();
    close_ledger(&mut *session, ledger).await?;
    session.commit().await.map(|()| count)
}

/// Moves schedules on, and stores the tasks of their ticks. Returns the rows that it has changed.
pub(crate) async fn advance(
    session: &mut dyn TaskSession,
    advances: &[Advance],
) -> Result<Vec<ScheduleRow>> {
    let names = Vec::from_iter(advances.iter().map(|advance| &*advance.row.name));
    let locked = session.lock_schedules(&names).await?.into_iter();
    let mut calls =
        HashMap::<_, _>::from_iter(locked.map(|(row, call)| ((row.name, row.revision), call)));
    let (mut rows, mut tasks) = (Vec::new(), BTreeMap::new());
    for Advance { seen, row, task_wait } in advances {
        let Some(call) = calls.remove(&(row.name.clone(), *seen)) else { continue };
        if let Some(wait) = task_wait {
            tasks.insert(rows.len(), NewTask { delay: call.delay + wait, ..call });
        }
        rows.push(row.clone());
    }
    if !tasks.is_empty() {
        let (places, tasks): (Vec<usize>, Vec<NewTask>) = tasks.into_iter().unzip();
        let now = session.now().await?;
        for (place, id) in places.into_iter().zip(session.enqueue(&tasks).await?) {
            rows[place].last_task = Some(id);
            rows[place].last_task_at = Some(now);
        }
    }
    session.update_schedules(&rows).await?;
    session.commit().await.map(|()| rows)
}
