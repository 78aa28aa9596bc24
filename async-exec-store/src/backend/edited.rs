//! What an edit has done to its task.

use crate::model::Locked;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Edited {
    Changed,
    /// There is no task to which the edit applies.
    NotFound,
    Running,
    /// The task has been cancelled, and has yet to stop.
    Stopping,
    /// The task has been cancelled, and has yet to be unwound.
    Unwinding,
    /// The task has children at work, or steps to undo.
    NeedsUnwinding,
    KeyTakenBy(i64),
    /// The task starts when the task that has its key has ended.
    Follows,
    /// Only a retry of this parent runs the task again.
    ChildOf(i64),
    /// Another transaction has a row locked that the edit needs.
    Locked,
}

impl From<Result<bool, Locked>> for Edited {
    fn from(changed: Result<bool, Locked>) -> Self {
        match changed {
            Ok(true) => Self::Changed,
            Ok(false) => Self::NotFound,
            Err(Locked) => Self::Locked,
        }
    }
}
