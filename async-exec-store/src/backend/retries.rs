//! Making dead tasks ready again.

use std::collections::HashMap;

use super::TaskSession;
use super::edits::Edited;
use crate::model::{
    Changes, ChildOutcome, EndedRow, KeyRow, Result, StepChanges, StepKind, StepRow, StepState,
    TaskState,
};

/// Returns why not, for each of these that stays dead.
pub(super) async fn retry(
    session: &mut dyn TaskSession,
    dead: Vec<EndedRow>,
) -> Result<HashMap<i64, Edited>> {
    let (mut refusals, mut free) = (HashMap::new(), Vec::new());
    for task in dead {
        match answering_parent(session, &task).await? {
            Some(parent) => drop(refusals.insert(task.id, Edited::ChildOf(parent))),
            None => free.push(task),
        }
    }
    let holders = revive(session, &free).await?;
    refusals.extend(holders.into_iter().map(|(task, holder)| (task, Edited::KeyTakenBy(holder))));
    for task in free.iter().filter(|task| task.has_steps && !refusals.contains_key(&task.id)) {
        reopen_steps(session, task.id).await?;
    }
    Ok(refusals)
}

/// A parent that has not succeeded makes the call again if it is retried, or has undone what led to it.
async fn answering_parent(session: &mut dyn TaskSession, task: &EndedRow) -> Result<Option<i64>> {
    let Some(parent) = task.parent_id else { return Ok(None) };
    let is_called = session.child(parent, task.id).await?.is_some_and(|child| !child.is_undo);
    let ended = session.ended_rows(&[parent], false).await?;
    let has_succeeded = ended.iter().any(|parent| parent.state == TaskState::Done);
    Ok((is_called && !has_succeeded).then_some(parent))
}

/// A task that was undone starts afresh. Any other goes on, and calls again those children of its last
/// step that have not succeeded. Dead children that are replaced so are deleted.
async fn reopen_steps(session: &mut dyn TaskSession, id: i64) -> Result<()> {
    let (mut steps, mut replaced) = session.steps_and_children(id).await?;
    replaced.retain(|child| !child.is_undo && child.outcome != Some(ChildOutcome::Done));
    let mut changes = StepChanges::default();
    if steps.iter().any(|step| step.state == StepState::Undone) {
        session.start_afresh(id).await?;
    } else {
        let last = steps.pop().filter(|step| step.kind == StepKind::Children);
        replaced.retain(|child| last.as_ref().is_some_and(|last| last.number == child.step));
        if let Some(last) = last.filter(|_| !replaced.is_empty()) {
            session.forget_failed_children(id, last.number).await?;
            changes.steps.push(StepRow { state: StepState::Begun, ..last });
        }
    }
    let dead = replaced.iter().filter(|child| child.outcome == Some(ChildOutcome::Dead));
    changes.wiped = dead.map(|child| child.child_id).collect();
    session.apply(&Changes { deleted: changes.wiped.clone(), ..Changes::default() }).await?;
    session.apply_steps(&changes).await
}

/// Makes those of these ready that can have their keys again. Returns who has the key of each other one.
async fn revive(session: &mut dyn TaskSession, dead: &[EndedRow]) -> Result<HashMap<i64, i64>> {
    let mut wanted = Vec::from_iter(
        dead.iter().filter_map(|row| KeyRow::held_by(row.id, &row.name, row.dedup_key.as_deref())),
    );
    let mut holders = HashMap::new();
    // A key can be freed between the two statements.
    while !wanted.is_empty() {
        session.take_keys(&wanted).await?;
        let keys = session.key_rows(&wanted, false).await?;
        let keys = HashMap::<_, _>::from_iter(keys.iter().map(|key| (key.id(), key.task_id)));
        for key in wanted.extract_if(.., |key| keys.contains_key(&key.id())) {
            holders.insert(key.task_id, keys[&key.id()]);
        }
    }
    holders.retain(|task, holder| task != holder);
    let free = Vec::from_iter(dead.iter().map(|row| row.id).filter(|id| !holders.contains_key(id)));
    if !free.is_empty() {
        session.revive(&free).await?;
    }
    Ok(holders)
}
