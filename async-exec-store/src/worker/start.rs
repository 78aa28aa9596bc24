//! From a claim to a task in its executor.

use std::sync::Arc;

use async_exec_runtime::spi::Ending;
use tokio::time::Instant;

use super::Worker;
use super::claims::Running;
use crate::model::{BATCH, Claimed, Ended};

const CRASHES_OF_A_DEAD_TASK: i64 = 5;

impl Worker {
    /// How many more of this task can start at once.
    pub(super) fn room(&self, task: usize, suspect: bool) -> usize {
        let route = &self.tasks[task].1;
        let (slots, accepted) = route.room();
        let state = self.claims.state();
        let beside = |run: &&Running| self.tasks[run.task].1.shares_executor(route);
        let free_slots = slots.saturating_sub(state.running.values().filter(beside).count());
        let allowed = self.tuning.concurrency.saturating_sub(state.running.len());
        let batch = match suspect {
            true => usize::from(!state.running.values().any(|run| run.suspect)),
            false => BATCH,
        };
        free_slots.min(accepted).min(allowed).min(batch)
    }

    /// However this goes, the claim gets exactly one ending.
    pub(super) fn start(&self, task: usize, suspect: bool, claimed: Claimed, asked: Instant) {
        let (definition, route) = &self.tasks[task];
        let Claimed { claim, payload, attempts, crashes } = claimed;
        if asked.elapsed() >= self.tuning.lease {
            // Another worker may have it by now.
            return self.claims.end(Ended { claim, attempts, ending: Ending::Interrupted });
        }
        let attempt = if crashes >= CRASHES_OF_A_DEAD_TASK {
            Err(format!("its process crashed or lost its claim {crashes} times while running it"))
        } else {
            definition
                .attempt(&payload)
                .map_err(|why| format!("its payload does not decode: {why}"))
        };
        let attempt = match attempt {
            Ok(attempt) => attempt,
            Err(why) => {
                let message = route.report(format!("task {} is parked as dead: {why}", claim.id));
                let ending = Ending::Failed { message, retry_in: None };
                return self.claims.end(Ended { claim, attempts, ending });
            }
        };
        let running =
            Running { task, suspect, claimed: asked, renewed: Some(asked), started: None };
        self.claims.state().running.insert(claim, running);
        let (claims, state) = (Arc::clone(&self.claims), Arc::clone(&self.host.state));
        let attempts = attempts.saturating_add(1);
        let on_end = move |ending| claims.end(Ended { claim, attempts, ending });
        let started = route.start(claim.id, attempts, move || attempt(state), on_end).map(Arc::new);
        if let Some(running) = self.claims.state().running.get_mut(&claim) {
            running.started = started;
        }
    }
}
