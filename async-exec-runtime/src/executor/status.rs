//! Deciding between a task's end and its halt, and keeping the report of the halt.

use std::sync::Arc;
use std::task::{Poll, Waker};

use rustc_hash::FxHashMap;

use super::entry::TaskId;
use crate::report::Report;
use crate::util::sync::Mutex;
use crate::util::sync::atomic::{AtomicU8, Ordering};

const RUNNING: u8 = 0;
const HALTED: u8 = 1;
const DONE: u8 = 2;

/// This says how a worker's task stands. Each has a cache line, since the worker writes it for every task.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Status(AtomicU8);

impl Status {
    /// Like a halt, this happens under the executor's lock, so a halt never hits the next task.
    #[inline]
    pub(super) fn reset(&self) {
        self.0.store(RUNNING, Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn is_halted(&self) -> bool {
        self.0.load(Ordering::Acquire) == HALTED
    }
}

/// This is locked after the executor's state, and never before it.
#[derive(Default)]
pub(super) struct Halts(Mutex<HaltedTasks>);

#[derive(Default)]
struct HaltedTasks {
    /// These tasks have been halted and have not ended yet.
    reports: FxHashMap<TaskId, Arc<Report>>,
    /// These handles would not wait for that end.
    watchers: FxHashMap<TaskId, Waker>,
}

impl Halts {
    /// Halts a task unless it has ended or been halted. Returns the report, and a watcher to wake.
    pub(super) fn halt(
        &self,
        id: TaskId,
        status: &Status,
        report: impl FnOnce() -> Arc<Report>,
    ) -> Option<(Arc<Report>, Option<Waker>)> {
        let mut halted = self.0.lock();
        status.0.compare_exchange(RUNNING, HALTED, Ordering::AcqRel, Ordering::Acquire).ok()?;
        let report = report();
        halted.reports.insert(id, Arc::clone(&report));
        Some((report, halted.watchers.remove(&id)))
    }

    /// Notes that the task has ended. Returns the report of its halt, if that came first.
    #[inline]
    pub(super) fn end(&self, id: TaskId, status: &Status) -> Option<Arc<Report>> {
        let was = status.0.swap(DONE, Ordering::AcqRel);
        if was == HALTED { self.0.lock().reports.remove(&id) } else { None }
    }

    /// Resolves if the task has been halted, and `may_never_end`.
    pub(super) fn watch(
        &self,
        id: TaskId,
        may_never_end: impl FnOnce() -> bool,
        waker: &Waker,
    ) -> Poll<Arc<Report>> {
        let mut halted = self.0.lock();
        if let Some(report) = halted.reports.get(&id).filter(|_| may_never_end()) {
            return Poll::Ready(Arc::clone(report));
        }
        halted.watchers.insert(id, waker.clone());
        Poll::Pending
    }

    pub(super) fn unwatch(&self, id: TaskId) {
        let waker = self.0.lock().watchers.remove(&id);
        drop(waker);
    }

    pub(super) fn take_watchers(&self) -> impl Iterator<Item = Waker> + use<> {
        std::mem::take(&mut self.0.lock().watchers).into_values()
    }
}
