use super::Memory;
use crate::driver::{Answer, LockDriver};
use crate::model::units::{Micros, micros};
use crate::model::{Change, Lock};

pub(super) struct StoredLock {
    lock: Lock,
    locked_at: Micros,
}

impl StoredLock {
    fn new(now: Micros) -> Self {
        let lock = Lock {
            now,
            holder: String::new(),
            held_until: 0,
            revision: 0,
            first_seen: now,
            finished_at: None,
            ticks: String::new(),
            jobs: Some(String::new()),
        };
        Self { lock, locked_at: now }
    }

    fn change(&mut self, change: &Change, now: Micros) -> bool {
        let lock = &mut self.lock;
        let is_held = lock.held_until > now;
        match change {
            Change::Take { seen, notes, token, lease, .. }
                if seen.revision == lock.revision && !is_held =>
            {
                (lock.ticks, lock.jobs) = (notes.ticks.clone(), notes.jobs.clone());
                (lock.holder, lock.held_until) = (token.clone(), now + micros(*lease));
                self.locked_at = now;
            }
            Change::Note { revision, notes } if *revision == lock.revision => {
                (lock.ticks, lock.jobs) = (notes.ticks.clone(), notes.jobs.clone());
            }
            Change::Renew { token, lease } if *token == lock.holder && is_held => {
                lock.held_until = now + micros(*lease);
                return true;
            }
            Change::Release { token, at_least, .. } if *token == lock.holder => {
                lock.finished_at = Some(now);
                lock.held_until = now.max(self.locked_at + micros(*at_least));
            }
            _ => return false,
        }
        lock.revision += 1;
        true
    }
}

impl LockDriver for Memory {
    fn read<'a>(&'a self, names: &'a [String]) -> Answer<'a, Vec<Lock>> {
        self.answer(|contents, now| {
            let read = names.iter().map(|name| {
                let stored =
                    contents.locks.entry(name.clone()).or_insert_with(|| StoredLock::new(now));
                Lock { now, ..stored.lock.clone() }
            });
            read.collect()
        })
    }

    fn change<'a>(&'a self, changes: &'a [(String, Change)]) -> Answer<'a, Vec<bool>> {
        self.answer(|contents, now| {
            let made = changes.iter().map(|(name, change)| {
                let is_made =
                    contents.locks.get_mut(name).is_some_and(|stored| stored.change(change, now));
                match change {
                    Change::Take { token, run: Some(run), .. } if is_made => {
                        contents.service.start_run(run, name, token, now)
                    }
                    Change::Release { token, run: Some(run), .. } => {
                        contents.service.end_run(run, token, now)
                    }
                    _ => {}
                }
                is_made
            });
            made.collect()
        })
    }
}
