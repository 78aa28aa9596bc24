//! The loop that keeps runs which wait for durable handles from stalling the replica.
//!
//! A run *waits* while it, or a task in memory that it awaits, has such a handle pending. It keeps its
//! place under `concurrency`, and lends that to one task at a time which it is waiting for. So no more
//! tasks are at work than there are places, and no more are begun than the chains are deep.
//!
//! Each pass follows the waits through the store. A running task leads on to the ids in its `awaits`,
//! which its own worker writes once it has waited for a while, and a follower to the task that has its
//! key. A task at the end of a chain that is due, and that this replica runs, is claimed by its id:
//!
//! - Under limits, the first of its key's line is claimed in its stead. But where a run in its chain has a
//!   place under the same `cluster_limit`, that place is lent too.
//! - If no chain ends here and nothing has been at work for a second, two tiers may be waiting for each
//!   other. Then the first task of each name that has no waiting run here is claimed.
//!
//! Those two can outlast the wait that they were claimed for. So while anything is on loan, a handle
//! resolves only when this loop finds a place free for its run. The gate is shut before the waits are read.
//!
//! In a drain, a run that waits for a task which is not running here is handed back after a second.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use async_exec_runtime::spi::{Awaited, Started, StoredWaits};
use tokio::time::{Instant, sleep_until};

use super::claims::Origin;
use super::limited::{self, Wanted};
use super::shared::{BackOff, Warner, Worker};
use super::start::{is_keyed_rightly, start};
use crate::backend::{self, Purpose, TaskSession};
use crate::model::units::random_id;
use crate::model::{BATCH, Claim, Claimed, KeyRow, Poll, Result, TaskRow, WaitsFor};

/// After this a run's waits are written to the store, two tiers count as stuck, and a drain hands a run back.
const LONG_WAIT: Duration = Duration::from_secs(1);
/// So many of a run's waits are written. When those have ended, the next are.
const MOST_AWAITS: usize = 50;
/// In one claim. Their payloads' sizes are not known beforehand.
const MOST_LOANS: usize = 32;

/// A run as a pass sees it.
struct Run {
    claim: Claim,
    task: usize,
    started: Arc<Started>,
}

/// Why a run is here beyond `concurrency`, or needs a slot of its executor.
#[derive(Clone, Copy)]
struct Loan {
    /// The id that the handle at the start of its chain waits for.
    awaited: i64,
    slot_of: Option<Claim>,
    place_of: Option<Claim>,
    /// That handle can resolve before it ends.
    is_unrelated: bool,
}

/// The runs and the waits at one moment.
struct Scene {
    runs: Vec<Run>,
    waits: Vec<Awaited>,
    /// For each run, the ids that it waits for.
    awaits: Vec<Vec<i64>>,
    /// How many runs wait for nothing.
    at_work: usize,
}

pub(super) struct Lender<'a> {
    worker: &'a Worker,
    waits: StoredWaits,
    loans: HashMap<Claim, Loan>,
    /// What each waiting run waits for, and since when, until the store has that.
    awaits: HashMap<Claim, (Vec<i64>, Option<Instant>)>,
    idle_since: Option<Instant>,
    stopping_since: Option<Instant>,
    last_poll: Poll,
}

impl<'a> Lender<'a> {
    pub(super) fn new(worker: &'a Worker) -> Self {
        let (loans, awaits, idle_since, stopping_since, last_poll) = Default::default();
        let waits = worker.host.stored_waits();
        Self { worker, waits, loans, awaits, idle_since, stopping_since, last_poll }
    }

    pub(super) async fn run(mut self) {
        let Worker { backend, claims, host, .. } = self.worker;
        let mut changes = backend.watches().map(|watches| watches.tasks.subscribe());
        let (mut back_off, mut warner) = (BackOff::default(), Warner::default());
        loop {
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
                timer.filter(|_| changes.is_none()).into_iter().chain(self.deadlines()).min();
            tokio::select! {
                () = self.waits.changed() => {}
                () = claims.may_lend.notified(), if is_active => {}
                Some(_) = async { Some(changes.as_mut()?.changed().await) }, if is_active => {}
                () = sleep_until(timer.unwrap_or_else(Instant::now)), if timer.is_some() => {}
            }
        }
    }

