use async_exec_runtime::spi::Heartbeat;
use async_trait::async_trait;

use super::lock_rows::Heard;
use super::session::Session;
use crate::backend::{HEARTBEAT_RETENTION, LockSession};
use crate::model::units::{Micros, micros};
use crate::model::{Change, LOST_FOR, Lock, Pausable, Replica, Result, StoredRun, listed_for};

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
