//! The loop that keeps runs which wait for durable handles from stalling the replica.
//!
//! A run *waits* while it, or a task in memory that it awaits, has such a handle pending. It keeps its
//! place under `concurrency`, and lends that to one task at a time which it is waiting for. So no more
//! tasks are at work than there are places, and no more are begun than the chains are deep.
//!
//! Each pass follows the waits through the store, as [`chains`] says. A task in a chain that is due, and
//! that this replica runs, is claimed by its id:
//!
//! - Under limits, the first of its key's line is claimed in its stead. But where a run in its chain has a
//!   place under the same `cluster_limit`, that place is lent too.
//! - If the runs have all been waiting for a second, and for tasks that are delayed, paused or another
//!   tier's, the first task of each name that has no waiting run here is claimed.
//!
//! Such tasks can outlast the wait that they were claimed for. So while anything is on loan, a handle
//! resolves only when this loop finds a place free for its run. The gate is shut before the waits are read.
//!
//! In a drain, a run that waits for a task which is not running here is handed back after a second.

mod chains;
mod notes;
mod plan;
mod scene;

use std::collections::HashMap;

use async_exec_runtime::spi::StoredWaits;
use tokio::time::{Instant, sleep_until};

use self::chains::{Chains, Reached, read_rows};
use self::notes::{LONG_WAIT, Notes};
use self::plan::{Loan, Plan, free_slots, has_room};
use self::scene::{Scene, SceneRun};
use super::claims::Origin;
use super::limited::{self, Wanted};
use super::shared::{BackOff, Warner, Worker};
use super::start::{is_keyed_rightly, start};
use crate::backend::Purpose;
use crate::model::units::random_id;
use crate::model::{Claim, Claimed, Poll, Result, TaskRow};

/// One claim takes at most this many loans, since their payloads' sizes are not known beforehand.
const MOST_LOANS: usize = 32;

/// When the next pass is worth making.
enum Next {
    AtOnce,
    /// The store may change without a word.
    Soon,
    /// The next pass is due when a wait or a run begins or ends.
    OnChange,
    /// The next pass is due when a wait begins.
    Idle,
}

pub(super) struct Lender<'a> {
    worker: &'a Worker,
    waits: StoredWaits,
    loans: HashMap<Claim, Loan>,
    /// By the id that a handle waits for, the runs here to which the last search has led from it, each
    /// with whether it is unrelated.
    leads: HashMap<i64, Vec<(i64, bool)>>,
    notes: Notes,
    /// Since this time all places have been taken, and none by a run that is at work in its own right.
    stuck_since: Option<Instant>,
    stopping_since: Option<Instant>,
    last_poll: Poll,
}

impl<'a> Lender<'a> {
    pub(super) fn new(worker: &'a Worker) -> Self {
        let (loans, leads, notes, stuck_since, stopping_since, last_poll) = Default::default();
        let waits = worker.host.stored_waits();
        Self { worker, waits, loans, leads, notes, stuck_since, stopping_since, last_poll }
    }

    pub(super) async fn run(mut self) {
        let Worker { backend, claims, host, .. } = self.worker;
        let mut changes = backend.watches().map(|watches| watches.tasks.subscribe());
        let (mut back_off, mut warner) = (BackOff::default(), Warner::default());
        loop {
            let began = Instant::now();
            let next = self.pass().await.unwrap_or_else(|why| {
                warner.warn(
                    host,
                    format_args!("durable tasks that wait for others are held up: {why}"),
                );
                Next::Soon
            });
            let is_active = !matches!(next, Next::Idle);
            let timer = match next {
                Next::AtOnce => {
                    back_off = BackOff::default();
                    tokio::task::yield_now().await;
                    continue;
                }
                Next::Soon => Some(Instant::now() + back_off.next(self.worker.longest_rest())),
                Next::Idle | Next::OnChange => None,
            };
            let timer =
                timer.filter(|_| changes.is_none()).into_iter().chain(self.deadlines(began)).min();
            tokio::select! {
                () = self.waits.changed() => {}
                () = claims.may_lend.notified(), if is_active => {}
                Some(_) = async { Some(changes.as_mut()?.changed().await) }, if is_active => {}
                () = sleep_until(timer.unwrap_or_else(Instant::now)), if timer.is_some() => {}
            }
        }
    }

