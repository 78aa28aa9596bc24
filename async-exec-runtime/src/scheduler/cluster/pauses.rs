//! Following the store's list of the jobs that are paused on every replica.
//!
//! A job reads the list under its own lock, and the list changes before the jobs are told. So a job that is
//! added meanwhile cannot miss a change.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use async_exec_core::job::Event;

use super::link::{Link, Listener, PAUSE};
use crate::report::StoreFailure;
use crate::util::{Mutex, unless};

const LONGEST_READ: Duration = Duration::from_secs(2);

pub(super) struct Pauses {
    link: Link,
    following: Once,
    list: Mutex<List>,
}

#[derive(Default)]
struct List {
    has_asked: bool,
    /// This is `None` until the store has answered.
    paused: Option<HashSet<String>>,
    jobs: HashMap<String, Weak<dyn Listener>>,
}

impl Pauses {
    pub(super) fn new(link: Link) -> Arc<Self> {
        Arc::new(Self { link, following: Once::new(), list: Mutex::default() })
    }

    /// The first job to come starts the reading.
    pub(super) fn follow(self: &Arc<Self>, name: &str, job: Arc<dyn Listener>) {
        self.list.lock().jobs.insert(name.to_owned(), Arc::downgrade(&job));
        self.tell(name, job);
        self.following.call_once(|| {
            let this = Arc::clone(self);
            self.link.env.spawn_chore(async move {
                unless(this.link.env.stopping.raised(), this.keep_reading()).await;
            });
        });
    }

    pub(super) fn forget(&self, name: &str) {
        self.list.lock().jobs.remove(name);
    }

    fn tell(&self, name: &str, job: Arc<dyn Listener>) {
        job.hear(&mut |_| {
            Some(Event::PauseEverywhere(self.list.lock().paused.as_ref()?.contains(name)))
        });
    }

    async fn keep_reading(&self) {
        let (timer, mut changes) = (&self.link.env.timer, self.link.locks().pause_changes());
        loop {
            // The jobs' own calls report a store that is down.
            drop(self.read().await);
            match &mut changes {
                _ if self.has_asked_in_vain() => timer.sleep(PAUSE).await,
                Some(changes) => drop(changes.changed().await),
                None => timer.sleep(self.link.pacing.pauses_read_every).await,
            }
        }
    }

    pub(super) fn has_asked_in_vain(&self) -> bool {
        let list = self.list.lock();
        list.has_asked && list.paused.is_none()
    }

    pub(super) async fn read(&self) -> Result<(), StoreFailure> {
        let answer = self.link.within(LONGEST_READ, self.link.locks().paused_jobs()).await;
        let concerned = {
            let list = &mut *self.list.lock();
            list.has_asked = true;
            let new = HashSet::from_iter(answer?);
            let names = match &list.paused {
                Some(old) => Vec::from_iter(new.symmetric_difference(old)),
                None => list.jobs.keys().collect(),
            };
            let jobs = names
                .into_iter()
                .filter_map(|name| Some((name.clone(), list.jobs.get(name)?.upgrade()?)));
            let jobs = Vec::from_iter(jobs);
            list.paused = Some(new);
            jobs
        };
        for (name, job) in concerned {
            self.tell(&name, job);
        }
        Ok(())
    }
}
