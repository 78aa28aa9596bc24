//! Following the store's list of the jobs that are paused on every replica.
//!
//! A job takes its state from the list under its own lock, and the list changes before the jobs are
//! told, so one that is added meanwhile cannot miss a change. No job starts a run before the store
//! has given the list once.

use std::collections::HashSet;
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use async_exec_core::SkipReason;

use super::Scheduler;
use super::lease::within;
use super::scheduled::Scheduled;
use super::state::JobState;
use crate::executor::Env;
use crate::report::StoreFailure;
use crate::spi::Backend;
use crate::time::Now;
use crate::util::{Mutex, unless};

const READ_EVERY: Duration = Duration::from_secs(1);
const LONGEST_READ: Duration = Duration::from_secs(2);

pub(super) struct Pauses {
    backend: Arc<dyn Backend>,
    env: Arc<Env>,
    following: Once,
    list: Mutex<List>,
}

#[derive(Default)]
struct List {
    has_asked: bool,
    /// `None` until the store has answered.
    paused: Option<HashSet<String>>,
}

impl Pauses {
    pub(super) fn new(env: &Arc<Env>, backend: Arc<dyn Backend>) -> Arc<Self> {
        Arc::new(Self {
            backend,
            env: Arc::clone(env),
            following: Once::new(),
            list: Mutex::default(),
        })
    }

    pub(super) fn follow(self: &Arc<Self>, scheduler: &Weak<Scheduler>) {
        self.following.call_once(|| {
            let (this, scheduler) = (Arc::clone(self), Weak::clone(scheduler));
            self.env.spawn_chore(async move {
                unless(this.env.stopping.raised(), this.keep_reading(&scheduler)).await;
            });
        });
    }

    async fn keep_reading(&self, scheduler: &Weak<Scheduler>) {
        let mut changes = self.backend.locks().pause_changes();
        loop {
            // The jobs' own calls report a store that is down.
            drop(self.read(scheduler).await);
            match &mut changes {
                _ if self.has_asked_in_vain() => self.env.timer.sleep(READ_EVERY).await,
                Some(changes) => drop(changes.changed().await),
                // A virtual month has to be quick.
                None if self.env.timer.clock.is_paused() => return,
                None => self.env.timer.sleep(READ_EVERY).await,
            }
        }
    }

    pub(super) fn note_own(&self, job: &str, is_paused: bool) {
        self.backend.locks().note_own_pause(job, is_paused);
    }

    pub(super) fn note_outline(&self, job: &super::Job, outline: Option<crate::spi::JobOutline>) {
        if !job.transient {
            self.backend.locks().note_outline(&job.name, outline);
        }
    }

    pub(super) fn has_asked_in_vain(&self) -> bool {
        let list = self.list.lock();
        list.has_asked && list.paused.is_none()
    }

    pub(super) async fn read(&self, scheduler: &Weak<Scheduler>) -> Result<(), StoreFailure> {
        let answer = within(&self.env, LONGEST_READ, self.backend.locks().paused_jobs()).await;
        let (is_first, mut changed) = {
            let mut list = self.list.lock();
            let (mut changed, is_first) = (Vec::new(), answer.is_ok() && list.paused.is_none());
            list.has_asked = true;
            if let Ok(names) = &answer {
                let new = HashSet::from_iter(names.iter().cloned());
                changed.extend(
                    new.symmetric_difference(&list.paused.take().unwrap_or_default()).cloned(),
                );
                list.paused = Some(new);
            }
            (is_first, changed)
        };
        if let Some(scheduler) = scheduler.upgrade() {
            let jobs = if is_first {
                scheduler.all()
            } else {
                changed.drain(..).filter_map(|name| scheduler.find(&name)).collect()
            };
            jobs.iter().for_each(|job| job.update(|state, now| job.follow_pauses(state, now)));
        }
        answer.map(drop)
    }
}

impl Scheduled {
    /// Under the job's lock.
    pub(super) fn follow_pauses(&self, state: &mut JobState, now: Now) {
        let Some(pauses) = &self.pauses else { return };
        let list = pauses.list.lock();
        let was_waiting = std::mem::replace(&mut state.awaits_pauses, list.paused.is_none());
        state.paused_everywhere =
            list.paused.as_ref().is_some_and(|all| all.contains(&self.spec.name));
        drop(list);
        if was_waiting
            && state.paused_everywhere
            && self.spec.run_on_start
            && state.requested.take().is_some()
        {
            state.skip(1, SkipReason::Paused);
        }
        self.apply_pause(state, now);
    }

    /// After a change to either kind of pause.
    pub(super) fn apply_pause(&self, state: &mut JobState, now: Now) {
        let paused = state.paused_here || state.paused_everywhere;
        if std::mem::replace(&mut state.paused, paused) != paused && state.started && !state.stopped
        {
            self.declare(state, now.wall);
        }
        if paused {
            state.caught_up();
            state.skip_backlogs(SkipReason::Paused, |trigger| !trigger.is_one_off());
        }
    }
}
