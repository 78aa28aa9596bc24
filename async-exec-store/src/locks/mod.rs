//! Who runs a tick.
//!
//! A replica reads a lock, decides, and writes in one atomic step that succeeds only if the revision
//! is the one it read and the lease is free. Otherwise it reads again. So a tick is claimed once, and
//! a loser never holds the lease.
//!
//! Taking and releasing go on in tasks of their own, so a caller that is dropped leaves nothing
//! locked. If a write gets no answer, the next read shows whether it was made.

mod history;
mod identity;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_exec_runtime::spi::{self, Declaration, Grant, Heartbeat, History, LockRequest, Reply};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

pub(crate) use self::identity::Identity;
use crate::backend::{Backend, Batcher, DEADLINE, Purpose, Writes, within};
use crate::model::keys::check_key;
use crate::model::units::{Micros, duration, micros};
use crate::model::{
    Change, Decision, DeclaredJob, ErrorKind, Heartbeats, Lock, Result, RunEnd, RunStart,
    StoreError,
};

/// Skewed replicas can reach different ticks at one moment. The later to ask waits a little for
/// the other's run to end, or its tick would be lost to a job of a millisecond.
const BUSY_PAUSES: [u64; 6] = [5, 10, 20, 40, 75, 100];
/// A lock is asked for this often while a transaction has its row locked: for about 5 s. The limit
/// is not a time, since in a burst one try can take that long.
const MOST_BLOCKED_TRIES: u32 = 12;

#[derive(Clone)]
pub(crate) struct Locks {
    shared: Arc<Shared>,
    pub(crate) identity: Arc<Identity>,
}

struct Shared {
    backend: Arc<dyn Backend>,
    writes: Writes,
    reads: Batcher<String, Lock>,
    changes: Batcher<(String, Change), bool>,
    /// Renewals are batched apart, so that no burst of ticks comes before them.
    renewals: Batcher<(String, Change), bool>,
    heartbeats: Batcher<Vec<i64>, Arc<Heartbeats>>,
    resumptions: Batcher<String, Option<Micros>>,
}

/// A lease that may be ours. Dropping it releases it.
struct Pending {
    locks: Locks,
    request: LockRequest,
    token: Option<String>,
    /// The revision on which a request that got no answer may still take the lock.
    in_doubt: Option<i64>,
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let Some(token) = self.token.take()
            && tokio::runtime::Handle::try_current().is_ok()
        {
            // No run needs the lock kept.
            let request = LockRequest { at_least: Duration::ZERO, ..self.request.clone() };
            self.locks.release_in_background(request, token, self.in_doubt);
        }
    }
}

/// Grows from 5 ms to a second.
fn pause(attempt: u32) -> Duration {
    Duration::from_millis(5 << attempt.min(8)).min(Duration::from_secs(1))
}

/// Returns whether the stores can keep the job's name.
fn has_history(job: &str) -> bool {
    check_key("its name", job).is_ok()
}

fn row_is_locked(name: &str) -> StoreError {
    StoreError::new(
        ErrorKind::LockTimeout,
        format_args!("a transaction keeps the row of lock `{name}` locked"),
    )
}

impl Locks {
    pub(crate) fn new(backend: Arc<dyn Backend>, writes: Writes) -> Self {
        let (reads, changes, renewals, heartbeats, resumptions) = Default::default();
        let shared =
            Arc::new(Shared { backend, writes, reads, changes, renewals, heartbeats, resumptions });
        Self { shared, identity: Arc::new(Identity::new(None)) }
    }

    async fn read(&self, name: &str) -> Result<Lock> {
        self.shared.reads.ask(name.to_owned(), |names| self.read_all(names)).await
    }

    /// Reads the named locks, and creates those that are new.
    async fn read_all(&self, names: Vec<String>) -> Result<Vec<Lock>> {
        let backend = &self.shared.backend;
        let mut locks = backend.locks(Purpose::Read).await?.read_locks(&names).await?;
        // Locks are created in one order on every replica, or two that create the same locks would deadlock.
        let new = BTreeSet::from_iter(
            names
                .iter()
                .zip(&locks)
                .filter(|(_, lock)| lock.is_none())
                .map(|(name, _)| name.clone()),
        );
        if !new.is_empty() {
            let mut session = backend.locks(Purpose::Write).await?;
            session.create_locks(&Vec::from_iter(new)).await?;
            locks = session.read_locks(&names).await?;
        }
        let locks: Option<Vec<Lock>> = locks.into_iter().collect();
        locks.ok_or_else(|| StoreError::refused("the `shedlock` table did not accept its row"))
    }

    async fn change(&self, name: &str, change: Change) -> Result<bool> {
        let (batcher, purpose) = match change {
            Change::Renew { .. } => (&self.shared.renewals, Purpose::Renewal),
            _ => (&self.shared.changes, Purpose::Write),
        };
        let send = |all: Vec<_>| async move {
            self.shared.backend.locks(purpose).await?.change_locks(&all).await
        };
        let changed = batcher.ask((name.to_owned(), change), send).await;
        self.shared.writes.note("the changes to locks", &changed);
        changed
    }

