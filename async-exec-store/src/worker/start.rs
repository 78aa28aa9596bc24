//! The loop that puts claimed tasks in their executors, and takes back those that wait too long.

use std::sync::Arc;

use async_exec_runtime::__private::Body;
use async_exec_runtime::spi::{Ending, Offer};
use tokio::time::{Instant, sleep_until};

use super::claims::{Claims, Origin, Running};
use super::definition::{Output, decoded};
use super::{Task, Worker};
use crate::model::{Claim, Claimed, Ended, Sequel};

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
        let late = Vec::from_iter(state.waiting.extract_if(.., |(origin, _)| is_late(origin)));
        let queued = || state.running.values().filter(|run| run.began.is_none());
        let recalled = queued().filter(|run| is_late(&run.origin));
        let recalled = Vec::from_iter(recalled.filter_map(|run| run.started.clone()));
        let origins =
            state.waiting.iter().map(|(origin, _)| origin).chain(queued().map(|run| &run.origin));
        let next = origins.filter_map(|origin| origin.start_by).filter(|&by| by > now).min();
        drop(state);
        for (origin, tasks) in late {
            tasks.iter().for_each(|task| self.claims.hand_back(task, &origin, Sequel::None));
        }
        recalled.iter().for_each(|started| started.recall());
        next
    }

    /// In order, as far as there is room. No other loop changes the list meanwhile.
    pub(super) fn start_waiting(&self) {
        let origins = {
            let state = self.claims.state();
            Vec::from_iter(
                state.waiting.iter().filter(|_| !state.stopping).map(|(origin, _)| *origin),
            )
        };
        // Or a slot that came free just now would go to a later one.
        let mut blocked = self.blocked();
        for (index, origin) in origins.into_iter().enumerate() {
            if blocked.holds_up(origin.task) {
                continue;
            }
            let room = self.own_room(origin.task, self.tasks[origin.task].route.load());
            let next = {
                let waiting = &mut self.claims.state().waiting[index].1;
                if room < waiting.len() {
                    blocked.add(origin.task);
                }
                Vec::from_iter(waiting.drain(..room.min(waiting.len())))
            };
            next.into_iter().for_each(|claimed| self.start(claimed, origin));
        }
        self.claims.state().waiting.retain(|(_, tasks)| !tasks.is_empty());
    }

    /// However this goes, the claim gets exactly one ending.
    fn start(&self, claimed: Claimed, origin: Origin) {
        let (Task { definition, route, .. }, lease) = (&self.tasks[origin.task], self.tuning.lease);
        if origin.asked.elapsed() >= lease {
            // Another worker may have it by now.
            return self.claims.hand_back(&claimed, &origin, Sequel::None);
        }
        let Claimed { claim, payload, attempts, crashes, waited, .. } = claimed;
        let arguments = definition.signature.reports_args.then(|| payload.clone());
        let attempt = if crashes >= CRASHES_OF_A_DEAD_TASK {
            Err(format!("its process crashed or lost its claim {crashes} times while running it"))
        } else {
            decoded(&payload, definition.decode)
                .map_err(|why| format!("its payload does not decode: {why}"))
        };
        let (claims, output) = (Arc::clone(&self.claims), Output::default());
        let (value, on_dead) = (output.clone(), definition.on_dead.map(|call| (payload, call)));
        let end = move |attempts, ending| {
            let sequel = match ending {
                Ending::Succeeded => value.0.get().cloned().map(Sequel::Value),
                Ending::Failed { retry_in: None, .. } => {
                    let call = on_dead.and_then(|(payload, call)| decoded(&payload, call).ok());
                    call.map(|call| Sequel::OnDead(call.into()))
                }
                _ => None,
            };
            claims.end(
                &origin,
                Ended { claim, attempts, ending, sequel: sequel.unwrap_or_default() },
            );
        };
        let attempt = match attempt {
            Ok(attempt) => attempt,
            Err(why) => {
                let message = route.report(format!("task {} is parked as dead: {why}", claim.id));
                return end(attempts, Ending::Failed { message, retry_in: None });
            }
        };
        let running = Running { origin, began: None, renewed: Some(origin.asked), started: None };
        self.claims.state().running.insert(claim, running);
        let (claims, state) = (Arc::clone(&self.claims), Arc::clone(&self.host.state));
        let (attempts, is_blocking) = (attempts.saturating_add(1), definition.signature.blocking);
        let body = move || {
            let body = claims.begin(claim, lease).then(|| attempt(state, output))?;
            Some(match origin.window {
                Some(_) => counting_its_start(body, is_blocking, claim, claims),
                None => body,
            })
        };
        let offer = Offer {
            id: claim.id,
            attempt: attempts,
            waited: waited + origin.asked.elapsed(),
            arguments,
        };
        let started = route.start(offer, body, move |ending| end(attempts, ending));
        if let Some(running) = self.claims.state().running.get_mut(&claim) {
            running.started = started.map(Arc::new);
        }
    }
}

/// A rate's window begins after the first poll, when the task has surely started. That of a plain
/// `fn` is its whole run, so there it begins just before.
fn counting_its_start(
    mut body: Body,
    is_blocking: bool,
    claim: Claim,
    claims: Arc<Claims>,
) -> Body {
    let mut claims = Some(claims);
    Box::pin(std::future::poll_fn(move |context| {
        claims.take_if(|_| is_blocking).inspect(|claims| claims.count_start(claim));
        let polled = body.as_mut().poll(context);
        claims.take().inspect(|claims| claims.count_start(claim));
        polled
    }))
}
