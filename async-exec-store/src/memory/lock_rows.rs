//! The locks, runs, heartbeats and pauses.

use std::collections::{BTreeMap, HashMap, VecDeque};

use async_exec_runtime::spi::Heartbeat;

use crate::model::units::{Micros, micros};
use crate::model::{Change, Lock, MOST_RUNS, Pausable, StoredRun};

#[derive(Default)]
pub(super) struct LockRows {
    /// Each lock comes with the time at which it was last taken.
    pub(super) locks: HashMap<String, (Lock, Micros)>,
    pub(super) replicas: HashMap<i64, Heard>,
    /// Each job's runs are kept with the latest first.
    pub(super) runs: HashMap<String, VecDeque<StoredRun>>,
    /// Each pause comes with the time at which it ended.
    pub(super) pauses: BTreeMap<(Pausable, String), Option<Micros>>,
}

pub(super) struct Heard {
    pub(super) beat: Heartbeat,
    pub(super) at: Micros,
    pub(super) about: String,
}

impl LockRows {
    pub(super) fn pauses(&self, kind: Pausable) -> impl Iterator<Item = (String, Option<Micros>)> {
        let of_kind = self.pauses.iter().filter(move |((paused, _), _)| *paused == kind);
        of_kind.map(|((_, name), resumed_at)| (name.clone(), *resumed_at))
    }

    pub(super) fn change(&mut self, name: &str, change: &Change, now: Micros) -> bool {
        let Some((lock, locked_at)) = self.locks.get_mut(name) else { return false };
        let is_held = lock.held_until > now;
        match change {
            Change::Take { seen, jobs, token, lease, .. }
                if seen.revision == lock.revision && !is_held =>
            {
                lock.jobs.clone_from(jobs);
                lock.holder.clone_from(token);
                lock.held_until = now + micros(*lease);
                *locked_at = now;
            }
            Change::Note { revision, jobs } if *revision == lock.revision => {
                lock.jobs.clone_from(jobs)
            }
            Change::Renew { token, lease } if *token == lock.holder && is_held => {
                lock.held_until = now + micros(*lease);
                return true;
            }
            Change::Release { token, at_least, .. } if *token == lock.holder => {
                lock.finished_at = Some(now);
                lock.held_until = now.max(*locked_at + micros(*at_least));
            }
            _ => return false,
        }
        lock.revision += 1;
        true
    }

    pub(super) fn note_run(&mut self, name: &str, change: &Change, is_made: bool, now: Micros) {
        match change {
            Change::Take { token, run: Some(run), .. } if is_made => {
                let (lock_name, token, replica) =
                    (name.to_owned(), token.clone(), run.replica.clone());
                let runs = self.runs.entry(run.job.clone()).or_default();
                runs.truncate(MOST_RUNS - 1);
                runs.push_front(StoredRun {
                    lock_name,
                    token,
                    tick: run.tick,
                    replica,
                    started_at: now,
                    ..StoredRun::default()
                });
            }
            Change::Release { token, run: Some(end), .. } => {
                let runs = self.runs.entry(end.job.clone()).or_default();
                runs.retain(|run| run.token != *token || end.outcome.is_some());
                if let Some(run) = runs.iter_mut().find(|run| run.token == *token) {
                    run.ended_at = Some(now);
                    run.outcome = end.outcome.map(str::to_owned);
                    run.error = Some(end.error.clone());
                }
            }
            _ => {}
        }
    }
}
