use std::collections::{BTreeSet, HashMap, VecDeque};

use async_exec_runtime::spi::Heartbeat;
use tokio::sync::watch;

use super::Memory;
use crate::driver::{Answer, HEARTBEAT_RETENTION, ServiceDriver};
use crate::model::units::Micros;
use crate::model::{
    MOST_RUNS, Pausable, Replica, RunEnd, RunStart, StoredEnding, StoredRun, listed_for,
};

#[derive(Default)]
pub(super) struct Service {
    replicas: HashMap<i64, Heard>,
    /// By job, the latest first.
    runs: HashMap<String, VecDeque<StoredRun>>,
    pauses: BTreeSet<(Pausable, String)>,
    resumed_jobs: HashMap<String, Micros>,
}

struct Heard {
    beat: Heartbeat,
    at: Micros,
    about: String,
}

impl Service {
    pub(super) fn start_run(&mut self, run: &RunStart, lock: &str, token: &str, now: Micros) {
        let (lock, token, replica) = (lock.to_owned(), token.to_owned(), run.replica.clone());
        let runs = self.runs.entry(run.job.clone()).or_default();
        runs.truncate(MOST_RUNS - 1);
        runs.push_front(StoredRun {
            lock,
            token,
            tick: run.tick,
            replica,
            started_at: now,
            ending: None,
        });
    }

    pub(super) fn end_run(&mut self, end: &RunEnd, token: &str, now: Micros) {
        let Some(runs) = self.runs.get_mut(&end.job) else { return };
        let Some(at) = runs.iter().position(|run| run.token == token) else { return };
        match end.outcome {
            Some(outcome) => {
                runs[at].ending = Some(StoredEnding {
                    at: now,
                    outcome: outcome.to_owned(),
                    error: end.error.clone(),
                })
            }
            None => drop(runs.remove(at)),
        }
    }

    pub(super) fn paused(&self, kind: Pausable) -> Vec<String> {
        self.pauses
            .iter()
            .filter(|(paused, _)| *paused == kind)
            .map(|(_, name)| name.clone())
            .collect()
    }
}

impl ServiceDriver for Memory {
    fn beat<'a>(&'a self, beat: Heartbeat, about: Option<&'a str>) -> Answer<'a, bool> {
        self.answer(|contents, now| {
            let replicas = &mut contents.service.replicas;
            replicas.retain(|_, old| old.beat.alive_until + HEARTBEAT_RETENTION >= beat.seen_at);
            let about =
                about.map(str::to_owned).or_else(|| Some(replicas.remove(&beat.replica)?.about));
            let is_described = about.is_some();
            replicas
                .insert(beat.replica, Heard { beat, at: now, about: about.unwrap_or_default() });
            is_described
        })
    }

    fn heartbeats<'a>(&'a self, replicas: &'a [i64]) -> Answer<'a, Vec<Heartbeat>> {
        self.answer(|contents, _| {
            replicas
                .iter()
                .filter_map(|replica| Some(contents.service.replicas.get(replica)?.beat))
                .collect()
        })
    }

    fn replicas(&self) -> Answer<'_, Vec<Replica>> {
        self.answer(|contents, now| {
            let listed = contents
                .service
                .replicas
                .values()
                .filter(|heard| heard.at + listed_for(heard.beat) > now);
            listed.filter_map(|heard| Replica::new(&heard.about, heard.at)).collect()
        })
    }

    fn runs<'a>(&'a self, jobs: &'a [&'a str], limit: usize) -> Answer<'a, Vec<Vec<StoredRun>>> {
        self.answer(|contents, _| {
            let runs = |job: &&str| {
                contents.service.runs.get(*job).into_iter().flatten().take(limit).cloned().collect()
            };
            jobs.iter().map(runs).collect()
        })
    }

    fn set_paused<'a>(&'a self, kind: Pausable, name: &'a str, is_paused: bool) -> Answer<'a, ()> {
        self.answer(|contents, now| {
            let (pauses, pause) = (&mut contents.service.pauses, (kind, name.to_owned()));
            let is_change = if is_paused { pauses.insert(pause) } else { pauses.remove(&pause) };
            if is_change && !is_paused && kind == Pausable::Job {
                contents.service.resumed_jobs.insert(name.to_owned(), now);
            }
            if is_change {
                contents.tasks.has_changed = true;
                self.pauses_changed.send_replace(());
            }
        })
    }

    fn paused(&self, kind: Pausable) -> Answer<'_, Vec<String>> {
        self.answer(|contents, _| contents.service.paused(kind))
    }

    fn resumed_jobs(&self) -> Answer<'_, HashMap<String, Micros>> {
        self.answer(|contents, _| contents.service.resumed_jobs.clone())
    }

    fn pause_changes(&self) -> Option<watch::Receiver<()>> {
        Some(self.pauses_changed.subscribe())
    }
}
