//! Telling the store how this replica has each locked job, and that it is still up. From that, whoever
//! starts later can tell which ticks were missed.
//!
//! A job declares itself when it starts and at each change. A declaration holds until the next one
//! of that job's name, or until the replica's heartbeat ends. The declarations of one name are sent
//! one after the other: each is listed under the job's lock, and waits for the one before it.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use super::link::{Link, PAUSE};
use crate::report::StoreFailure;
use crate::scheduler::job::Job;
use crate::spi::{Declaration, Duty, Heartbeat, History};
use crate::time::Axis;
use crate::util::{Mutex, Signal, unless};

const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(5);
/// A silent store can hold up a shutdown for this long.
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Presence {
    link: Link,
    replica: i64,
    /// Each job's signal is raised once its latest declaration has been stored.
    unsent: Mutex<HashMap<String, Arc<Signal>>>,
}

impl Presence {
    pub(super) fn new(link: Link) -> Arc<Self> {
        // The operating system keys this hash, since the application may seed its own generators.
        let replica = (RandomState::new().hash_one(std::process::id()) >> 1) as i64;
        Arc::new(Self { link, replica, unsent: Mutex::default() })
    }

    /// `hear` gets the answer to each try.
    pub(super) fn declare(
        self: &Arc<Self>,
        job: &Job,
        duty: Duty,
        since: Duration,
        mut hear: impl FnMut(Result<History, StoreFailure>) + Send + 'static,
    ) {
        let Some(lock) = job.lock.clone() else { return };
        let declaration = Declaration {
            lock,
            job: job.name.clone(),
            lineage: job.lineage.clone(),
            replica: self.replica,
            since,
            duty,
        };
        let (this, limit, sent) = (Arc::clone(self), job.lease(), Arc::<Signal>::default());
        let earlier = self.unsent.lock().insert(job.name.clone(), Arc::clone(&sent));
        self.link.env.spawn_chore(async move {
            let (link, env) = (&this.link, &this.link.env);
            loop {
                let call = async {
                    if let Some(earlier) = &earlier {
                        earlier.raised().await;
                    }
                    link.locks().declare(&declaration).await
                };
                let answer = link.within(limit, Box::pin(call)).await;
                let is_over = answer.is_ok() || env.stopping.is_raised();
                hear(answer);
                if is_over {
                    break;
                }
                unless(env.stopping.raised(), env.timer.sleep(PAUSE)).await;
            }
            sent.raise();
            let mut unsent = this.unsent.lock();
            if unsent.get(&declaration.job).is_some_and(|latest| Arc::ptr_eq(latest, &sent)) {
                unsent.remove(&declaration.job);
            }
        });
    }

    pub(super) async fn beat(self: Arc<Self>) {
        let Link { env, pacing, .. } = &self.link;
        let beat = async {
            loop {
                self.send_heartbeat(pacing.alive_for, HEARTBEAT_TIMEOUT).await;
                env.timer.sleep(pacing.heartbeat_every).await;
            }
        };
        unless(env.stopping.raised(), beat).await;
        self.say_goodbye().await;
    }

    pub(super) async fn say_goodbye(&self) {
        self.send_heartbeat(Duration::ZERO, GOODBYE_TIMEOUT).await;
    }

    /// A failure is not reported, since the jobs' own calls report a store that is down.
    async fn send_heartbeat(&self, alive_for: Duration, limit: Duration) {
        let seen_at = self.link.env.timer.clock.read(Axis::Wall);
        let beat = Heartbeat { replica: self.replica, seen_at, alive_until: seen_at + alive_for };
        drop(self.link.within(limit, self.link.locks().heartbeat(beat)).await);
    }
}
