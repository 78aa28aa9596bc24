//! Blocking a thread on a call, so that the task on that thread counts as waiting for it.

use std::sync::Arc;

use super::chains::{Link, TaskRef};
use super::crossings::{Crossings, OutsideWait};
use super::entry::{LimitId, TaskId};
use super::parent::{Parent, with_own_frame};
use super::shared::Executor;
use super::waits::Call;

/// What a caller waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Until {
    Admission,
    End,
}

impl Until {
    pub(super) fn link(self, executor: &Arc<Executor>, id: TaskId) -> Link {
        let task = TaskRef { executor: Arc::clone(executor), id };
        Link { task, is_unrelated: self == Self::Admission }
    }
}

/// Runs `block`, which waits for the call `id`. The current task counts as waiting meanwhile.
pub(super) fn while_blocked_on<R>(
    executor: &Arc<Executor>,
    id: TaskId,
    limit: Option<LimitId>,
    until: Until,
    block: impl FnOnce() -> R,
) -> R {
    let Some(parent) = with_own_frame(executor, |frame| frame.id) else {
        let _waiting = OutsideWait::blocked_on(until.link(executor, id));
        return block();
    };
    let parent = Parent::blocks(executor, parent, &[Call { id, limit, is_unrelated: false }]);
    Crossings::note_wait(&executor.env);
    let output = block();
    parent.resume(executor, &[id]);
    output
}