    /// When a wait will have become a long one.
    fn deadlines(&self) -> impl Iterator<Item = Instant> {
        let unwritten = self.awaits.values().filter_map(|(_, since)| *since);
        let all = unwritten.chain(self.idle_since).chain(self.stopping_since);
        all.map(|since| since + LONG_WAIT).filter(|&at| at > Instant::now())
    }

    async fn pass(&mut self) -> Result<Next> {
        let Worker { claims, tuning, tasks, .. } = self.worker;
        self.loans.retain(|claim, _| claims.state().running.contains_key(claim));
        self.waits.set_gate(self.waits.may_have_any());
        let mut scene = self.scene();
        self.release_resolved(&mut scene);
        self.note_awaits(&scene);
        scene.waits.retain(|wait| !wait.is_resolved);
        self.link(&scene);
        let is_idle = scene.at_work == 0 && scene.runs.len() >= tuning.concurrency;
        self.idle_since = is_idle.then(|| self.idle_since.unwrap_or_else(Instant::now));
        let is_stopping = claims.state().is_stopping;
        self.stopping_since = self.stopping_since.or(is_stopping.then(Instant::now));

        let has_limit = |at: &usize| tasks[scene.runs[*at].task].admission.cluster_limit.is_some();
        let lacks_room = (0..tasks.len()).any(|task| !self.has_room(task))
            || scene.waits.iter().flat_map(|wait| &wait.ancestors).any(has_limit);
        let may_lend = !scene.waits.is_empty() && lacks_room && !is_stopping;
        if !may_lend {
            self.waits.set_gate(!self.loans.is_empty());
        }
        if scene.waits.is_empty() {
            return Ok(if self.loans.is_empty() { Next::Idle } else { Next::OnChange });
        } else if is_stopping {
            return self.hand_back_waiting(&scene).await.map(|()| Next::Soon);
        }
        let has_written = self.write_awaits().await?;
        if !may_lend && !has_written {
            return Ok(Next::OnChange);
        }
        let ends = self.follow(&scene).await?;
        Ok(if may_lend && self.lend(&scene, ends).await? { Next::AtOnce } else { Next::Soon })
    }

    fn scene(&self) -> Scene {
        let mut runs = Vec::new();
        let at_work = {
            let state = self.worker.claims.state();
            let running = state.running.iter().filter(|_| self.waits.may_have_any());
            runs.extend(running.filter_map(|(&claim, run)| {
                Some(Run { claim, task: run.origin.task, started: run.started.clone()? })
            }));
            state.running.len()
        };
        let waits = self.waits.all(&Vec::from_iter(runs.iter().map(|run| &*run.started)));
        let mut awaits = vec![Vec::new(); runs.len()];
        for wait in &waits {
            wait.ancestors.iter().for_each(|&run| awaits[run].push(wait.id));
        }
        let waiting = awaits.iter().filter(|ids| !ids.is_empty()).count();
        Scene { runs, waits, awaits, at_work: at_work - waiting }
    }

    /// The runs further up a chain still wait, so each takes one place.
    fn release_resolved(&self, scene: &mut Scene) {
        for wait in scene.waits.iter().filter(|wait| wait.is_resolved) {
            let is_last = |&run: &usize| scene.awaits[run].len() == 1;
            let resumes = wait.ancestors.iter().any(is_last);
            if !resumes || scene.at_work < self.worker.tuning.concurrency {
                scene.at_work += usize::from(resumes);
                wait.release();
            }
        }
    }

    /// Lets the executors lend their slots along the same chains.
    fn link(&self, scene: &Scene) {
        let mut by_awaited = HashMap::<i64, Vec<_>>::new();
        for run in &scene.runs {
            by_awaited.entry(run.claim.id).or_default().push((&*run.started, false));
            if let Some(loan) = self.loans.get(&run.claim) {
                by_awaited.entry(loan.awaited).or_default().push((&run.started, loan.is_unrelated));
            }
        }
        for wait in &scene.waits {
            wait.leads_to(by_awaited.get(&wait.id).into_iter().flatten().copied());
        }
    }

