use std::collections::{BTreeMap, HashMap, VecDeque};

use async_exec_runtime::spi::Heartbeat;
use async_trait::async_trait;

use super::Session;
use crate::backend::{HEARTBEAT_RETENTION, LockSession};
use crate::model::units::{Micros, micros};
use crate::model::{
    Change, LOST_FOR, Lock, MOST_RUNS, Pausable, Replica, Result, StoredRun, listed_for,
};

#[derive(Default)]
pub(super) struct LockRows {
    /// Each with when it was last taken.
    locks: HashMap<String, (Lock, Micros)>,
    replicas: HashMap<i64, Heard>,
    /// By job, the latest first.
    runs: HashMap<String, VecDeque<StoredRun>>,
    /// Each with when it ended.
    pauses: BTreeMap<(Pausable, String), Option<Micros>>,
}

struct Heard {
    beat: Heartbeat,
    at: Micros,
    about: String,
}

impl LockRows {
    pub(super) fn pauses(&self, kind: Pausable) -> impl Iterator<Item = (String, Option<Micros>)> {
        let of_kind = self.pauses.iter().filter(move |((paused, _), _)| *paused == kind);
        of_kind.map(|((_, name), resumed_at)| (name.clone(), *resumed_at))
    }

    fn change(&mut self, name: &str, change: &Change, now: Micros) -> bool {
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

    fn note_run(&mut self, name: &str, change: &Change, is_made: bool, now: Micros) {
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

#[async_trait]
impl LockSession for Session {
    async fn read_locks(&mut self, names: &[String]) -> Result<Vec<Option<Lock>>> {
        let read = |name| {
            self.locks.locks.get(name).map(|(lock, _)| Lock { now: self.now, ..lock.clone() })
        };
        Ok(names.iter().map(read).collect())
    }

    async fn create_locks(&mut self, names: &[String]) -> Result<()> {
        for name in names {
            self.locks.locks.entry(name.clone()).or_default();
        }
        Ok(())
    }

    async fn change_locks(&mut self, changes: &[(String, Change)]) -> Result<Vec<bool>> {
        let (now, rows) = (self.now, &mut self.contents.locks);
        let made = changes.iter().map(|(name, change)| {
            let is_made = rows.change(name, change, now);
            rows.note_run(name, change, is_made, now);
            is_made
        });
        Ok(made.collect())
    }

    async fn beat(&mut self, beat: Heartbeat, about: Option<&str>) -> Result<bool> {
        let (at, replicas) = (self.now, &mut self.contents.locks.replicas);
        replicas.retain(|_, old| old.beat.alive_until + HEARTBEAT_RETENTION >= beat.seen_at);
        let about =
            about.map(str::to_owned).or_else(|| Some(replicas.remove(&beat.replica)?.about));
        let is_described = about.is_some();
        replicas.insert(beat.replica, Heard { beat, at, about: about.unwrap_or_default() });
        Ok(is_described)
    }

    async fn heartbeats(&mut self, replicas: &[i64]) -> Result<Vec<Heartbeat>> {
        Ok(replicas
            .iter()
            .filter_map(|replica| Some(self.locks.replicas.get(replica)?.beat))
            .collect())
    }

    async fn replicas(&mut self, are_lost: bool) -> Result<Vec<Replica>> {
        let times = match are_lost {
            true => self.now - micros(LOST_FOR)..=self.now,
            false => self.now + 1..=Micros::MAX,
        };
        let listed = self.locks.replicas.values().filter(|heard| {
            let listed_for = listed_for(heard.beat);
            listed_for > 0 && times.contains(&(heard.at + listed_for))
        });
        Ok(listed.filter_map(|heard| Replica::new(&heard.about, heard.at)).collect())
    }

    async fn runs(&mut self, jobs: &[&str], limit: usize) -> Result<Vec<Vec<StoredRun>>> {
        let runs = |job: &&str| {
            self.locks.runs.get(*job).into_iter().flatten().take(limit).cloned().collect()
        };
        Ok(jobs.iter().map(runs).collect())
    }

    async fn set_paused(&mut self, kind: Pausable, name: &str, is_paused: bool) -> Result<()> {
        let (pause, resumed_at) = ((kind, name.to_owned()), (!is_paused).then_some(self.now));
        if is_paused != (self.locks.pauses.get(&pause) == Some(&None)) {
            self.locks.pauses.insert(pause, resumed_at);
            self.tasks.has_changed = true;
            self.watches.pauses.send_replace(());
        }
        Ok(())
    }

    async fn job_pauses(&mut self) -> Result<Vec<(String, Option<Micros>)>> {
        Ok(self.locks.pauses(Pausable::Job).collect())
    }
}
