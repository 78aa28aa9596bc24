//! The waits that leave an executor: for a call on another, or for a durable task. The README has the protocol.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use slab::Slab;
use tokio::sync::Notify;

use super::chains::{Chains, Link, TaskRef};
use super::entry::TaskId;
use super::env::Env;
use super::frame;
use super::parent::Parent;
use super::waits::Call;
use crate::time::Alarm;
use crate::util::sync::{Mutex, MutexGuard};

/// The pause between two searches doubles while they find nothing. A new wait cuts it to the second of these.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(1), Duration::from_millis(32), Duration::from_secs(1)];

/// All the waits that leave the executors of one instance.
#[derive(Default)]
pub(crate) struct Crossings {
    list: Mutex<List>,
    has_any: AtomicBool,
    /// While this is set, a task goes on from a durable task's handle only when its worker says so.
    is_gated: AtomicBool,
    /// Tells the worker that the waits for durable tasks may have changed.
    pub(crate) stored_changed: Notify,
}

#[derive(Default)]
struct List {
    crossings: Slab<Arc<Crossing>>,
    next_search: Option<Alarm>,
    pause: Duration,
}

/// One task's wait for one handle.
pub(crate) struct Crossing {
    parent: TaskRef,
    /// The parent waits for the durable task with this id, if there is one.
    pub(crate) stored: Option<i64>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The parent waits for these tasks of this instance.
    links: Vec<Link>,
    /// The links lead to these calls on the parent's own executor.
    reached: Vec<Call>,
    /// There is no waker while the parent's thread is blocked, or once the wait is over.
    waker: Option<Waker>,
    is_blocked: bool,
    /// Once the parent's executor has been told of any calls, this holds all of them.
    listed: Option<(Parent, BTreeSet<TaskId>)>,
    stage: Stage,
}

/// How a wait for a durable task stands.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    #[default]
    Waiting,
    /// The outcome is there, and the parent needs its place back.
    Resolved,
    Released,
    Abandoned(&'static str),
}

impl Crossings {
    #[inline]
    pub(crate) fn of(env: &Env) -> &Self {
        let crossings = env.crossings.get_or_init(|| Box::new(Self::default()));
        crossings.downcast_ref().expect("nothing else is kept there")
    }

    /// Some task has begun to wait, which may have closed a chain.
    #[inline]
    pub(super) fn note_wait(env: &Arc<Env>) {
        if Crossings::of(env).has_any.load(SeqCst) {
            Crossings::of(env).list.lock().search_within(PAUSES[1], env);
        }
    }

    pub(crate) fn chains(&self) -> Chains<Arc<Crossing>> {
        let all = Vec::from_iter(self.list.lock().crossings.iter().map(|(_, one)| Arc::clone(one)));
        Chains::new(all.into_iter().map(|crossing| {
            let links = crossing.state.lock().links.clone();
            (crossing.parent.clone(), links, crossing)
        }))
    }

    pub(crate) fn has_any(&self) -> bool {
        self.has_any.load(SeqCst)
    }

    pub(crate) fn set_gated(&self, is_gated: bool) {
        if self.is_gated.swap(is_gated, SeqCst) && !is_gated {
            let chains = self.chains();
            chains.waits().for_each(|crossing| crossing.release());
        }
    }
}

impl List {
    fn search_within(&mut self, longest: Duration, env: &Arc<Env>) {
        let pause = self.pause.clamp(PAUSES[0], longest);
        let at = env.timer.deadline(pause);
        if self.next_search.is_none_or(|alarm| alarm.at > at) {
            let search = Arc::new(Search(Arc::clone(env)));
            let alarm = env.timer.arm_after(pause, search.into());
            if let Some(earlier) = self.next_search.replace(alarm) {
                env.timer.disarm(earlier);
            }
        }
    }
}

struct Search(Arc<Env>);

impl Wake for Search {
    fn wake(self: Arc<Self>) {
        let (env, crossings) = (&self.0, Crossings::of(&self.0));
        crossings.list.lock().next_search = None;
        let chains = crossings.chains();
        let found = chains.back_to_their_executors();
        let mut has_news = false;
        for (crossing, reached) in found.iter().flatten() {
            has_news |= crossing.leads_to(reached);
        }
        if chains.waits().any(|crossing| crossing.stored.is_some()) {
            crossings.stored_changed.notify_one();
        }
        let mut list = crossings.list.lock();
        list.pause = if has_news || found.is_none() { PAUSES[0] } else { list.pause * 2 };
        list.pause = list.pause.clamp(PAUSES[0], PAUSES[2]);
        if found.is_some() {
            list.search_within(PAUSES[2], env);
        }
    }
}

impl Crossing {
    /// Returns whether any of the calls is new.
    fn leads_to(&self, calls: &[Call]) -> bool {
        let mut state = self.state.lock();
        let known = BTreeSet::from_iter(state.reached.iter().map(|call| call.id));
        let has_news = calls.iter().any(|call| !known.contains(&call.id));
        state.reached = calls.to_vec();
        if has_news && state.is_blocked {
            let parent = Parent::blocks(&self.parent.executor, self.parent.id, calls);
            state.note_listed(parent, calls);
        }
        if has_news {
            unlock_and_wake(state);
        }
        has_news
    }

