use super::units::Micros;

/// A change that an application or an operator makes to stored tasks.
#[derive(Clone, Copy)]
pub(crate) enum Edit<'a> {
    /// A waiting task ends. A running one is marked, and ends when its worker or a rescue sees that.
    Cancel(i64),
    CancelByKey {
        name: &'a str,
        key: &'a str,
    },
    /// A waiting task.
    Reschedule(i64, Micros),
    /// Unless it is running.
    Delete(i64),
    DeleteDead(&'a [i64]),
    /// Changes none of them, and fails with `KeyTaken`, if one cannot have its key again.
    RetryDead(&'a [i64]),
}
