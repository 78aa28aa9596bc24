use std::fmt;
use std::sync::Arc;

use chrono::{DateTime, Utc};

use crate::executor::Env;
use crate::report::Site;
use crate::run::Attempt;

/// What a run knows about itself. A `#[scheduled]` function may take it as an argument.
#[derive(Clone)]
pub struct JobContext {
    pub(super) site: Arc<Site>,
    pub(super) env: Arc<Env>,
    pub(super) tick: DateTime<Utc>,
    pub(super) attempt: Attempt,
}

impl JobContext {
    /// Returns the job's name.
    pub fn name(&self) -> &str {
        &self.site.name
    }

    /// Returns the time for which this run was due, however late it began.
    pub fn tick(&self) -> DateTime<Utc> {
        self.tick
    }

    /// Returns the time on the instance's clock, which a test may control.
    pub fn now(&self) -> DateTime<Utc> {
        self.env.timer.clock.date()
    }

    /// Returns which attempt this is, counted from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt.number
    }

    /// Returns whether a shutdown has begun, or the run has timed out or lost its lease.
    pub fn should_stop(&self) -> bool {
        self.attempt.must_stop(&self.env)
    }

    /// Resolves when [`should_stop`](Self::should_stop) turns true.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn stop_requested(&self) {
        self.attempt.told_to_stop(&self.env).await;
    }
}

impl fmt::Debug for JobContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobContext")
            .field("name", &self.name())
            .field("tick", &self.tick)
            .field("attempt", &self.attempt.number)
            .finish_non_exhaustive()
    }
}