    /// Whether the dispatcher could start one.
    fn has_room(&self, task: usize) -> bool {
        let load = self.worker.tasks[task].route.load();
        load.active + load.queued < load.slots && self.free_slots() > 0
    }

    fn free_slots(&self) -> usize {
        self.worker.tuning.concurrency.saturating_sub(self.worker.claims.state().running.len())
    }

    fn note_awaits(&mut self, scene: &Scene) {
        let mut before = std::mem::take(&mut self.awaits);
        for (run, ids) in scene.runs.iter().zip(&scene.awaits).filter(|(_, ids)| !ids.is_empty()) {
            let mut ids = ids.clone();
            ids.sort_unstable();
            let is_current =
                |(known, _): &(Vec<i64>, _)| known.iter().any(|id| ids.binary_search(id).is_ok());
            let known = before.remove(&run.claim).filter(is_current);
            ids.truncate(MOST_AWAITS);
            self.awaits.insert(run.claim, known.unwrap_or((ids, Some(Instant::now()))));
        }
    }

    /// Returns whether there were any to write.
    async fn write_awaits(&mut self) -> Result<bool> {
        let is_long = |since: &Option<Instant>| since.is_some_and(|at| at.elapsed() >= LONG_WAIT);
        let long = self.awaits.iter().filter(|(_, (_, since))| is_long(since));
        let long = Vec::from_iter(long.map(|(&claim, (ids, _))| (claim, ids.clone())));
        if !long.is_empty() {
            for claim in backend::note_awaits(&*self.worker.backend, &long).await? {
                self.awaits.entry(claim).and_modify(|(_, since)| *since = None);
            }
        }
        Ok(!long.is_empty())
    }

    async fn hand_back_waiting(&self, scene: &Scene) -> Result<()> {
        if self.stopping_since.is_some_and(|since| since.elapsed() < LONG_WAIT) {
            return Ok(());
        }
        let ids = Vec::from_iter(scene.waits.iter().map(|wait| wait.id));
        let rows =
            async { read_rows(&mut *self.worker.backend.tasks(Purpose::Read).await?, &ids).await }
                .await;
        for wait in scene.waits.iter().filter(|wait| !wait.ancestors.is_empty()) {
            let has_ended = rows.as_ref().is_ok_and(|rows| !rows.contains_key(&wait.id));
            if !has_ended && !self.worker.claims.state().holds(wait.id) {
                wait.ancestors.iter().for_each(|&run| scene.runs[run].started.cancel());
                wait.abandon("the instance is shutting down");
            }
        }
        rows.map(drop)
    }

    /// The unfinished tasks in the waits' chains, each with the position of its wait.
    async fn follow(&mut self, scene: &Scene) -> Result<Vec<(usize, TaskRow)>> {
        let mut session = self.worker.backend.tasks(Purpose::Read).await?;
        self.last_poll = session.poll(&self.last_poll).await?;
        let mut next = Vec::from_iter(scene.waits.iter().map(|wait| wait.id).enumerate());
        let (mut seen, mut found) = (HashSet::new(), Vec::new());
        while !next.is_empty() {
            let rows =
                read_rows(&mut *session, &Vec::from_iter(next.iter().map(|&(_, id)| id))).await?;
            for (at, id) in std::mem::take(&mut next) {
                let Some(row) = rows.get(&id).filter(|_| seen.insert((at, id))) else { continue };
                let wait = &scene.waits[at];
                if wait.ancestors.iter().any(|&run| scene.runs[run].claim.id == id) {
                    // Only one that this loop has reached by way of a key is sure to be in a circle.
                    if found.iter().any(|(of, row): &(_, TaskRow)| {
                        *of == at && row.id == wait.id && row.waits_for == Some(WaitsFor::Task)
                    }) || id == wait.id
                    {
                        wait.abandon("it can end only after the task that waits for it");
                    }
                } else if row.waits_for == Some(WaitsFor::Task) {
                    let key =
                        Vec::from_iter(KeyRow::held_by(id, &row.name, row.dedup_key.as_deref()));
                    next.extend(
                        session.key_rows(&key, false).await?.iter().map(|key| (at, key.task_id)),
                    );
                } else if scene.runs.iter().all(|run| run.claim.id != id) {
                    next.extend(row.awaited_ids().map(|id| (at, id)));
                }
                found.push((at, row.clone()));
            }
        }
        Ok(found)
    }

