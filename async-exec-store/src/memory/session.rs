//! One hold of the store's lock, and all that is under it.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use tokio::sync::OwnedMutexGuard;

use super::limit_rows::LimitRows;
use super::lock_rows::LockRows;
use super::schedule_rows::ScheduleRows;
use super::table::Table;
use crate::backend::Watches;
use crate::model::ActivityRow;
use crate::model::units::Micros;

#[derive(Default)]
pub(super) struct Contents {
    pub(super) tasks: Table,
    pub(super) limits: LimitRows,
    pub(super) locks: LockRows,
    pub(super) schedules: ScheduleRows,
    /// The rows are keyed by the beginning of their period, and by worker.
    pub(super) activity: BTreeMap<(Micros, i64), Vec<ActivityRow>>,
    pub(super) store_id: Option<String>,
}

pub(super) struct Session {
    pub(super) contents: OwnedMutexGuard<Contents>,
    pub(super) now: Micros,
    pub(super) watches: Watches,
}

impl Deref for Session {
    type Target = Contents;

    fn deref(&self) -> &Contents {
        &self.contents
    }
}

impl DerefMut for Session {
    fn deref_mut(&mut self) -> &mut Contents {
        &mut self.contents
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if std::mem::take(&mut self.tasks.has_changed) {
            self.watches.tasks.send_replace(());
        }
    }
}
