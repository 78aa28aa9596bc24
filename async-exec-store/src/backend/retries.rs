//! Making dead or cancelled tasks ready again.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::TaskSession;
use super::edited::Edited;
use crate::model::{
    Changes, ChildOutcome, EndedRow, KeyRow, Result, StepChanges, StepKind, StepRow, StepState,
    TaskState,
};

/// Retries dead tasks, and returns the reason for each that stays dead.
pub(super) async fn retry(
    session: &mut dyn TaskSession,
    dead: Vec<EndedRow>,
) -> Result<HashMap<i64, Edited>> {
    let (mut refusals, mut free) = (HashMap::new(), Vec::new());
    let mut replayed = HashMap::new();
    for task in dead {
        match answering_parent(session, &task, &mut replayed).await? {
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

/// Returns the parent, if that may still need the child's outcome, would make the call again if it were retried, or has
/// undone what led to it. `replayed` remembers the steps that a retry of each parent would only replay.
async fn answering_parent(
    session: &mut dyn TaskSession,
    task: &EndedRow,
    replayed: &mut HashMap<i64, u32>,
) -> Result<Option<i64>> {
    let Some(parent) = task.parent_id else { return Ok(None) };
    let Some(call) = session.child(parent, task.id).await?.filter(|child| !child.is_undo) else {
        return Ok(None);
    };
    let is_free = match session.ended_rows(&[parent], false).await?.first().map(|row| row.state) {
        Some(TaskState::Done) => true,
        Some(TaskState::Dead) => {
            if let Entry::Vacant(entry) = replayed.entry(parent) {
                let (steps, _) = session.steps_and_children(parent).await?;
                let last = steps.last().filter(|_| !is_undone(&steps));
                entry.insert(last.map_or(0, |last| last.number - 1));
            }
            call.step <= replayed[&parent]
        }
        _ => false,
    };
    Ok((!is_free).then_some(parent))
}

fn is_undone(steps: &[StepRow]) -> bool {
    steps.iter().any(|step| step.state == StepState::Undone)
}

/// A task that was undone starts afresh. Any other goes on, and calls again those children of its last
/// step that have not succeeded. Dead children that are replaced so are deleted.
async fn reopen_steps(session: &mut dyn TaskSession, id: i64) -> Result<()> {
    let (mut steps, mut replaced) = session.steps_and_children(id).await?;
    replaced.retain(|child| !child.is_undo && child.outcome != Some(ChildOutcome::Done));
    let mut changes = StepChanges::default();
    if is_undone(&steps) {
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

/// Makes ready the dead tasks that can have their keys again. Returns who has the key of each other one.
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
