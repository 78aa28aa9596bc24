//! Taking a task that has a fate to its end.
//!
//! Such a task waits for `undo` whenever there is something to do for it, and any replica may do that, any
//! number of times. First its children are cancelled, and it waits until they have ended. Then the last step
//! that has an `undo` call gives that up, to be stored as one more child, and it waits again. When no such
//! step is left, it ends. All but the cancelling is decided with its row locked.

use super::edited::Edited;
use super::edits::{Edit, edit};
use super::transactions::{close_ledger, open_ledger};
use super::{Backend, Purpose, Retention};
use crate::model::{
    BATCH, ChildRow, NewTask, Result, StepChanges, StepRow, StepState, TaskRow, WaitsFor,
    decode_call,
};

/// Takes the next unwinding step for each given task that needs one. Returns whether it could for any.
pub(crate) async fn unwind(
    backend: &dyn Backend,
    ids: &[i64],
    retention: Retention<'_>,
) -> Result<bool> {
    let is_due = |task: &TaskRow| task.waits_for == Some(WaitsFor::Undo);
    let tasks = backend.tasks(Purpose::Read).await?.task_rows(ids, false).await?;
    let mut ids = Vec::new();
    for task in tasks.into_iter().filter(is_due) {
        if task.children == 0 || cancel_children(backend, task.id, retention).await? {
            ids.push(task.id);
        }
    }
    if ids.is_empty() {
        return Ok(false);
    }
    let mut session = backend.tasks(Purpose::Write).await?;
    let mut ledger = open_ledger(&mut *session, &ids, retention).await?;
    let (mut changes, mut has_moved) = (StepChanges::default(), false);
    for id in ids {
        let Some(task) = ledger.task(id).ok().flatten().cloned().filter(is_due) else { continue };
        if task.children > 0 {
            ledger.await_children(task, 0);
        } else if let Some(mut step) = session.last_undo(id).await? {
            let call = decode_call(&step.undo_call.take().unwrap_or_default())?;
            let child_id = session.enqueue(&[NewTask { parent_id: Some(id), ..call }]).await?[0];
            let child =
                ChildRow { task_id: id, child_id, step: step.number, ..ChildRow::default() };
            changes.children.push(ChildRow { is_undo: true, ..child });
            let stored_at = session.now().await?;
            changes.steps.push(StepRow { state: StepState::Undone, stored_at, ..step });
            ledger.await_children(task, 1);
        } else if ledger.meet_fate(task).is_err() {
            continue;
        }
        has_moved = true;
    }
    close_ledger(&mut *session, ledger).await?;
    session.apply_steps(&changes).await?;
    session.commit().await.map(|()| has_moved)
}

/// Returns whether every child was reached. Another replica may be further on, so an `undo` is left alone.
async fn cancel_children(
    backend: &dyn Backend,
    parent: i64,
    retention: Retention<'_>,
) -> Result<bool> {
    let (mut after, mut has_reached_all) = (0, true);
    loop {
        let children =
            backend.tasks(Purpose::Read).await?.unfinished_children(parent, after, BATCH).await?;
        let Some(last) = children.last() else { return Ok(has_reached_all) };
        after = last.child_id;
        let children = children.iter().filter(|child| !child.is_undo);
        let edits = Vec::from_iter(children.map(|child| (child.child_id, Edit::Cancel)));
        has_reached_all &= !edit(backend, &edits, retention).await?.contains(&Edited::Locked);
    }
}