    /// `is_wanted` says whether anyone still waits for the answer. `Grant::Held` comes without its
    /// token, which is in `pending`.
    async fn take(&self, pending: &mut Pending, is_wanted: impl Fn() -> bool) -> Result<Grant> {
        let LockRequest { name, job, lease, run, .. } = &pending.request;
        let run = has_history(job).then(|| RunStart {
            job: job.clone(),
            tick: micros(run.tick),
            replica: self.identity.name.clone(),
        });
        let mut busy_pauses = BUSY_PAUSES.into_iter().map(Duration::from_millis);
        let (mut attempts, mut has_failed) = (0, false);
        let mut last_revision = None;
        while is_wanted() {
            let seen = self.read(name).await?;
            if pending.token.as_ref() == Some(&seen.holder) {
                return Ok(Grant::Held(String::new()));
            }
            match seen.decide(&pending.request)? {
                Decision::Refuse(busy @ (Grant::Busy | Grant::BusyWithOtherJob)) => {
                    match busy_pauses.next() {
                        Some(pause) => sleep(pause).await,
                        None => return Ok(busy),
                    }
                }
                Decision::Refuse(refusal) => return Ok(refusal),
                Decision::Concede(jobs) => {
                    self.change(name, Change::Note { revision: seen.revision, jobs }).await?;
                    return Ok(Grant::Taken);
                }
                Decision::Take(_) if attempts == MOST_BLOCKED_TRIES => {
                    return Err(row_is_locked(name));
                }
                Decision::Take(jobs) => {
                    if last_revision.replace(seen.revision) == Some(seen.revision) {
                        sleep(pause(attempts)).await;
                        attempts += 1;
                    }
                    let token = pending
                        .token
                        .get_or_insert_with(|| self.shared.backend.token(&seen))
                        .clone();
                    let take = Change::Take { seen, jobs, token, lease: *lease, run: run.clone() };
                    let taken = self.change(name, take).await;
                    if taken.as_ref().is_err_and(|error| !error.is_refused()) {
                        pending.in_doubt = last_revision;
                    }
                    match taken {
                        Ok(true) => return Ok(Grant::Held(String::new())),
                        Err(error) if std::mem::replace(&mut has_failed, true) => {
                            return Err(error);
                        }
                        Ok(false) | Err(_) => {}
                    }
                }
            }
        }
        Ok(Grant::Taken)
    }

    async fn heartbeats(&self, replicas: Vec<i64>) -> Result<Arc<Heartbeats>> {
        if replicas.is_empty() {
            return Ok(Arc::default());
        }
        let send = |lists: Vec<Vec<i64>>| async move {
            let replicas = Vec::from_iter(BTreeSet::from_iter(lists.concat()));
            let found =
                self.shared.backend.locks(Purpose::Read).await?.heartbeats(&replicas).await?;
            let found = Heartbeats::from_iter(found.into_iter().map(|beat| (beat.replica, beat)));
            Ok(std::iter::repeat_n(Arc::new(found), lists.len()).collect())
        };
        self.shared.heartbeats.ask(replicas, send).await
    }

    async fn resumed_at(&self, job: &str) -> Result<Option<Micros>> {
        let send = |jobs: Vec<String>| async move {
            let pauses = self.shared.backend.locks(Purpose::Read).await?.job_pauses().await?;
            let times = HashMap::<_, _>::from_iter(pauses);
            Ok(jobs.iter().map(|job| times.get(job).copied().flatten()).collect())
        };
        self.shared.resumptions.ask(job.to_owned(), send).await
    }

    pub(crate) async fn paused(&self, purpose: Purpose) -> Result<Vec<String>> {
        let pauses = self.shared.backend.locks(purpose).await?.job_pauses().await?;
        Ok(pauses
            .into_iter()
            .filter(|(_, resumed_at)| resumed_at.is_none())
            .map(|(job, _)| job)
            .collect())
    }

    /// The caller limits how long this may take.
    async fn add_period(&self, declaration: &Declaration) -> Result<History> {
        // No replica's periods tell of a pause that began and ended while none was up.
        let resumed_at = duration(self.resumed_at(&declaration.job).await?.unwrap_or(0));
        let mut attempt = 0;
        loop {
            let seen = self.read(&declaration.lock).await?;
            let heartbeats = self.heartbeats(seen.replicas_of(declaration)?).await?;
            let (history, jobs) = seen.declare(declaration, &heartbeats)?;
            let note = Change::Note { revision: seen.revision, jobs };
            if self.change(&declaration.lock, note).await? {
                return Ok(History {
                    settled_until: history.settled_until.max(resumed_at),
                    ..history
                });
            }
            sleep(pause(attempt)).await;
            attempt += 1;
        }
    }

