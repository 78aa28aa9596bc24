//! Whether a replica's own writes get through.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::model::{Result, StoreError};

/// One failure says little, and neither does a burst of them.
const LASTING: Duration = Duration::from_secs(3);
/// A write that is not tried again, since there is no more need, tells nothing after this.
const STALE: Duration = Duration::from_secs(15);

/// Each kind of write that has been failing: since when, when it last did, and why.
type Failing = BTreeMap<&'static str, (Instant, Instant, StoreError)>;

/// A store's clones share this record of failing writes.
#[derive(Clone, Default)]
pub(crate) struct Writes(Arc<Mutex<Failing>>);

impl Writes {
    fn failing(&self) -> MutexGuard<'_, Failing> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn note<T>(&self, kind: &'static str, result: &Result<T>) {
        let (mut failing, now) = (self.failing(), Instant::now());
        let before = failing.remove(kind).filter(|(_, last, _)| last.elapsed() < STALE);
        if let Err(why) = result {
            failing.insert(kind, (before.map_or(now, |(since, ..)| since), now, why.clone()));
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let failing = self.failing();
        let lasting = failing
            .iter()
            .find(|(_, (since, last, _))| *last >= *since + LASTING && last.elapsed() < STALE);
        lasting.map_or(Ok(()), |(kind, (.., why))| {
            Err(why.clone().within(format_args!("{kind} keep failing")))
        })
    }
}
