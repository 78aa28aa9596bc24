//! Following chains of waits from executor to executor.
//!
//! It takes one lock at a time, so what it sees may be out of date. That is safe, since a loan is made
//! only to a parent that still waits, and the next search corrects the rest.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::entry::{LimitId, TaskId};
use super::shared::Executor;
use super::state::State;
use super::waits::Call;

/// A task of any executor.
#[derive(Clone)]
pub(crate) struct TaskRef {
    pub(crate) executor: Arc<Executor>,
    pub(crate) id: TaskId,
}

type Key = (usize, TaskId);

fn address(executor: &Arc<Executor>) -> usize {
    Arc::as_ptr(executor).addr()
}

impl TaskRef {
    fn key(&self) -> Key {
        (address(&self.executor), self.id)
    }
}

impl PartialEq for TaskRef {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

/// A task that a wait leads to.
#[derive(Clone, PartialEq)]
pub(crate) struct Link {
    pub(crate) task: TaskRef,
    /// The wait can end before the linked task does.
    pub(crate) is_unrelated: bool,
}

/// How far a search goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    Descendants,
    /// The search also goes to tasks that hold a permit that a task lacks, or that hold all the slots while they wait.
    Holders,
}

/// What a search for loans wants to bring together.
#[derive(Clone, Copy)]
enum Need {
    /// A call needs the turn in a slot that this lender has taken back.
    Turn(TaskId),
    Permit(LimitId),
    Slot,
    /// A call needs whatever its ancestors on that executor have to lend.
    Any,
}

/// The waits that leave their executors, each with a `W` of the caller's.
pub(crate) struct Chains<W> {
    waits: Vec<(TaskRef, Vec<Link>, W)>,
    by_parent: FxHashMap<Key, Vec<usize>>,
}

/// One search, which comes to no task twice.
struct Search<'a, W> {
    chains: &'a Chains<W>,
    reach: Reach,
    seen: FxHashSet<Key>,
    /// The search has already checked the slots of these executors.
    seen_slots: FxHashSet<usize>,
}

impl<W> Chains<W> {
    pub(super) fn new(waits: impl Iterator<Item = (TaskRef, Vec<Link>, W)>) -> Self {
        let (waits, mut by_parent) = (Vec::from_iter(waits), FxHashMap::<_, Vec<_>>::default());
        for (index, (parent, ..)) in waits.iter().enumerate() {
            by_parent.entry(parent.key()).or_default().push(index);
        }
        Self { waits, by_parent }
    }

    pub(crate) fn waits(&self) -> impl Iterator<Item = &W> {
        self.waits.iter().map(|(.., wait)| wait)
    }

    fn search(&self, reach: Reach) -> Search<'_, W> {
        Search { chains: self, reach, seen: FxHashSet::default(), seen_slots: FxHashSet::default() }
    }

    /// Returns the positions of the waits that this task depends on.
    pub(crate) fn behind(&self, task: TaskRef, reach: Reach) -> Vec<usize> {
        let mut found = Vec::new();
        self.search(reach).visit(vec![task], |task| {
            found.extend(self.by_parent.get(&task.key()).into_iter().flatten());
            true
        });
        found
    }

    /// Returns the calls to which each wait leads on its own executor, if a task is held up there.
    /// A call goes to one wait only. The result is `None` if no task is held up.
    pub(super) fn back_to_their_executors(&self) -> Option<Vec<(&W, Vec<Call>)>> {
        let mut by_executor = FxHashMap::<_, Vec<_>>::default();
        for (index, (parent, ..)) in self.waits.iter().enumerate() {
            by_executor.entry(address(&parent.executor)).or_default().push(index);
        }
        let links = self.waits.iter().flat_map(|(_, links, _)| links);
        let entered = FxHashSet::from_iter(links.map(|link| address(&link.task.executor)));
        let mut found = None::<Vec<_>>;
        for (executor, own) in by_executor {
            if self.waits[own[0]].0.executor.update(|state| holds_any_up(state)) {
                let found = found.get_or_insert_default();
                if entered.contains(&executor) {
                    found.extend(own.iter().map(|&at| &self.waits[at].2).zip(self.assign(&own)));
                }
            }
        }
        found
    }

    /// `own` are the waits of one executor's tasks. A call goes first to one that has what it needs.
    fn assign(&self, own: &[usize]) -> Vec<Vec<Call>> {
        let executor = &self.waits[own[0]].0.executor;
        let (lenders, limits) = executor
            .update(|state| (state.lending.slots().working_lenders(), state.places.limits.ids()));
        let turns = lenders.into_iter().map(Need::Turn);
        let (mut calls, mut assigned) = (vec![Vec::new(); own.len()], FxHashSet::default());
        for need in turns.chain(limits.map(Need::Permit)).chain([Need::Slot, Need::Any]) {
            let can_lend = executor.update(|state| {
                Vec::from_iter(own.iter().map(|&at| has(state, need, self.waits[at].0.id)))
            });
            for reach in [Reach::Descendants, Reach::Holders] {
                let (mut search, mut found) = (self.search(reach), Vec::new());
                for (place, &at) in own.iter().enumerate().filter(|(place, _)| can_lend[*place]) {
                    let (parent, ..) = &self.waits[at];
                    search.visit(search.linked(at).collect(), |task| {
                        let is_back = Arc::ptr_eq(&task.executor, executor);
                        found.extend((is_back && task != parent).then_some((place, task.id)));
                        !is_back
                    });
                }
                executor.update(|state| {
                    for (place, id) in found {
                        let call = call(state, need, id, reach).filter(|_| assigned.insert(id));
                        calls[place].extend(call);
                    }
                });
            }
        }
        calls
    }
}

