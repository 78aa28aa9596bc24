//! The timeout of one attempt.
//!
//! An `async fn` is dropped at its deadline. A plain `fn` cannot be, and may never return, so the
//! timer itself tells of the overrun. It does so under the deadline's lock, which the end of the
//! attempt takes too: either the timer has told the listener, or it never will.

use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;

use crate::executor::{Executor, TaskId, frame};
use crate::report::{Cause, Fault, Label, Report, TaskFailure, log};
use crate::time::Alarm;
use crate::util::{Mutex, Signal};

/// An `async fn` that has not been dropped this long after its deadline is blocking its thread.
const TIME_TO_DROP: Duration = Duration::from_secs(1);

/// A plain `fn` that is still running at the deadline of an attempt.
pub(crate) struct Overrun {
    pub(crate) executor: Arc<Executor>,
    pub(crate) id: TaskId,
    pub(crate) attempt: u32,
    pub(crate) limit: Duration,
    label: Label,
    blocking: bool,
}

impl Overrun {
    fn failure(&self) -> TaskFailure {
        self.executor.failure(self.label.clone(), Cause::TimedOut(self.limit))
    }

    /// Sends the overrun to the error handler, which must stay off the timer.
    pub(crate) fn report(&self) {
        let failure = TaskFailure { attempt: self.attempt, ..self.failure() };
        let report = Report::new(&self.executor.env.reporter, failure);
        self.executor.env.spawn_chore(async move { drop(report) });
    }
}

pub(crate) trait OverrunListener: Send + Sync {
    /// The timer calls this, so it must run no user code. The failure is the listener's to report.
    fn overran(self: Arc<Self>, overrun: &Overrun);
}

pub(super) struct Deadline {
    shared: Arc<Shared>,
    alarm: Alarm,
}

struct Shared {
    task: Overrun,
    timed_out: Arc<Signal>,
    phase: Mutex<Phase>,
}

enum Phase {
    Armed(Option<Arc<dyn OverrunListener>>),
    /// A plain `fn` is still running.
    Overrun {
        was_heard: bool,
        listed_as: Option<usize>,
    },
    /// An `async fn` is about to be dropped.
    Due {
        listed_as: Option<usize>,
    },
    Over,
}

impl Deadline {
    pub(super) fn arm(
        limit: Duration,
        attempt: u32,
        listener: Option<Arc<dyn OverrunListener>>,
    ) -> Self {
        let task = frame::with(|frame| {
            let (executor, label) = (Arc::clone(&frame.executor), frame.label.clone());
            Overrun { executor, id: frame.id, attempt, limit, label, blocking: frame.blocking }
        });
        let phase = Mutex::new(Phase::Armed(listener));
        let shared = Arc::new(Shared { task, timed_out: Arc::default(), phase });
        let alarm = shared.task.executor.env.timer.arm_after(limit, Arc::clone(&shared).into());
        Self { shared, alarm }
    }

    pub(super) fn signal(&self) -> Arc<Signal> {
        Arc::clone(&self.shared.timed_out)
    }

    /// `result` is `None` if the body was dropped at the deadline.
    pub(super) fn judge<T>(self, result: Option<Result<T, Box<Fault>>>) -> Result<T, Box<Fault>> {
        let cause = Cause::TimedOut(self.shared.task.limit);
        match (self.end(), result) {
            (Phase::Overrun { was_heard, .. }, _) => {
                Err(Box::new(Fault { cause, error: None, is_reported: was_heard }))
            }
            (_, result) => result.unwrap_or_else(|| Err(cause.into())),
        }
    }

    fn end(&self) -> Phase {
        let phase = std::mem::replace(&mut *self.shared.phase.lock(), Phase::Over);
        if let Phase::Overrun { listed_as: Some(key), .. } | Phase::Due { listed_as: Some(key) } =
            phase
        {
            self.shared.task.executor.env.overruns.lock().remove(key);
        }
        phase
    }
}

impl Drop for Deadline {
    fn drop(&mut self) {
        self.shared.task.executor.env.timer.disarm(self.alarm);
        self.end();
    }
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        let (task, env) = (&self.task, &self.task.executor.env);
        let mut phase = self.phase.lock();
        let list = |grace| {
            let overrun = (task.label.clone(), env.timer.deadline(grace));
            task.label.is_job_or_durable().then(|| env.overruns.lock().insert(overrun))
        };
        if !task.blocking && matches!(*phase, Phase::Armed(_)) {
            *phase = Phase::Due { listed_as: list(TIME_TO_DROP) };
        } else if let Phase::Armed(listener) = &mut *phase {
            let (listener, listed_as) = (listener.take(), list(Duration::ZERO));
            *phase = Phase::Overrun { was_heard: listener.is_some(), listed_as };
            if let Some(listener) = listener {
                listener.overran(task);
            } else {
                let error = task.failure().error;
                env.spawn(async move {
                    log::warn(format_args!("{error}; it is tried again once it returns"))
                });
            }
        }
        self.timed_out.raise();
    }
}
