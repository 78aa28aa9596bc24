//! What the macros' expansions and our other crates call. This is not a stable API.

mod constant;
mod probe;
mod shape;

use std::borrow::Borrow;

pub use inventory;

pub use self::constant::constant;
pub use self::probe::{probe, retry_after, to_result};
pub use self::shape::{NotAFuture, Returns, is_done, is_passed, shape};
pub use crate::instance::ExecutorDef;
pub use crate::report::{ErrorValue, NextTry, sorted, with_causes};
use crate::run::state::Inject;
pub use crate::run::state::{Need, StateMap, need};
pub use crate::run::{Blocking, Body};
use crate::scheduler::JobContext;
pub use crate::scheduler::from_settings::{JobDef, JobEntry};
pub use crate::scheduler::stored::{Step, StoredSchedule};
pub use crate::settings::Written;
pub use crate::task::{TaskDef, TaskEntry};

/// A borrowed argument, copied for the task.
pub struct Owned<T: ToOwned + ?Sized>(T::Owned);

impl<T: ToOwned + ?Sized> Owned<T> {
    #[inline]
    pub fn new(borrowed: &T) -> Self {
        Self(borrowed.to_owned())
    }

    #[inline]
    pub fn get(&self) -> &T {
        self.0.borrow()
    }
}

impl<T: ToOwned + ?Sized> Clone for Owned<T> {
    fn clone(&self) -> Self {
        Self::new(self.get())
    }
}

/// Tells the compiler an async block's type before it meets the user's first `?`.
#[inline]
pub fn never<T>() -> Option<T> {
    None
}

#[diagnostic::on_unimplemented(
    message = "a job cannot take an argument of type `{Self}`",
    label = "nothing would supply this",
    note = "take `Inject<{Self}>` and pass the value to `builder().state(…)`, or take `JobContext`"
)]
pub trait JobArgument {
    const NEED: Need;
    fn supply(state: &StateMap, context: &JobContext) -> Self;
}

#[diagnostic::do_not_recommend]
impl JobArgument for JobContext {
    const NEED: Need = |_| Ok(());

    fn supply(_: &StateMap, context: &JobContext) -> Self {
        context.clone()
    }
}

#[diagnostic::do_not_recommend]
impl<T: Clone + Send + Sync + 'static> JobArgument for Inject<T> {
    const NEED: Need = need::<T>;

    fn supply(state: &StateMap, _: &JobContext) -> Self {
        state.inject()
    }
}

pub fn body(future: impl Future<Output = Result<(), ErrorValue>> + Send + 'static) -> Body {
    Box::pin(future)
}

/// Makes a closure or async block take all of `self`, not only the fields that it uses.
#[inline]
pub fn capture<T>(_: &T) {}
