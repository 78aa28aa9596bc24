//! Tasks that wait for the handles of durable tasks, as a handle and a worker see them.

use std::sync::Arc;
use std::task::{Context, Poll};

use super::{Host, Started};
use crate::executor::{Crossing, Crossings, Link, OutsideWait, Reach, Stage, Target};

/// The part of a durable task's handle that tells the instance who waits for it.
#[derive(Default)]
pub struct StoredWait(Option<OutsideWait>);

impl StoredWait {
    /// The handle calls this at each poll. It is ready once the caller may have the outcome. The
    /// error says why there will be none.
    pub fn poll(
        &mut self,
        id: i64,
        has_outcome: bool,
        cx: &Context<'_>,
    ) -> Poll<Result<(), &'static str>> {
        if !has_outcome || self.0.is_some() {
            OutsideWait::polled(&mut self.0, || Target::Stored(id), cx);
        }
        let polled = match &self.0 {
            Some(wait) => wait.poll_stage(has_outcome),
            None if has_outcome => Poll::Ready(Ok(())),
            None => Poll::Pending,
        };
        self.0.take_if(|_| polled.is_ready());
        polled
    }
}

/// One such wait.
pub struct Awaited {
    /// The durable task that is waited for.
    pub id: i64,
    /// The durable task's outcome is there, and the task that waits needs [`release`](Self::release).
    pub is_resolved: bool,
    /// The positions of the runs that wait for the durable task, themselves or through their descendants.
    pub ancestors: Vec<usize>,
    /// If there are no ancestors, these are the positions of the runs that the waiting task holds up.
    pub held_up: Vec<usize>,
    crossing: Arc<Crossing>,
}

impl Awaited {
    /// Says which runs here this wait leads to, each with whether the wait can end before that run does.
    pub fn leads_to<'a>(&self, runs: impl IntoIterator<Item = (&'a Started, bool)>) {
        let link = |(run, is_unrelated): (&Started, _)| Link { task: run.task(), is_unrelated };
        self.crossing.set_links(runs.into_iter().map(link).collect());
    }

    pub fn release(&self) {
        self.crossing.release();
    }

    /// Makes the handle resolve with this error.
    pub fn abandon(&self, why: &'static str) {
        self.crossing.abandon(why);
    }
}

/// A worker's view of the waits of its instance.
pub struct StoredWaits(pub(super) Host);

impl StoredWaits {
    pub fn may_have_any(&self) -> bool {
        Crossings::of(&self.0.env).has_any()
    }

    /// Returns the waits that are not over, and for each which of `runs` depend on it.
    pub fn all(&self, runs: &[&Started]) -> Vec<Awaited> {
        let chains = Crossings::of(&self.0.env).chains();
        let mut all = Vec::from_iter(chains.waits().map(|crossing| {
            let (id, stage) = (crossing.stored?, crossing.stage());
            let (is_resolved, crossing) = (stage == Stage::Resolved, Arc::clone(crossing));
            let (ancestors, held_up) = Default::default();
            let wait = Awaited { id, is_resolved, ancestors, held_up, crossing };
            (is_resolved || stage == Stage::Waiting).then_some(wait)
        }));
        for reach in [Reach::Descendants, Reach::Holders] {
            if all.iter().flatten().all(|wait| !wait.ancestors.is_empty()) {
                break;
            }
            for (position, run) in runs.iter().enumerate() {
                for at in chains.behind(run.task(), reach) {
                    match &mut all[at] {
                        Some(wait) if reach == Reach::Descendants => wait.ancestors.push(position),
                        Some(wait) if wait.ancestors.is_empty() => wait.held_up.push(position),
                        _ => {}
                    }
                }
            }
        }
        all.into_iter().flatten().collect()
    }

    /// While the gate is on, each wait that resolves needs [`Awaited::release`].
    pub fn set_gate(&self, is_on: bool) {
        Crossings::of(&self.0.env).set_gated(is_on);
    }

    pub async fn changed(&self) {
        Crossings::of(&self.0.env).stored_changed.notified().await;
    }
}

impl Drop for StoredWaits {
    fn drop(&mut self) {
        self.set_gate(false);
    }
}
