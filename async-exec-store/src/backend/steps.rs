//! The transaction that stores steps, for many runs at once.
//!
//! Each write locks its task's row, and counts only under the claim that it names. So a worker that has
//! been replaced changes nothing, and nothing else happens to the task meanwhile. A renewal skips a
//! locked row, and quick steps keep theirs locked nearly always, so a write extends a lease that needs it.
//!
//! A signal's sender locks the same row. A wait that finds no signal leaves its name there, in `wakes_on`.
//! A sender that finds that name finishes the wait's step itself, unless its time is over, and wakes the
//! task if that has been suspended by then. If not, the suspension finds the name gone. Any other signal
//! is kept under the next number, for a wait to take in the transaction that stores its step.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Backend, Purpose, TaskSession};
use crate::model::units::{Micros, micros};
use crate::model::{
    Changes, ChildRow, Deadline, Result, StepChange, StepRow, StepState, StepWrite, TaskRow,
    Written,
};

struct Writer {
    session: Box<dyn TaskSession>,
    now: Micros,
    lease: Micros,
    /// This holds, by task, a step that is written again, and that a sender or an earlier try may have changed.
    stored: HashMap<i64, StepRow>,
    changes: Changes,
}

pub(crate) async fn write_steps(
    backend: &dyn Backend,
    writes: Vec<Arc<StepWrite>>,
    lease: Duration,
) -> Result<Vec<Written>> {
    let mut session = backend.tasks(Purpose::Write).await?;
    let ids = Vec::from_iter(writes.iter().map(|write| write.claim.id));
    let tasks = session.task_rows(&ids, true).await?;
    let mut tasks = HashMap::<_, _>::from_iter(tasks.into_iter().map(|task| (task.id, task)));
    let places = writes.iter().filter_map(|write| match &write.change {
        StepChange::Await { step, signal: Some(_), .. } | StepChange::Spawn { step, .. } => {
            Some((step.task_id, step.number))
        }
        _ => None,
    });
    let stored = session.steps_at(&Vec::from_iter(places)).await?;
    let stored = stored.into_iter().map(|step| (step.task_id, step)).collect();
    let now = session.now().await?;
    let (mut writer, mut answers) = (
        Writer { session, now, lease: micros(lease), stored, changes: Changes::default() },
        Vec::new(),
    );
    for StepWrite { claim, change } in writes.iter().map(Arc::as_ref) {
        let is_ours = |task: &TaskRow| task.claim_token == Some(claim.token);
        answers.push(match tasks.get_mut(&claim.id) {
            Some(task) if is_ours(task) => writer.write(task, change).await?,
            Some(_) => Written::ClaimLost,
            None if writer.session.task_rows(&[claim.id], false).await?.iter().any(is_ours) => {
                Written::Locked
            }
            None => Written::ClaimLost,
        });
    }
    let Writer { mut session, changes, .. } = writer;
    session.apply(&changes).await?;
    session.apply_steps(&changes.steps).await?;
    session.commit().await.map(|()| answers)
}

impl Writer {
    async fn write(&mut self, task: &mut TaskRow, change: &StepChange) -> Result<Written> {
        let (before, mut answer) = (task.clone(), None);
        if task.lease_until < Some(self.now + self.lease / 4 * 3) {
            task.lease_until = Some(self.now + self.lease);
        }
        match change {
            StepChange::Check => {}
            StepChange::Advance => task.advance(),
            StepChange::Store(step) => self.store(task, step.clone()),
            // A task that has been cancelled begins nothing new.
            _ if task.must_stop() => {}
            StepChange::Begin { has_undo, pins } => {
                (task.has_steps, task.is_pinned) = (true, *pins);
                task.has_undo |= has_undo;
            }
            StepChange::Await { step, signal, deadline } => {
                answer = Some(self.wait(task, step, *signal, *deadline).await?);
            }
            StepChange::Spawn { step, children, calls } => {
                if self.stored.get(&task.id).is_none_or(|step| step.state == StepState::Begun) {
                    let ids = self.session.enqueue(calls).await?;
                    let rows = ids.into_iter().zip(children);
                    let rows = rows.map(|(child_id, row)| ChildRow { child_id, ..row.clone() });
                    self.changes.steps.children.extend(rows);
                    task.children += calls.len() as u32;
                    self.store(task, StepRow { state: StepState::Waiting, ..step.clone() });
                }
            }
        }
        self.changes.updated.extend((*task != before).then(|| task.clone()));
        Ok(Written::Stored { step: answer, must_stop: task.must_stop() })
    }

    fn store(&mut self, task: &mut TaskRow, step: StepRow) {
        task.advance();
        task.has_undo |= step.undo_call.is_some();
        self.changes.steps.steps.push(StepRow { stored_at: self.now, ..step });
    }

    async fn wait(
        &mut self,
        task: &mut TaskRow,
        step: &StepRow,
        signal: Option<&str>,
        deadline: Deadline,
    ) -> Result<StepRow> {
        let mut step = self.stored.remove(&task.id).unwrap_or_else(|| step.clone());
        if step.is_done() {
            return Ok(step);
        }
        let is_new = step.wake_at.is_none();
        let wake_at = *step.wake_at.get_or_insert(match deadline {
            Deadline::After(span) => self.now + span,
            Deadline::At(time) => time,
        });
        let first = match signal.filter(|_| task.signals > 0) {
            Some(name) => self.session.first_signal(task.id, name).await?,
            None => None,
        };
        // A signal that came after the timeout is for a later wait, however late this run is.
        let first = first.filter(|signal| is_new || signal.sent_at <= wake_at);
        let is_over = first.is_some() || wake_at <= self.now;
        self.changes
            .steps
            .taken_signals
            .extend(first.iter().map(|signal| (task.id, signal.number)));
        step.value = first.map(|signal| signal.value);
        step.state = if is_over { StepState::Done } else { StepState::Waiting };
        task.wakes_on = signal.filter(|_| !is_over).map(str::to_owned);
        task.wakes_step = task.wakes_on.as_ref().map(|_| step.number);
        if is_new || is_over {
            self.store(task, step.clone());
        }
        Ok(step)
    }
}