    /// Tries until the lease has run out anyway, so that one failure costs no further tick.
    fn release_in_background(
        &self,
        request: LockRequest,
        token: String,
        in_doubt: Option<i64>,
    ) -> JoinHandle<Result<()>> {
        let (locks, began) = (self.clone(), Instant::now());
        tokio::spawn(async move {
            let LockRequest { name, job, lease, at_least, run, .. } = request;
            let (outcome, error) = run.outcome.unzip();
            let error = error.flatten().unwrap_or_default().replace('\0', "\u{fffd}");
            let run = has_history(&job).then_some(RunEnd { job, outcome, error });
            for attempt in 0.. {
                let release = Change::Release { token: token.clone(), at_least, run: run.clone() };
                let released = match locks.change(&name, release).await {
                    Ok(false) => locks.is_lost(&name, &token, in_doubt).await,
                    released => released.map(drop),
                };
                if released.is_ok() || began.elapsed() > lease {
                    return released;
                }
                sleep(pause(attempt)).await;
            }
            Ok(())
        })
    }

    /// Succeeds if a change was not made because the token holds nothing, and never will.
    async fn is_lost(&self, name: &str, token: &str, in_doubt: Option<i64>) -> Result<()> {
        let seen = self.read(name).await?;
        let may_hold = (seen.holder == token && seen.is_held()) || in_doubt == Some(seen.revision);
        if may_hold { Err(row_is_locked(name)) } else { Ok(()) }
    }
}

fn stopped(error: impl std::fmt::Display) -> StoreError {
    StoreError::new(ErrorKind::Unreachable, format_args!("the request was cut off: {error}"))
}

impl spi::Locks for Locks {
    fn acquire<'a>(&'a self, request: &'a LockRequest) -> Reply<'a, Grant> {
        Box::pin(async move {
            let mut pending = Pending {
                locks: self.clone(),
                request: request.clone(),
                token: None,
                in_doubt: None,
            };
            let (locks, (sender, answer)) = (self.clone(), tokio::sync::oneshot::channel());
            tokio::spawn(async move {
                let grant = locks.take(&mut pending, || !sender.is_closed()).await;
                drop(sender.send((grant, pending)));
            });
            let (grant, mut pending) = answer.await.map_err(stopped)?;
            let (grant, token) = (grant?, pending.token.take());
            Ok(match (grant, token) {
                (Grant::Held(_), Some(token)) => Grant::Held(token),
                (refusal, _) => refusal,
            })
        })
    }

    fn renew<'a>(&'a self, request: &'a LockRequest, token: &'a str) -> Reply<'a, bool> {
        Box::pin(async move {
            let renew = Change::Renew { token: token.to_owned(), lease: request.lease };
            let is_renewed = self.change(&request.name, renew).await?;
            if !is_renewed {
                self.is_lost(&request.name, token, None).await?;
            }
            Ok(is_renewed)
        })
    }

    fn release<'a>(&'a self, request: &'a LockRequest, token: &'a str) -> Reply<'a, ()> {
        Box::pin(async move {
            Ok(self
                .release_in_background(request.clone(), token.to_owned(), None)
                .await
                .map_err(stopped)??)
        })
    }

    fn declare<'a>(&'a self, declaration: &'a Declaration) -> Reply<'a, History> {
        Box::pin(async move { Ok(self.add_period(declaration).await?) })
    }

    fn heartbeat(&self, heartbeat: Heartbeat) -> Reply<'_, ()> {
        Box::pin(async move {
            let (revision, about) = self.identity.about(micros(heartbeat.seen_at));
            let beat = async {
                self.shared
                    .backend
                    .locks(Purpose::Write)
                    .await?
                    .beat(heartbeat, about.as_deref())
                    .await
            };
            // Its caller gives up after five seconds, and that would go unnoted.
            let sent = within(DEADLINE - Duration::from_millis(500), beat).await;
            self.shared.writes.note("heartbeats", &sent);
            self.identity.set_stored(sent?.then_some(revision));
            Ok(())
        })
    }

    fn last_activity<'a>(&'a self, lock: &'a str, job: &'a str) -> Reply<'a, Duration> {
        Box::pin(async move { Ok(self.read(lock).await?.last_activity(job)?) })
    }

    fn note_own_pause(&self, job: &str, is_paused: bool) {
        self.identity.describe(|about| {
            if is_paused {
                about.paused_jobs.insert(job.to_owned());
            } else {
                about.paused_jobs.remove(job);
            }
        });
    }

    fn note_outline(&self, job: &str, outline: Option<spi::JobOutline>) {
        self.identity.describe(|about| {
            about.jobs.retain(|name| name != job || outline.is_some());
            about.declared_jobs.retain(|declared| declared.name != job);
            about.declared_jobs.extend(outline.map(DeclaredJob::new));
        });
    }

    fn paused_jobs(&self) -> Reply<'_, Vec<String>> {
        Box::pin(async { Ok(self.paused(Purpose::Read).await?) })
    }

    fn pause_changes(&self) -> Option<watch::Receiver<()>> {
        self.shared.backend.watches().map(|watches| watches.pauses.subscribe())
    }
}