    /// Returns when each wait becomes a long one. A pass may have missed a deadline that came after it `began`.
    fn deadlines(&self, began: Instant) -> impl Iterator<Item = Instant> {
        let all = self.notes.unwritten_since().chain(self.stuck_since).chain(self.stopping_since);
        all.map(|since| since + LONG_WAIT).filter(move |&at| at > began)
    }

    async fn pass(&mut self) -> Result<Next> {
        let Worker { backend, claims, tuning, tasks, .. } = self.worker;
        self.loans.retain(|claim, _| claims.state().running.contains_key(claim));
        self.waits.set_gate(self.waits.may_have_any());
        let mut scene = Scene::new(self.worker, &self.waits);
        let unrelated = Vec::from_iter(self.loans.values().filter(|loan| loan.is_unrelated));
        let lacks_place = |run| unrelated.iter().any(|loan| loan.place_of == Some(run));
        scene.release_resolved(tuning.concurrency, lacks_place);
        let is_stuck = scene.at_work <= unrelated.len() && scene.runs.len() >= tuning.concurrency;
        self.stuck_since = is_stuck.then(|| self.stuck_since.unwrap_or_else(Instant::now));
        self.notes.update(&scene);
        self.link(&scene);
        let is_stopping = claims.state().is_stopping;
        self.stopping_since = self.stopping_since.or(is_stopping.then(Instant::now));

        let lacks_room = (0..tasks.len()).any(|task| !has_room(self.worker, task))
            || scene.runs.iter().any(|run| self.waits_in_a_place(run));
        let may_lend = !scene.waits.is_empty() && lacks_room && !is_stopping;
        if !may_lend {
            self.waits.set_gate(!self.loans.is_empty());
        }
        if scene.waits.is_empty() {
            self.leads.clear();
            return Ok(if self.loans.is_empty() { Next::Idle } else { Next::OnChange });
        } else if is_stopping {
            return self.hand_back_waiting(&scene).await.map(|()| Next::Soon);
        }
        let has_written = self.notes.write(&**backend).await?;
        if !may_lend && !has_written {
            return Ok(Next::OnChange);
        }
        let reached = Chains::follow(self.worker, &scene, &mut self.last_poll).await?;
        self.leads.clear();
        for Reached { wait, row, is_unrelated } in &reached {
            let lead = scene.run_of(row.id).map(|_| (row.id, *is_unrelated));
            self.leads.entry(scene.waits[*wait].id).or_default().extend(lead);
        }
        self.link(&scene);
        Ok(if may_lend && self.lend(&scene, &reached).await? { Next::AtOnce } else { Next::Soon })
    }

    fn waits_in_a_place(&self, run: &SceneRun) -> bool {
        !run.awaits.is_empty() && self.worker.tasks[run.task].admission.cluster_limit.is_some()
    }

    /// Lets the executors lend their slots along the same chains.
    fn link(&self, scene: &Scene) {
        let mut leads = self.leads.clone();
        for (claim, loan) in &self.loans {
            leads.entry(loan.awaited).or_default().push((claim.id, loan.is_unrelated));
        }
        let runs = HashMap::<_, _>::from_iter(scene.runs.iter().map(|run| (run.claim.id, run)));
        for wait in &scene.waits {
            let all = leads.get(&wait.id).into_iter().flatten().copied().chain([(wait.id, false)]);
            wait.leads_to(
                all.filter_map(|(id, is_unrelated)| Some((&*runs.get(&id)?.started, is_unrelated))),
            );
        }
    }

