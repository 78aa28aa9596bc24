use async_trait::async_trait;

use super::session::Session;
use super::table::{Journal, Table};
use crate::backend::StepRows;
use crate::model::units::{Micros, random};
use crate::model::{
    ChildOutcome, ChildRow, MOST_SIGNALS, NewSignal, Receipt, Recipient, Result, SignalRow,
    StepChanges, StepRow, StepState, TaskState,
};

/// Does what the SQL stores do in `sql::signals`.
pub(super) fn send(
    tasks: &mut Table,
    NewSignal { to, name, value }: &NewSignal,
    now: Micros,
) -> Receipt {
    let id = match to {
        Recipient::Id(id) => Some(*id),
        Recipient::Key { name, dedup_key } => {
            tasks.keys.get(&(name.clone(), dedup_key.clone())).map(|key| key.recipient())
        }
    };
    let task = id.and_then(|id| tasks.unfinished.get(&id)).map(|task| task.row.clone());
    let Some(mut task) = task.filter(|task| task.takes_signals()) else { return Receipt::NoTask };
    if task.signals >= MOST_SIGNALS {
        return Receipt::TooMany;
    }
    task.signals += 1;
    let Journal { steps, signals, .. } = tasks.journals.entry(task.id).or_default();
    let step = task.wakes_step.filter(|_| task.wakes_on.as_deref() == Some(name));
    match step.and_then(|step| steps.get_mut(&step)).filter(|step| step.wake_at >= Some(now)) {
        Some(step) => {
            (step.state, step.value, step.stored_at) = (StepState::Done, Some(value.clone()), now);
            (task.wakes_on, task.wakes_step) = (None, None);
            if task.state() == TaskState::Waiting {
                (task.waits_for, task.due_at) = (None, now);
            }
        }
        None => {
            let signal = SignalRow { number: task.signals, value: value.clone(), sent_at: now };
            signals.insert(signal.number, (name, signal));
        }
    }
    tasks.update(task.id, |stored| stored.row = task);
    Receipt::Stored
}

impl Session {
    fn journal(&self, task: i64) -> Option<&Journal> {
        self.tasks.journals.get(&task)
    }
}

#[async_trait]
impl StepRows for Session {
    async fn store_id(&mut self) -> Result<String> {
        Ok(self.store_id.get_or_insert_with(|| format!("{:x}{:x}", random(), random())).clone())
    }

    async fn steps(&mut self, task: i64) -> Result<Vec<StepRow>> {
        Ok(self.journal(task).iter().flat_map(|journal| journal.steps.values()).cloned().collect())
    }

    async fn steps_and_children(&mut self, task: i64) -> Result<(Vec<StepRow>, Vec<ChildRow>)> {
        let children = self.journal(task).into_iter().flat_map(|journal| journal.children.values());
        let children = children.cloned().collect();
        Ok((self.steps(task).await?, children))
    }

    async fn steps_at(&mut self, places: &[(i64, u32)]) -> Result<Vec<StepRow>> {
        let found =
            places.iter().filter_map(|(task, number)| self.journal(*task)?.steps.get(number));
        Ok(found.cloned().collect())
    }

    async fn last_undo(&mut self, task: i64) -> Result<Option<StepRow>> {
        let mut steps = self.journal(task).into_iter().flat_map(|journal| journal.steps.values());
        Ok(steps.rfind(|step| step.undo_call.is_some()).cloned())
    }

    async fn child(&mut self, task: i64, child: i64) -> Result<Option<ChildRow>> {
        Ok(self.journal(task).and_then(|journal| journal.children.get(&child)).cloned())
    }

    async fn unfinished_children(
        &mut self,
        task: i64,
        after: i64,
        count: usize,
    ) -> Result<Vec<ChildRow>> {
        let later =
            self.journal(task).into_iter().flat_map(|journal| journal.children.range(after + 1..));
        let unfinished = later.map(|(_, child)| child).filter(|child| child.outcome.is_none());
        Ok(unfinished.take(count).cloned().collect())
    }

    async fn first_signal(&mut self, task: i64, name: &str) -> Result<Option<SignalRow>> {
        let mut signals =
            self.journal(task).into_iter().flat_map(|journal| journal.signals.values());
        Ok(signals.find(|(own, _)| *own == name).map(|(_, signal)| signal.clone()))
    }

    async fn unwinding(&mut self, count: usize) -> Result<Vec<i64>> {
        Ok(self.tasks.unwinding.iter().copied().take(count).collect())
    }

    async fn apply_steps(&mut self, changes: &StepChanges) -> Result<()> {
        let journals = &mut self.tasks.journals;
        for step in &changes.steps {
            journals.entry(step.task_id).or_default().steps.insert(step.number, step.clone());
        }
        for child in &changes.children {
            journals
                .entry(child.task_id)
                .or_default()
                .children
                .insert(child.child_id, child.clone());
        }
        for ChildRow { task_id, child_id, outcome, value, error, .. } in &changes.ended_children {
            if let Some(row) =
                journals.get_mut(task_id).and_then(|all| all.children.get_mut(child_id))
            {
                (row.outcome, row.value) = (*outcome, value.clone());
                row.error = error.clone().or(row.error.take());
            }
        }
        for (task, number) in &changes.taken_signals {
            journals.entry(*task).or_default().signals.remove(number);
        }
        for task in &changes.wiped {
            journals.remove(task);
        }
        Ok(())
    }

    async fn start_afresh(&mut self, task: i64) -> Result<()> {
        let now = self.now;
        let journal = self.tasks.journals.entry(task).or_default();
        (journal.steps, journal.children) = Default::default();
        self.tasks.update(task, |task| {
            (task.row.has_steps, task.stored_at) = (false, now.max(task.stored_at + 1));
        });
        Ok(())
    }

    async fn forget_failed_children(&mut self, task: i64, step: u32) -> Result<()> {
        let children = &mut self.tasks.journals.entry(task).or_default().children;
        children.retain(|_, child| child.step != step || child.outcome == Some(ChildOutcome::Done));
        Ok(())
    }
}
