//! A locked job whose store has failed it.
//!
//! The tick goes back to its backlog, and no run is dispatched until the store answers again. Meanwhile
//! ticks come due as during any stall, so the misfire policy decides which of them run.

use std::sync::Arc;
use std::time::Duration;

use super::scheduled::Scheduled;
use crate::util::unless;

/// The pause before each question to the store doubles from the first to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];

#[derive(Clone, Copy)]
pub(super) struct Outage {
    /// The next attempt goes by this name too, since the store may have granted the tick to the last.
    pub(super) attempt: u64,
    pub(super) holds_runs: bool,
    pause: Duration,
}

impl Outage {
    /// `earlier` is the outage in which the attempt was made.
    pub(super) fn after(attempt: u64, earlier: Option<Self>) -> Self {
        let pause = earlier.map_or(PAUSES[0], |earlier| (earlier.pause * 2).min(PAUSES[1]));
        Self { attempt, holds_runs: true, pause }
    }

    /// The question is for the pauses, so that one which was made during the outage holds.
    pub(super) async fn wait_out(mut self, job: Arc<Scheduled>) {
        let Some(pauses) = &job.pauses else { return };
        let ask = async {
            job.env.timer.sleep(self.pause).await;
            while pauses.read(&job.scheduler).await.is_err() {
                self = Self::after(self.attempt, Some(self));
                job.env.timer.sleep(self.pause).await;
            }
        };
        unless(job.env.stopping.raised(), ask).await;
        job.update(|state, _| state.outage = Some(Self { holds_runs: false, ..self }));
    }
}