    async fn read_rows(&self, ids: &[i64]) -> Result<HashMap<i64, TaskRow>> {
        if ids.is_empty() {
            return Ok(HashMap::new());
        }
        read_rows(&mut *self.worker.backend.tasks(Purpose::Read).await?, ids).await
    }

    async fn hand_back_waiting(&self, scene: &Scene) -> Result<()> {
        if self.stopping_since.is_some_and(|since| since.elapsed() < LONG_WAIT) {
            return Ok(());
        }
        let rows = self.read_rows(&Vec::from_iter(scene.waits.iter().map(|wait| wait.id))).await;
        for wait in scene.waits.iter().filter(|wait| !wait.ancestors.is_empty()) {
            let has_ended = rows.as_ref().is_ok_and(|rows| !rows.contains_key(&wait.id));
            if !has_ended && !self.worker.claims.state().holds(wait.id) {
                scene.ancestors(wait).for_each(|run| run.started.cancel());
                wait.abandon("the instance is shutting down");
            }
        }
        rows.map(drop)
    }

    /// Returns whether any task was started on loan.
    async fn lend(&mut self, scene: &Scene, reached: &[Reached]) -> Result<bool> {
        let holders = scene.runs.iter().filter(|run| self.waits_in_a_place(run));
        let holders = self.read_rows(&Vec::from_iter(holders.map(|run| run.claim.id))).await?;
        let mut plan = Plan::new(self.worker, scene, &self.last_poll, &self.loans);
        reached.iter().for_each(|reached| plan.consider(reached, &holders));
        if self.stuck_since.is_some_and(|since| since.elapsed() >= LONG_WAIT) {
            plan.consider_others(reached);
        }
        let (Plan { to_claim, prefetched, .. }, mut has_started) = (plan, false);
        for (id, loan) in prefetched {
            if let Some((claimed, origin)) = self.worker.claims.take_waiting(id) {
                has_started |= self.start(claimed, origin, loan);
            }
        }
        for (task, wanted) in to_claim {
            has_started |= self.claim(task, wanted).await?;
        }
        Ok(has_started)
    }

    async fn claim(&mut self, task: usize, mut wanted: Vec<(Wanted, Loan)>) -> Result<bool> {
        let (worker, token, asked) = (self.worker, random_id(), Instant::now());
        let _claiming = worker.claims.lending.lock().await;
        if worker.claims.state().is_stopping {
            return Ok(false);
        }
        wanted.truncate(MOST_LOANS);
        let (wanted, loans): (Vec<_>, Vec<_>) = wanted.into_iter().unzip();
        let (now, claimed) =
            limited::claim_wanted(worker, &worker.tasks[task], &wanted, token).await?;
        let mut has_started = false;
        for (at, claimed) in claimed {
            let origin = Origin::new(
                (task, &worker.tasks[task]),
                worker.tuning.lease,
                token,
                (asked, now),
                std::slice::from_ref(&claimed),
            );
            let is_unrelated = loans[at].is_unrelated || claimed.id != wanted[at].id;
            if is_keyed_rightly(worker, &claimed, &origin) {
                has_started |= self.start(claimed, origin, Loan { is_unrelated, ..loans[at] });
            }
        }
        Ok(has_started)
    }

    /// Returns whether the task started: the dispatcher may have filled the free slot that it was to have.
    fn start(&mut self, claimed: Claimed, origin: Origin, loan: Loan) -> bool {
        let claims = &self.worker.claims;
        if claims.state().is_stopping || (loan.slot_of.is_none() && free_slots(self.worker) == 0) {
            claims.hand_back(&origin, &[claimed]);
            return false;
        }
        self.loans.insert(Claim { id: claimed.id, token: origin.token }, loan);
        claims.note_held();
        start(self.worker, claimed, origin.in_line(self.worker.tuning.lease), true);
        true
    }
}
