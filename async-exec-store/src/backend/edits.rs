//! The changes that an application or an operator makes to stored tasks, many in one transaction.

use std::collections::HashMap;

use super::edited::Edited;
use super::retries::retry;
use super::transactions::{close_ledger, open_ledger};
use super::{Backend, Purpose, Retention, TaskSession};
use crate::model::units::Micros;
use crate::model::{
    Cancellation, EndedRow, Ledger, Locked, Result, StepChanges, StepKind, StepRow, StepState,
    TaskState, WaitsFor,
};

#[derive(Clone, Copy)]
pub(crate) enum Edit {
    Cancel,
    Reschedule(Micros),
    /// Removes a task unless it is running.
    Delete,
    /// Makes a delayed task due. One that follows another task stays behind that.
    Start,
    Wake,
    DeleteDead,
    DeleteEnded,
    /// Makes a task ready again that has ended in this state.
    Revive(TaskState),
}

/// The ended tasks among those that are edited. A row that another transaction has locked is `None`.
type EndedRows = HashMap<i64, Option<EndedRow>>;

pub(crate) async fn edit(
    backend: &dyn Backend,
    edits: &[(i64, Edit)],
    retention: Retention<'_>,
) -> Result<Vec<Edited>> {
    let mut session = backend.tasks(Purpose::Control).await?;
    let ids = |keep: fn(&Edit) -> bool| {
        Vec::from_iter(edits.iter().filter(|(_, edit)| keep(edit)).map(|&(id, _)| id))
    };
    let unfinished = ids(|edit| {
        matches!(edit, Edit::Cancel | Edit::Reschedule(_) | Edit::Delete | Edit::Start | Edit::Wake)
    });
    let mut ledger = open_ledger(&mut *session, &unfinished, retention).await?;
    let finished = ids(|edit| {
        matches!(edit, Edit::Delete | Edit::DeleteDead | Edit::DeleteEnded | Edit::Revive(_))
    });
    let mut ended = lock_ended(&mut *session, &finished).await?;

    let (now, mut retried) = (session.now().await?, Vec::new());
    let mut results = Vec::from_iter(edits.iter().map(|&(id, edit)| {
        match edit {
            Edit::Cancel => match ledger.cancel(id) {
                Ok(Cancellation::Requested) => match ledger.task(id) {
                    Ok(Some(task)) if task.fate.is_some() => Edited::Unwinding,
                    _ => Edited::Stopping,
                },
                done => done.map(|done| done == Cancellation::Cancelled).into(),
            },
            Edit::Reschedule(time) => ledger.reschedule(id, time).into(),
            Edit::Delete => delete(&mut ledger, &mut ended, id).unwrap_or(Edited::Locked),
            Edit::Start => start(&mut ledger, id, now).unwrap_or(Edited::Locked),
            Edit::Wake => ledger.wake(id).into(),
            Edit::DeleteDead | Edit::DeleteEnded => {
                let state = matches!(edit, Edit::DeleteDead).then_some(TaskState::Dead);
                take_ended(&mut ended, id, state)
                    .and_then(|row| row.map_or(Ok(false), |_| ledger.delete(id).map(|()| true)))
                    .into()
            }
            Edit::Revive(state) => take_ended(&mut ended, id, Some(state))
                .map(|dead| dead.map(|dead| retried.push(dead)).is_some())
                .into(),
        }
    }));
    close_ledger(&mut *session, ledger).await?;
    let refusals = retry(&mut *session, retried).await?;
    for ((id, edit), result) in edits.iter().zip(&mut results) {
        match (edit, refusals.get(id)) {
            (Edit::Revive(_), Some(&refusal)) => *result = refusal,
            (Edit::Wake, _) if *result == Edited::Changed => {
                end_sleep(&mut *session, *id, now).await?
            }
            _ => {}
        }
    }
    session.commit().await.map(|()| results)
}

async fn lock_ended(session: &mut dyn TaskSession, ids: &[i64]) -> Result<EndedRows> {
    let mut ended = EndedRows::new();
    if !ids.is_empty() {
        ended.extend(session.ended_rows(ids, false).await?.into_iter().map(|row| (row.id, None)));
        ended.extend(
            session.ended_rows(ids, true).await?.into_iter().map(|row| (row.id, Some(row))),
        );
    }
    Ok(ended)
}

fn delete(ledger: &mut Ledger<'_>, ended: &mut EndedRows, id: i64) -> Result<Edited, Locked> {
    match (ledger.task(id)?, ended.get(&id)) {
        (Some(task), _) if task.claim_token.is_some() => Ok(Edited::Running),
        (Some(task), _) if task.needs_unwinding() => Ok(Edited::NeedsUnwinding),
        (None, Some(None)) => Err(Locked),
        (None, None) if !ledger.has_ended(id) => Ok(Edited::NotFound),
        _ => {
            ended.remove(&id);
            ledger.delete(id).map(|()| Edited::Changed)
        }
    }
}

fn start(ledger: &mut Ledger<'_>, id: i64, now: Micros) -> Result<Edited, Locked> {
    match ledger.task(id)? {
        Some(task) if task.waits_for == Some(WaitsFor::Task) => Ok(Edited::Follows),
        Some(task) if task.due_at > now => Ok(ledger.reschedule(id, now).into()),
        _ => Ok(Edited::NotFound),
    }
}

/// A task sleeps in its last step.
async fn end_sleep(session: &mut dyn TaskSession, id: i64, now: Micros) -> Result<()> {
    let sleep = session.steps(id).await?.pop().filter(|step| step.kind == StepKind::Sleep);
    let ended = sleep.map(|step| StepRow { state: StepState::Done, stored_at: now, ..step });
    session
        .apply_steps(&StepChanges { steps: Vec::from_iter(ended), ..StepChanges::default() })
        .await
}

/// Takes the task if it has ended in `state`, or without that in any.
fn take_ended(
    ended: &mut EndedRows,
    id: i64,
    state: Option<TaskState>,
) -> Result<Option<EndedRow>, Locked> {
    match ended.get(&id) {
        Some(None) => Err(Locked),
        Some(Some(row)) if state.is_none_or(|state| state == row.state) => {
            Ok(ended.remove(&id).flatten())
        }
        _ => Ok(None),
    }
}
