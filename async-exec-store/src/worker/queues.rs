//! The queues that a worker knows of, in the order that it serves them.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::Task;
use super::queue::QueueState;
use crate::model::{Queue, Survey};

/// Suspects first, and then by falling priority. Among equals, the one served last is last.
pub(super) struct Queues(pub(super) Vec<QueueState>);

/// Where a call without a priority goes. It is kept while empty, so that a hint needs no survey.
fn usual_queue(task: &Task) -> Queue {
    let is_keyed = task.definition.limit_by.is_some();
    Queue { name: task.name().to_owned(), suspect: false, priority: None, is_keyed }
}

fn rank(queue: &QueueState) -> Reverse<(bool, i64)> {
    Reverse((queue.id.suspect, queue.priority))
}

impl Queues {
    pub(super) fn new(tasks: &[Task]) -> Self {
        let usual = tasks.iter().enumerate().map(|(index, task)| {
            QueueState::new(index, usual_queue(task), task.admission.priority)
        });
        let mut queues = Vec::from_iter(usual);
        queues.sort_by_key(rank);
        Self(queues)
    }

    pub(super) fn surveyed(&mut self, survey: &Survey, tasks: &[Task]) {
        let mut found =
            HashMap::<_, _>::from_iter(survey.queues.iter().map(|(id, due_at)| (id, *due_at)));
        self.0.retain_mut(|queue| {
            let due_at = found.remove(&queue.id);
            queue.surveyed(due_at, survey.now);
            due_at.is_some() || queue.id == usual_queue(&tasks[queue.task])
        });
        for (id, due_at) in survey.queues.iter().filter(|(id, _)| found.contains_key(id)) {
            let Some(task) = tasks.iter().position(|task| task.name() == id.name) else { continue };
            let mut queue = QueueState::new(task, id.clone(), tasks[task].admission.priority);
            queue.surveyed(Some(*due_at), survey.now);
            self.0.insert(self.0.partition_point(|other| rank(other) <= rank(&queue)), queue);
        }
        self.0
            .iter_mut()
            .for_each(|queue| queue.is_paused = survey.paused.contains(&queue.id.name));
    }

    pub(super) fn served(&mut self, index: usize) {
        let equals = self.0[index..].partition_point(|other| rank(other) == rank(&self.0[index]));
        self.0[index..index + equals].rotate_left(1);
    }

    /// This queue, and then the others that may hold a task which comes before one of its own
    /// under the same key. Each with its priority. Suspects may have appeared since the last survey.
    pub(super) fn rivals(&self, index: usize) -> Vec<(Queue, i64)> {
        let own = &self.0[index];
        let mut rivals = vec![(own.id.clone(), own.priority)];
        let known = self.0.iter().filter(|other| {
            other.task == own.task
                && other.id.is_keyed == own.id.is_keyed
                && other.priority >= own.priority
        });
        let mut seen = HashSet::from([(own.id.suspect, own.id.priority)]);
        for (queue, suspect) in known.flat_map(|queue| [(queue, false), (queue, true)]) {
            if seen.insert((suspect, queue.id.priority)) {
                rivals.push((Queue { suspect, ..queue.id.clone() }, queue.priority));
            }
        }
        rivals
    }
}
