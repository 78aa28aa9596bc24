//! The one way in which a body runs, whether it is a task's, a job's or a durable task's.
//!
//! From the outside in:
//!
//! 1. The [envelope](allocate) is what an executor polls. It carries the caller's context, settles
//!    the outcome against a cancellation, and reports a failure that nobody reads.
//! 2. A [`Execution`] makes the attempts, each with its timeout and its stop flag, inside the run's span.
//!    A task without a timeout or retries needs none of that, and is a [`single_attempt`].
//! 3. The body itself, which is not polled while its permit or slot is lent out.

mod attempts;
mod body;
mod current;
mod deadline;
mod envelope;
mod outcome;
pub(crate) mod state;
mod stored;

pub(crate) use self::attempts::{Attempts, Execution};
pub use self::body::{Blocking, Body};
pub(crate) use self::body::{Finished, single_attempt};
pub(crate) use self::current::{Attempt, inherited_context};
pub use self::current::{CurrentTask, current_task, should_stop, snooze, stop_requested};
pub(crate) use self::deadline::{Overrun, OverrunListener};
pub(crate) use self::envelope::{Surroundings, allocate, allocate_detached};
pub(crate) use self::outcome::{Describe, Outcome};
pub(crate) use self::stored::StoredTask;
pub use self::stored::{EarlyEnd, StoredRun};