    pub(crate) fn set_links(&self, links: Vec<Link>) {
        let known = std::mem::replace(&mut self.state.lock().links, links.clone());
        if links.iter().any(|link| !known.contains(link)) {
            let env = &self.parent.executor.env;
            Crossings::of(env).list.lock().search_within(PAUSES[0], env);
        }
    }

    pub(crate) fn stage(&self) -> Stage {
        self.state.lock().stage
    }

    pub(crate) fn release(&self) {
        self.advance(Stage::Resolved, Stage::Released);
    }

    pub(crate) fn abandon(&self, why: &'static str) {
        self.advance(Stage::Waiting, Stage::Abandoned(why));
    }

    fn advance(&self, from: Stage, to: Stage) {
        let mut state = self.state.lock();
        if state.stage == from {
            state.stage = to;
            unlock_and_wake(state);
        }
    }
}

fn unlock_and_wake(state: MutexGuard<'_, State>) {
    if let Some(waker) = state.waker.clone() {
        drop(state);
        waker.wake();
    }
}

impl State {
    fn note_listed(&mut self, parent: Parent, calls: &[Call]) {
        let mut children = self.listed.take().map(|(_, children)| children).unwrap_or_default();
        children.extend(calls.iter().map(|call| call.id));
        self.listed = Some((parent, children));
    }
}

/// What a handle waits for.
pub(crate) enum Target {
    Call(Link),
    Stored(i64),
}

/// A handle's entry among the crossings. Dropping it ends the wait.
pub(crate) struct OutsideWait {
    crossing: Arc<Crossing>,
    key: usize,
}

impl OutsideWait {
    /// Returns `None` outside of a task.
    fn new(target: Target, is_blocked: bool) -> Option<Self> {
        let parent = current()?;
        let (stored, links) = match target {
            Target::Call(link) => (None, vec![link]),
            Target::Stored(id) => (Some(id), Vec::new()),
        };
        let state = Mutex::new(State { links, is_blocked, ..State::default() });
        let crossing = Arc::new(Crossing { parent, stored, state });
        let env = &crossing.parent.executor.env;
        let mut list = Crossings::of(env).list.lock();
        let key = list.crossings.insert(Arc::clone(&crossing));
        Crossings::of(env).has_any.store(true, SeqCst);
        list.search_within(PAUSES[1], env);
        drop(list);
        Some(Self { crossing, key })
    }

    /// Records a wait for as long as the current task's thread is blocked on this call.
    pub(super) fn blocked_on(call: Link) -> Option<Self> {
        Self::new(Target::Call(call), true)
    }

    /// A handle calls this at each poll that leaves it pending. `wait` is where that handle keeps its entry.
    pub(crate) fn polled(
        wait: &mut Option<Self>,
        target: impl FnOnce() -> Target,
        cx: &Context<'_>,
    ) {
        if wait.as_ref().is_none_or(|wait| !wait.is_of_current_task()) {
            *wait = None;
            *wait = frame::try_with(|_| ()).and_then(|()| Self::new(target(), false));
        }
        let Some(Self { crossing, .. }) = wait else { return };
        let reached = {
            let mut state = crossing.state.lock();
            state.waker = Some(cx.waker().clone());
            state.reached.clone()
        };
        if !reached.is_empty()
            && let Some(parent) = Parent::polls(&crossing.parent.executor, &reached, cx)
        {
            crossing.state.lock().note_listed(parent, &reached);
        }
    }

    fn is_of_current_task(&self) -> bool {
        let TaskRef { executor, id } = &self.crossing.parent;
        frame::try_with(|frame| frame.runs_on(executor) && frame.id == *id) == Some(true)
    }

    /// Returns whether a task may go on from the handle of a durable task. The error says why it waits in vain.
    pub(crate) fn poll_stage(&self, has_outcome: bool) -> Poll<Result<(), &'static str>> {
        let crossings = Crossings::of(&self.crossing.parent.executor.env);
        let mut state = self.crossing.state.lock();
        if has_outcome && state.stage == Stage::Waiting {
            let is_gated = crossings.is_gated.load(SeqCst);
            state.stage = if is_gated { Stage::Resolved } else { Stage::Released };
            crossings.stored_changed.notify_one();
        }
        match state.stage {
            Stage::Waiting | Stage::Resolved => Poll::Pending,
            Stage::Released => Poll::Ready(Ok(())),
            Stage::Abandoned(why) => Poll::Ready(Err(why)),
        }
    }
}

fn current() -> Option<TaskRef> {
    frame::try_with(|frame| {
        let task = TaskRef { executor: Arc::clone(&frame.executor), id: frame.id };
        frame.status.is_some().then_some(task)
    })?
}

impl Drop for OutsideWait {
    fn drop(&mut self) {
        let executor = &self.crossing.parent.executor;
        {
            let mut list = Crossings::of(&executor.env).list.lock();
            list.crossings.remove(self.key);
            Crossings::of(&executor.env).has_any.store(!list.crossings.is_empty(), SeqCst);
        }
        if self.crossing.stored.is_some() {
            Crossings::of(&executor.env).stored_changed.notify_one();
        }
        let (was_blocked, listed) = {
            let mut state = self.crossing.state.lock();
            state.waker = None;
            (std::mem::take(&mut state.is_blocked), state.listed.take())
        };
        match listed.map(|(parent, children)| (parent, Vec::from_iter(children))) {
            Some((parent, children)) if was_blocked => parent.resume(executor, &children),
            Some((parent, children)) => parent.lets_go(executor, &children),
            None => {}
        }
    }
}