impl<'a, W> Search<'a, W> {
    fn linked(&self, wait: usize) -> impl Iterator<Item = TaskRef> + use<'a, W> {
        let (links, reach) = (self.chains.waits[wait].1.iter(), self.reach);
        let followed = links.filter(move |link| reach == Reach::Holders || !link.is_unrelated);
        followed.map(|link| link.task.clone())
    }

    /// `goes_past` sees each task, and says whether to follow its waits.
    fn visit(&mut self, mut tasks: Vec<TaskRef>, mut goes_past: impl FnMut(&TaskRef) -> bool) {
        while let Some(task) = tasks.pop() {
            if !self.seen.insert(task.key()) || !goes_past(&task) {
                continue;
            }
            let (by_parent, (own, id)) = (&self.chains.by_parent, task.key());
            let awaited = task.executor.update(|state| {
                let mut awaited = Vec::from_iter(state.lending.waits().descendants(id));
                if self.reach == Reach::Holders {
                    let lacking = state.places.lacking(id);
                    awaited.extend(lacking.flat_map(|limit| &state.places.limits[limit].holders));
                    if lacks_slot(state, id) && self.seen_slots.insert(own) {
                        awaited
                            .extend(idle_holders(state, |id| by_parent.contains_key(&(own, id))));
                    }
                }
                awaited
            });
            let executor = || Arc::clone(&task.executor);
            tasks.extend(awaited.into_iter().map(|id| TaskRef { executor: executor(), id }));
            let outside = by_parent.get(&(own, id)).into_iter().flatten();
            tasks.extend(outside.flat_map(|&wait| self.linked(wait)));
        }
    }
}

fn holds_any_up(state: &State) -> bool {
    !state.lending.waits().is_empty()
        || state.places.entries().any(|entry| !state.places.delayed.contains_key(&entry.id))
}

fn lacks_slot(state: &State, id: TaskId) -> bool {
    state.places.queue.get(id).is_some()
        || state.places.waiters.get(id).is_some()
        || state.places.workers.all_ready().any(|ready| ready.get(id).is_some())
        || state.lending.slots().shared_by(id).is_some_and(|slot| slot.resuming.contains_key(&id))
}

/// Returns the running tasks, if none of them is at work.
fn idle_holders(state: &State, waits_outside: impl Fn(TaskId) -> bool) -> Vec<TaskId> {
    let running = Vec::from_iter(state.places.running.values().map(|task| task.id));
    let is_jammed =
        running.iter().all(|&id| state.lending.waits().is_waiting(id) || waits_outside(id));
    if is_jammed { running } else { Vec::new() }
}

fn has(state: &State, need: Need, id: TaskId) -> bool {
    let is_running = state.places.running.get(&id).is_some_and(|task| !task.has_ended);
    is_running
        && match need {
            Need::Turn(lender) => lender == id,
            Need::Permit(limit) => state.places.limits[limit].holders.contains(&id),
            Need::Slot => state.lending.can_lend_slot(&state.places, id) && !lacks_slot(state, id),
            Need::Any => true,
        }
}

/// Returns `None` unless the call is unfinished and has this need.
fn call(state: &State, need: Need, id: TaskId, reach: Reach) -> Option<Call> {
    let limit = state.places.lacking(id).next();
    let is_wanted = match need {
        Need::Turn(lender) => state.lending.slots().working_lender_beside(id) == Some(lender),
        Need::Permit(wanted) => limit == Some(wanted),
        Need::Slot | Need::Any => true,
    };
    let call = Call { id, limit, is_unrelated: reach == Reach::Holders };
    (is_wanted && state.places.is_unfinished(id)).then_some(call)
}