    /// Returns whether it has started any.
    async fn lend(&mut self, scene: &Scene, chained: Vec<(usize, TaskRow)>) -> Result<bool> {
        let worker = self.worker;
        let keys = self.limit_keys(scene).await?;
        let mut plan = Plan::new(self, scene);
        let (mut by_task, mut has_started) = (BTreeMap::<_, Vec<_>>::new(), false);
        for (at, row) in &chained {
            let wait = &scene.waits[*at];
            if let Some(run) = scene.runs.iter().find(|run| run.claim.id == row.id) {
                let loan =
                    Loan { awaited: wait.id, slot_of: None, place_of: None, is_unrelated: false };
                has_started |= row.id != wait.id && !self.loans.contains_key(&run.claim);
                self.loans.extend(
                    (row.id != wait.id && !self.loans.contains_key(&run.claim))
                        .then_some((run.claim, loan)),
                );
                continue;
            }
            let Some(task) = self.task_to_claim(&row.name) else { continue };
            let is_prefetched = worker.claims.state().waits_for_slot(row.id);
            if !is_prefetched && (row.claim_token.is_some() || row.waits_for.is_some()) {
                continue;
            }
            let has_its_place = |&run: &usize| {
                let Run { claim, task: own, .. } = scene.runs[run];
                (own == task && keys.get(&claim.id) == Some(&row.limit_key)).then_some(claim)
            };
            let places = wait.ancestors.iter().filter_map(has_its_place).filter(|_| !is_prefetched);
            let place_of = { places }.find(|holder| !plan.lent_places.contains(holder));
            if (place_of.is_some() || !self.has_room(task))
                && let Some(loan) = plan.loan(wait, row.id, place_of)
            {
                match is_prefetched.then(|| worker.claims.take_waiting(row.id)).flatten() {
                    Some((claimed, origin)) => has_started |= self.start(claimed, origin, loan),
                    None => by_task
                        .entry(task)
                        .or_default()
                        .push((Wanted::of(row, place_of.is_some()), loan)),
                }
            }
        }
        if by_task.is_empty() && self.idle_since.is_some_and(|since| since.elapsed() >= LONG_WAIT) {
            self.plan_for_other_tiers(scene, &chained, &mut plan, &mut by_task);
        }
        for (task, wanted) in by_task {
            has_started |= self.claim(task, wanted).await?;
        }
        Ok(has_started)
    }

    /// By id, those of the waiting runs that have a place under a `cluster_limit`.
    async fn limit_keys(&self, scene: &Scene) -> Result<HashMap<i64, Option<String>>> {
        let has_place = |run: &&Run| self.worker.tasks[run.task].admission.cluster_limit.is_some();
        let ids = Vec::from_iter(scene.runs.iter().filter(has_place).map(|run| run.claim.id));
        if ids.is_empty() {
            return Ok(HashMap::new());
        }
        let rows = read_rows(&mut *self.worker.backend.tasks(Purpose::Read).await?, &ids).await?;
        Ok(rows.into_iter().map(|(id, row)| (id, row.limit_key)).collect())
    }

    fn task_to_claim(&self, name: &str) -> Option<usize> {
        let task = self.worker.tasks.iter().position(|task| task.name() == name);
        task.filter(|_| !self.last_poll.paused.iter().any(|paused| paused == name))
    }

