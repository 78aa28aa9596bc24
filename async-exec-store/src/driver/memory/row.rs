//! One stored task.

use std::borrow::Cow;

use async_exec_runtime::spi::Ending;
use chrono::DateTime;

use crate::model::units::{Micros, micros};
use crate::model::{
    CRASHES_OF_A_SUSPECT, Duplicate, Ended, FailedAttempt, NewTask, Sequel, Start, TaskRecord,
    TaskState, TaskTemplate,
};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    #[default]
    Ready,
    Suspect,
    Running,
    Done,
    Dead,
}

/// Its fields mean what the columns of the SQL stores do.
#[derive(Clone, Default)]
pub(super) struct Row {
    pub(super) name: Cow<'static, str>,
    pub(super) payload: String,
    pub(super) state: State,
    pub(super) due_at: Micros,
    pub(super) attempts: u32,
    pub(super) crashes: i64,
    pub(super) claim: Option<i64>,
    pub(super) error: Option<String>,
    pub(super) dedup_key: Option<String>,
    pub(super) priority: Option<i64>,
    pub(super) limit_key: String,
    pub(super) came_due_at: Micros,
    pub(super) started_at: Option<Micros>,
    pub(super) is_cancelled: bool,
    pub(super) result: Option<String>,
    errors: String,
    pub(super) former_key: Option<String>,
    /// The payload, the limit key and the time of the run that is to follow.
    pub(super) next: Option<(String, String, Micros)>,
    /// What its `due_at` was worked out from, until it is first claimed.
    pub(super) start: Option<Start>,
}

pub(super) fn first_due(start: Start, now: Micros) -> Micros {
    match start {
        Start::After(delay) => now + micros(delay),
        Start::At(time) => time.max(now),
    }
}

impl Row {
    pub(super) fn new(task: &NewTask, now: Micros) -> Self {
        Self {
            name: task.name.into(),
            payload: task.payload.clone(),
            due_at: first_due(task.start, now),
            dedup_key: task.dedup_key.clone(),
            priority: task.priority,
            limit_key: task.limit_key.clone(),
            start: Some(task.start),
            ..Self::default()
        }
    }

    pub(super) fn from_template(task: &TaskTemplate, now: Micros) -> Self {
        let TaskTemplate { name, payload, priority, limit_key, delay } = task.clone();
        Self {
            name: name.into(),
            payload,
            due_at: now + delay,
            priority,
            limit_key,
            ..Self::default()
        }
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.state <= State::Suspect
    }

    pub(super) fn merge(&mut self, task: &NewTask, now: Micros) {
        let next = (task.payload.clone(), task.limit_key.clone(), first_due(task.start, now));
        match (task.on_duplicate, self.is_waiting()) {
            (Duplicate::Skip, _) | (Duplicate::RunAgain, true) => {}
            (Duplicate::RunAgain, false) if self.next.is_some() => {}
            (_, false) => (self.next, self.priority) = (Some(next), task.priority),
            (Duplicate::Replace, true) => {
                let (error, errors) = (self.error.take(), std::mem::take(&mut self.errors));
                *self = Self { error, errors, started_at: self.started_at, ..Self::new(task, now) };
            }
        }
    }

    /// Or ends it, if it has been cancelled.
    pub(super) fn make_ready(&mut self, due_at: Micros, now: Micros) {
        let waiting =
            if self.crashes >= CRASHES_OF_A_SUSPECT { State::Suspect } else { State::Ready };
        (self.state, self.due_at) =
            if self.is_cancelled { (State::Done, now) } else { (waiting, due_at) };
        self.claim = None;
    }

    /// Returns the further rows that this makes.
    pub(super) fn end(
        &mut self,
        Ended { attempts, ending, sequel, .. }: &Ended,
        now: Micros,
    ) -> Vec<Self> {
        let (mut last_state, mut further) = (State::Done, Vec::new());
        match sequel {
            Sequel::Value(value) => self.result = Some(value.clone()),
            Sequel::OnDead(task) if !self.is_cancelled => further.push(Self::new(task, now)),
            Sequel::LimitKey(key) => self.limit_key.clone_from(key),
            _ => {}
        }
        match ending {
            Ending::Succeeded => {}
            Ending::Interrupted => {
                self.make_ready(self.came_due_at, now);
                return further;
            }
            Ending::Failed { message, retry_in } => {
                (self.attempts, self.error) = (*attempts, Some(message.clone()));
                let errors = format!(
                    "{now}{}{}",
                    FailedAttempt::rest_of_line(*attempts, message),
                    self.errors
                );
                self.errors = errors.chars().take(FailedAttempt::MOST_KEPT).collect();
                if let Some(wait) = retry_in {
                    self.crashes = 0;
                    self.make_ready(now + micros(*wait), now);
                    return further;
                }
                last_state = if self.is_cancelled { State::Done } else { State::Dead };
            }
        }
        let dedup_key = self.dedup_key.take();
        (self.state, self.due_at, self.claim) = (last_state, now, None);
        self.former_key = dedup_key.clone().filter(|_| last_state == State::Dead);
        if let Some((payload, limit_key, due_at)) = self.next.take() {
            let (name, Self { priority, started_at, .. }) = (self.name.clone(), &*self);
            let next = Self {
                name,
                payload,
                due_at: due_at.max(now),
                dedup_key,
                priority: *priority,
                limit_key,
                started_at: *started_at,
                ..Self::default()
            };
            further
                .extend(Some(std::mem::replace(self, next)).filter(|_| last_state == State::Dead));
        }
        further
    }

    pub(super) fn public_state(&self) -> TaskState {
        match self.state {
            State::Ready | State::Suspect => TaskState::Ready,
            State::Running => TaskState::Running,
            State::Done if self.is_cancelled => TaskState::Cancelled,
            State::Done => TaskState::Done,
            State::Dead => TaskState::Dead,
        }
    }

    pub(super) fn record(&self, id: i64) -> TaskRecord {
        let [due_at, ended_at] = TaskRecord::times(self.public_state(), self.due_at);
        TaskRecord {
            id,
            name: self.name.to_string(),
            state: self.public_state(),
            arguments: self.payload.clone(),
            attempts: self.attempts,
            crashes: self.crashes.try_into().unwrap_or(u32::MAX),
            error: self.error.clone(),
            failures: FailedAttempt::parse_all(&self.errors),
            dedup_key: self.dedup_key.clone().or(self.former_key.clone()),
            due_at,
            started_at: self.started_at.and_then(DateTime::from_timestamp_micros),
            ended_at,
        }
    }
}
