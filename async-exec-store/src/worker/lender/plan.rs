//! Which loans to make in one pass.

use std::collections::{BTreeMap, HashMap, HashSet};

use async_exec_runtime::spi::Awaited;

use super::chains::Reached;
use super::scene::{Scene, SceneRun};
use crate::model::{Claim, Poll, TaskRow, WaitsFor};
use crate::worker::Worker;
use crate::worker::limited::Wanted;

/// Why a run is here beyond `concurrency`, or needs a slot of its executor.
#[derive(Clone, Copy)]
pub(super) struct Loan {
    /// The id that the handle at the start of its chain waits for.
    pub(super) awaited: i64,
    pub(super) slot_of: Option<Claim>,
    /// This claim has lent the run a place under `cluster_limit`.
    pub(super) place_of: Option<Claim>,
    /// That handle can resolve before the run ends.
    pub(super) is_unrelated: bool,
}

pub(super) struct Plan<'a> {
    worker: &'a Worker,
    scene: &'a Scene,
    poll: &'a Poll,
    lent_slots: HashSet<Claim>,
    lent_places: HashSet<Claim>,
    borrowers: HashSet<i64>,
    free_slots: usize,
    /// This many more runs may be at work.
    room: usize,
    /// These loans need a claim, and are grouped by task.
    pub(super) to_claim: BTreeMap<usize, Vec<(Wanted, Loan)>>,
    /// These loans go to prefetched tasks, each with its id.
    pub(super) prefetched: Vec<(i64, Loan)>,
}

pub(super) fn free_slots(worker: &Worker) -> usize {
    worker.tuning.concurrency.saturating_sub(worker.claims.state().running.len())
}

/// Returns whether the dispatcher could start a run of this task.
pub(super) fn has_room(worker: &Worker, task: usize) -> bool {
    let load = worker.tasks[task].route.load();
    load.active + load.queued < load.slots && free_slots(worker) > 0
}

impl<'a> Plan<'a> {
    pub(super) fn new(
        worker: &'a Worker,
        scene: &'a Scene,
        poll: &'a Poll,
        loans: &HashMap<Claim, Loan>,
    ) -> Self {
        Self {
            worker,
            scene,
            poll,
            lent_slots: loans.values().filter_map(|loan| loan.slot_of).collect(),
            lent_places: loans.values().filter_map(|loan| loan.place_of).collect(),
            borrowers: HashSet::new(),
            free_slots: free_slots(worker),
            room: worker.tuning.concurrency.saturating_sub(scene.at_work),
            to_claim: BTreeMap::new(),
            prefetched: Vec::new(),
        }
    }

    /// Lends to this task, if it is due and lacks room. `holders` are the runs here that have a place
    /// under a `cluster_limit`, by id.
    pub(super) fn consider(&mut self, reached: &Reached, holders: &HashMap<i64, TaskRow>) {
        let (wait, row) = (&self.scene.waits[reached.wait], &reached.row);
        let Some(task) = self.task_to_claim(&row.name) else { return };
        let is_prefetched = self.worker.claims.state().waits_for_slot(row.id);
        if !is_prefetched && !row.is_queued() {
            return;
        }
        let can_lend_place = |run: &&SceneRun| {
            let has_its_key = |own: &TaskRow| own.limit_key == row.limit_key;
            run.task == task
                && holders.get(&run.claim.id).is_some_and(has_its_key)
                && !self.lent_places.contains(&run.claim)
        };
        let place_of = self.scene.ancestors(wait).find(can_lend_place).filter(|_| !is_prefetched);
        let place_of = place_of.map(|run| run.claim);
        // An unrelated task has a wait of its own to get a slot from.
        if place_of.is_none() && (reached.is_unrelated || has_room(self.worker, task)) {
            return;
        }
        let Some(loan) = self.loan(wait, row.id, place_of) else { return };
        let loan = Loan { is_unrelated: reached.is_unrelated, ..loan };
        if is_prefetched {
            self.prefetched.push((row.id, loan));
        } else {
            let wanted = Wanted::of(row, place_of.is_some());
            self.to_claim.entry(task).or_default().push((wanted, loan));
        }
    }

    /// Lends the slots of runs that wait for what this replica cannot hasten, each to the first task of
    /// a name that has no waiting run here.
    pub(super) fn consider_others(&mut self, reached: &[Reached]) {
        let is_out_of_reach = |row: &TaskRow| {
            row.waits_for == Some(WaitsFor::Time)
                || (row.is_queued() && self.task_to_claim(&row.name).is_none())
        };
        let stuck = reached.iter().filter(|reached| is_out_of_reach(&reached.row));
        let mut stuck = Vec::from_iter(stuck.map(|reached| reached.wait)).into_iter();
        let (scene, poll) = (self.scene, self.poll);
        for head in poll.heads.iter().filter(|head| head.due_at <= poll.now) {
            let waits_here = |&task: &usize| {
                scene.runs.iter().any(|run| run.task == task && !run.awaits.is_empty())
            };
            let Some(task) = self.task_to_claim(&head.name).filter(|task| !waits_here(task)) else {
                continue;
            };
            let loan = stuck.find_map(|wait| self.loan(&scene.waits[wait], head.id, None));
            let Some(loan) = loan else { return };
            let wanted =
                Wanted { id: head.id, limit_key: head.limit_key.clone(), has_place: false };
            let loan = Loan { is_unrelated: true, ..loan };
            self.to_claim.entry(task).or_default().push((wanted, loan));
        }
    }

    fn task_to_claim(&self, name: &str) -> Option<usize> {
        let task = self.worker.tasks.iter().position(|task| task.name() == name);
        task.filter(|_| !self.poll.paused.iter().any(|paused| paused == name))
    }

    fn loan(&mut self, wait: &Awaited, borrower: i64, place_of: Option<Claim>) -> Option<Loan> {
        let has_slot = |runs: &[usize]| {
            runs.iter()
                .map(|&run| self.scene.runs[run].claim)
                .find(|run| !self.lent_slots.contains(run))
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
