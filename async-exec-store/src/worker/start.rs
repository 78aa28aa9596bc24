//! The loop that puts claimed tasks in their executors, and takes back those that wait too long.

use std::sync::Arc;

use async_exec_runtime::spi::Ending;
use tokio::time::{Instant, sleep_until};

use super::Worker;
use super::claims::{Origin, Running};
use crate::model::Claimed;

const CRASHES_OF_A_DEAD_TASK: i64 = 5;

impl Worker {
    pub(super) async fn keep_starting(&self) {
        loop {
            let next_look = self.take_back_late();
            self.start_waiting();
            tokio::select! {
                () = self.claims.may_start.notified() => {}
                () = sleep_until(next_look.unwrap_or_else(Instant::now)), if next_look.is_some() => {}
            }
        }
    }

    /// Returns when the next one will be late.
    fn take_back_late(&self) -> Option<Instant> {
        let (mut state, now) = (self.claims.state(), Instant::now());
        let stopping = state.stopping;
        let is_late = |origin: &Origin| stopping || origin.start_by.is_some_and(|by| by <= now);
        let mut late = Vec::new();
        for task in &mut state.tasks {
            late.extend(std::iter::from_fn(|| {
                task.waiting.pop_front_if(|(_, origin)| is_late(origin))
            }));
        }
        let queued = || state.running.values().filter(|run| run.began.is_none());
        let recalled = queued().filter(|run| is_late(&run.origin));
        let recalled = Vec::from_iter(recalled.filter_map(|run| run.started.clone()));
        let first_waiting = state.tasks.iter().filter_map(|task| Some(&task.waiting.front()?.1));
        let origins = first_waiting.chain(queued().map(|run| &run.origin));
        let next = origins.filter_map(|origin| origin.start_by).filter(|&by| by > now).min();
        drop(state);
        for (task, origin) in late {
            self.claims.end(task.claim, &origin, task.attempts, Ending::Interrupted);
        }
        recalled.iter().for_each(|started| started.recall());
        next
    }

    /// In the order that they were claimed, as far as there is room.
    pub(super) fn start_waiting(&self) {
        let mut tasks = {
            let state = self.claims.state();
            let tasks = state.tasks.iter().filter(|_| !state.stopping);
            Vec::from_iter(tasks.filter_map(|task| Some(task.waiting.front()?.1)))
        };
        tasks.sort_unstable_by_key(|origin| origin.asked);
        for Origin { task, .. } in tasks {
            let room = self.own_room(task, self.tasks[task].1.load());
            let next = {
                let waiting = &mut self.claims.state().tasks[task].waiting;
                Vec::from_iter(waiting.drain(..room.min(waiting.len())))
            };
            next.into_iter().for_each(|(claimed, origin)| self.start(claimed, origin));
        }
    }

    /// However this goes, the claim gets exactly one ending.
    fn start(&self, claimed: Claimed, origin: Origin) {
        let (definition, route) = &self.tasks[origin.task];
        let Claimed { claim, payload, attempts, crashes } = claimed;
        if origin.asked.elapsed() >= self.tuning.lease {
            // Another worker may have it by now.
            return self.claims.end(claim, &origin, attempts, Ending::Interrupted);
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
                return self.claims.end(claim, &origin, attempts, ending);
            }
        };
        let running = Running { origin, began: None, renewed: Some(origin.asked), started: None };
        self.claims.state().running.insert(claim, running);
        let ([at_start, at_end], state) =
            ([(); 2].map(|()| Arc::clone(&self.claims)), Arc::clone(&self.host.state));
        let attempts = attempts.saturating_add(1);
        let body = move || {
            at_start.begin(claim);
            attempt(state)
        };
        let on_end = move |ending| at_end.end(claim, &origin, attempts, ending);
        let started = route.start(claim.id, attempts, body, on_end).map(Arc::new);
        if let Some(running) = self.claims.state().running.get_mut(&claim) {
            running.started = started;
        }
    }
}
