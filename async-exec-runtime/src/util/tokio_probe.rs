//! All the code that relies on what Tokio does not promise: how its budget works, and how a `LocalSet` shows.
//!
//! This file imports nothing of ours, so that `.ci/tokio-versions` can run its tests by themselves, on the
//! oldest and the newest Tokio that we allow.

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::task::coop::{self, RestoreOnPending};

thread_local! {
    static LOCAL_SET_SEEN: Cell<Option<(Option<tokio::task::Id>, Instant)>> = const { Cell::new(None) };
    /// Dropping the value gives this thread a whole Tokio budget. The inner `None` says that none is to be had.
    static BUDGET: Cell<Option<Option<RestoreOnPending>>> = const { Cell::new(None) };
}

/// Prepares a thread of our own for [`with_budget`]. Tokio hands out budgets only inside its own context, in
/// which a body could not block, so this takes one from there and keeps it.
pub(crate) fn obtain_budget(tokio: &Handle) {
    let obtain =
        || catch_unwind(AssertUnwindSafe(|| tokio.block_on(poll_fn(coop::poll_proceed)))).ok();
    let _ = BUDGET.try_with(|budget| budget.set(Some(budget.take().unwrap_or_else(obtain))));
}

/// Runs one poll on a thread of our own with the budget of a Tokio task, so that a loop
/// over channels or sockets that are always ready returns now and then, and can be stopped.
pub(crate) fn with_budget<T>(
    cx: &mut Context<'_>,
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
) -> Poll<T> {
    let budgeted = poll_fn(|cx| {
        let _ = BUDGET.try_with(|budget| {
            let renewed = budget.take().flatten().map(drop).map(|()| coop::poll_proceed(cx));
            budget.set(Some(if let Some(Poll::Ready(next)) = renewed { Some(next) } else { None }));
        });
        poll(cx)
    });
    // This takes the budget away again afterwards.
    pin!(coop::unconstrained(budgeted)).poll(cx)
}

/// Tells a runtime's own thread from its `spawn_blocking` threads without a panic: only the first
/// limits how much a task may do in one poll. That budget is a byte, and is given back here.
pub(crate) fn has_a_budget() -> bool {
    let spend = |_| match coop::poll_proceed(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(refund) => Some(refund),
        Poll::Pending => None,
    };
    let refunds: Vec<_> = (0..=u8::MAX).map_while(spend).collect();
    refunds.into_iter().rev().map(drop).count() <= usize::from(u8::MAX)
}

/// Tokio's only sign of a `LocalSet` is the panic of `block_in_place`, so that is caught. The
/// answer is remembered briefly, since the panic hook prints each one.
pub(crate) fn try_block_in_place<R, F: FnOnce() -> R>(f: F) -> Result<R, F> {
    let task = tokio::task::try_id();
    let seen = LOCAL_SET_SEEN.with(Cell::get);
    if cfg!(panic = "abort")
        || seen.is_some_and(|(id, at)| id == task && at.elapsed() < Duration::from_secs(1))
    {
        return Err(f);
    }
    let mut unstarted = Some(f);
    let result = catch_unwind(AssertUnwindSafe(|| {
        tokio::task::block_in_place(|| unstarted.take().map(|f| f()))
    }));
    match (result, unstarted) {
        (Ok(Some(output)), _) => Ok(output),
        (_, Some(f)) => {
            LOCAL_SET_SEEN.with(|seen| seen.set(Some((task, Instant::now()))));
            Err(f)
        }
        (Err(panic), None) => resume_unwind(panic),
        (Ok(None), None) => unreachable!("`f` was there to be taken"),
    }
}

#[cfg(test)]
mod tests {
    use tokio::runtime::Builder;
    use tokio::task::LocalSet;

    use super::*;

    /// Counts the units of budget that one poll gets, up to 1,000.
    fn spend(cx: &mut Context<'_>) -> Poll<usize> {
        let mut unit = || coop::poll_proceed(cx).map(|unit| unit.made_progress()).is_ready();
        Poll::Ready((0..1000).take_while(|_| unit()).count())
    }

    #[test]
    fn a_thread_of_our_own_gets_a_whole_budget_for_each_poll_and_none_between() {
        let tokio = Builder::new_multi_thread().worker_threads(1).build().unwrap();
        let _entered = tokio.enter();
        let cx = &mut Context::from_waker(Waker::noop());
        obtain_budget(tokio.handle());
        for _ in 0..3 {
            assert!(matches!(with_budget(cx, spend), Poll::Ready(100..=255)));
            assert_eq!(spend(cx), Poll::Ready(1000));
        }
    }

    #[test]
    fn only_a_runtimes_own_thread_has_a_budget_and_asking_spends_none() {
        Builder::new_current_thread().build().unwrap().block_on(async {
            assert!(has_a_budget());
            assert!(matches!(poll_fn(spend).await, 100..=255));
            assert!(!tokio::task::spawn_blocking(has_a_budget).await.unwrap());
        });
    }

    #[test]
    fn a_worker_can_block_in_place_and_a_local_set_hands_the_closure_back_unrun() {
        let tokio = Builder::new_multi_thread().worker_threads(1).build().unwrap();
        let on_worker = tokio.spawn(async { try_block_in_place(|| 7).ok() });
        assert_eq!(tokio.block_on(on_worker).unwrap(), Some(7));
        let in_local_set = async {
            tokio::task::spawn_local(async { try_block_in_place(|| 7).map_err(|f| f()) }).await
        };
        assert_eq!(LocalSet::new().block_on(&tokio, in_local_set).unwrap(), Err(7));
    }
}
