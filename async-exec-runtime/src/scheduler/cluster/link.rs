//! What the parts of the cluster share: the way to the store, and the way back to a job.

use std::sync::Arc;
use std::time::Duration;

use async_exec_core::job::{Event, Machine};

use crate::executor::Env;
use crate::report::StoreFailure;
use crate::spi::{Backend, Locks, Reply};
use crate::time::Now;
use crate::util::unless;

/// No call to the store may take longer.
const STORE_TIMEOUT: Duration = Duration::from_secs(10);
/// This passes before a lock that was busy, or a store that gave no answer, is asked again.
pub(super) const PAUSE: Duration = Duration::from_secs(1);

/// A job hears the cluster's events through this.
pub(in crate::scheduler) trait Listener: Send + Sync {
    /// Calls `event` under the job's lock, so that no later news can overtake it. Returns the time of that.
    fn hear(self: Arc<Self>, event: &mut dyn FnMut(&Machine) -> Option<Event>) -> Now;
}

/// This says how often a replica talks to its store when nothing has happened.
#[derive(Clone, Copy)]
pub(crate) struct Pacing {
    pub(crate) heartbeat_every: Duration,
    /// A heartbeat vouches for its replica for this long.
    pub(crate) alive_for: Duration,
    pub(crate) pauses_read_every: Duration,
    /// An overdue job asks at least this often whether another replica has run it.
    pub(crate) overdue_watched_every: Duration,
}

impl Default for Pacing {
    fn default() -> Self {
        Self {
            heartbeat_every: Duration::from_secs(2),
            alive_for: Duration::from_secs(5),
            pauses_read_every: Duration::from_secs(1),
            overdue_watched_every: Duration::from_secs(10),
        }
    }
}

#[derive(Clone)]
pub(super) struct Link {
    pub(super) env: Arc<Env>,
    pub(super) backend: Arc<dyn Backend>,
    pub(super) pacing: Pacing,
}

impl Link {
    pub(super) fn locks(&self) -> &dyn Locks {
        self.backend.locks()
    }

    pub(super) async fn within<T>(
        &self,
        limit: Duration,
        call: Reply<'_, T>,
    ) -> Result<T, StoreFailure> {
        let limit = limit.min(STORE_TIMEOUT);
        let answer = unless(self.env.timer.sleep(limit), call).await;
        answer.unwrap_or_else(|| {
            Err(StoreFailure::new(format!("the store gave no answer in {limit:?}")))
        })
    }
}