    fn plan_for_other_tiers(
        &self,
        scene: &Scene,
        chained: &[(usize, TaskRow)],
        plan: &mut Plan,
        by_task: &mut BTreeMap<usize, Vec<(Wanted, Loan)>>,
    ) {
        let is_stuck_elsewhere = |row: &TaskRow| {
            row.claim_token.is_none()
                && row.waits_for.is_none()
                && self.worker.tasks.iter().all(|task| task.name() != row.name)
        };
        let mut stuck = chained
            .iter()
            .filter(|(_, row)| is_stuck_elsewhere(row))
            .map(|(at, _)| &scene.waits[*at]);
        for head in self.last_poll.heads.iter().filter(|head| head.due_at <= self.last_poll.now) {
            let task = self.task_to_claim(&head.name);
            let Some(task) = task.filter(|&task| scene.runs.iter().all(|run| run.task != task))
            else {
                continue;
            };
            let Some(loan) = stuck.find_map(|wait| plan.loan(wait, head.id, None)) else { return };
            let wanted =
                Wanted { id: head.id, limit_key: head.limit_key.clone(), has_place: false };
            by_task.entry(task).or_default().push((wanted, Loan { is_unrelated: true, ..loan }));
        }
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

    /// Returns whether it could: the dispatcher may have filled the free slot that it was to have.
    fn start(&mut self, claimed: Claimed, origin: Origin, loan: Loan) -> bool {
        let claims = &self.worker.claims;
        if claims.state().is_stopping || (loan.slot_of.is_none() && self.free_slots() == 0) {
            claims.hand_back(&origin, &[claimed]);
            return false;
        }
        self.loans.insert(Claim { id: claimed.id, token: origin.token }, loan);
        claims.note_held();
        start(self.worker, claimed, origin.in_line(self.worker.tuning.lease), true);
        true
    }
}

/// When the next pass is worth making.
enum Next {
    AtOnce,
    /// The store may change without a word.
    Soon,
    /// When a wait or a run begins or ends.
    OnChange,
    /// When a wait begins.
    Idle,
}

/// What is still to be had in one pass.
struct Plan {
    claims: Vec<Claim>,
    lent_slots: HashSet<Claim>,
    lent_places: HashSet<Claim>,
    borrowers: HashSet<i64>,
    free_slots: usize,
    /// How many more may be at work.
    room: usize,
}

impl Plan {
    fn new(lender: &Lender<'_>, scene: &Scene) -> Self {
        Self {
            claims: scene.runs.iter().map(|run| run.claim).collect(),
            lent_slots: lender.loans.values().filter_map(|loan| loan.slot_of).collect(),
            lent_places: lender.loans.values().filter_map(|loan| loan.place_of).collect(),
            borrowers: HashSet::new(),
            free_slots: lender.free_slots(),
            room: lender.worker.tuning.concurrency.saturating_sub(scene.at_work),
        }
    }

    fn loan(&mut self, wait: &Awaited, borrower: i64, place_of: Option<Claim>) -> Option<Loan> {
        let has_slot = |runs: &[usize]| {
            runs.iter().map(|&run| self.claims[run]).find(|run| !self.lent_slots.contains(run))
        };
        let ancestor = has_slot(&wait.ancestors).filter(|_| self.room > 0);
        // One that is only held up counts as at work, and so has a place of its own to give.
        let slot_of = ancestor.or_else(|| has_slot(&wait.held_up).filter(|_| self.free_slots == 0));
        let is_free = wait.ancestors.is_empty() && self.free_slots > 0;
        if !(slot_of.is_some() || is_free) || !self.borrowers.insert(borrower) {
            return None;
        }
        self.free_slots -= usize::from(is_free);
        self.room = self.room.saturating_sub(1);
        self.lent_slots.extend(slot_of);
        self.lent_places.extend(place_of);
        Some(Loan { awaited: wait.id, slot_of, place_of, is_unrelated: false })
    }
}

async fn read_rows(session: &mut dyn TaskSession, ids: &[i64]) -> Result<HashMap<i64, TaskRow>> {
    let mut rows = HashMap::new();
    for ids in ids.chunks(BATCH) {
        rows.extend(session.task_rows(ids, false).await?.into_iter().map(|row| (row.id, row)));
    }
    Ok(rows)
}
