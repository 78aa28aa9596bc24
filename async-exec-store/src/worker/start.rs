//! The loop that puts claimed tasks in their executors, and takes back those that wait too long.

use std::sync::Arc;

use async_exec_runtime::__private::Body;
use async_exec_runtime::spi::{AttemptOutcome, Offer, StoredContext};
use tokio::time::{Instant, sleep_until};

use super::claims::{Claims, Origin, Running};
use super::decode::{Decode, decoded};
use super::definition::{Output, Task};
use super::payload::whole_attempt;
use super::room::{Blocked, own_room};
use super::shared::Worker;
use crate::model::json::discreet;
use crate::model::units::duration;
use crate::model::{Claim, Claimed, MOST_MISFITS, NewTask, Outcome, misfit_wait};
use crate::steps::{Facts, RunContext};

const CRASHES_OF_A_DEAD_TASK: u32 = 5;

pub(super) async fn keep_starting(worker: &Worker) {
    loop {
        let next_check = take_back_late(worker);
        start_waiting(worker);
        tokio::select! {
            () = worker.claims.may_start.notified() => {}
            () = sleep_until(next_check.unwrap_or_else(Instant::now)), if next_check.is_some() => {}
        }
    }
}

/// Returns when the next one will be late. All that wait under a late task's name go back with it,
/// since they would pass it.
fn take_back_late(worker: &Worker) -> Option<Instant> {
    let (claims, now) = (&worker.claims, Instant::now());
    let stopping = claims.state().is_stopping;
    let is_late = |origin: &Origin| stopping || origin.start_by.is_some_and(|by| by <= now);
    let mut late = recall_late(claims, is_late);
    let mut state = claims.state();
    let waiting = state.waiting.iter().map(|(origin, _)| origin);
    late.extend(waiting.filter(|origin| is_late(origin)).map(|origin| origin.task));
    let late =
        Vec::from_iter(state.waiting.extract_if(.., |(origin, _)| late.contains(&origin.task)));
    let origins =
        state.waiting.iter().map(|(origin, _)| origin).chain(state.queued().map(|run| &run.origin));
    let next = origins.filter_map(|origin| origin.start_by).filter(|&by| by > now).min();
    drop(state);
    for (origin, tasks) in late {
        claims.hand_back(&origin, &Vec::from(tasks));
    }
    next
}

/// Takes late runs out of their executors' queues, with those of the same names behind them. Returns those names.
fn recall_late(claims: &Claims, is_late: impl Fn(&Origin) -> bool) -> Vec<usize> {
    if !claims.state().queued().any(|run| is_late(&run.origin)) {
        return Vec::new();
    }
    let recallable = |run: &Running| Some((run.origin, run.started.clone()?));
    let (mut queued, mut names) =
        (Vec::from_iter(claims.state().queued().filter_map(recallable)), Vec::new());
    queued.sort_by_key(|(origin, _)| origin.start_by);
    for (origin, started) in queued {
        if (is_late(&origin) || names.contains(&origin.task)) && started.recall() {
            claims.note_return(&origin);
            names.push(origin.task);
        }
    }
    names
}

/// Starts the waiting tasks in order, as far as there is room. No other loop changes the list meanwhile.
pub(super) fn start_waiting(worker: &Worker) {
    let origins = {
        let state = worker.claims.state();
        Vec::from_iter(
            state.waiting.iter().filter(|_| !state.is_stopping).map(|(origin, _)| *origin),
        )
    };
    // Without this, a slot that came free just now would go to a later one.
    let mut blocked = Blocked::new(worker);
    for (index, origin) in origins.into_iter().enumerate() {
        if blocked.holds_up(origin.task) {
            continue;
        }
        let room = own_room(worker, origin.task, worker.tasks[origin.task].route.load());
        let next = {
            let waiting = &mut worker.claims.state().waiting[index].1;
            if room < waiting.len() {
                blocked.add(origin.task);
            }
            Vec::from_iter(waiting.drain(..room.min(waiting.len())))
        };
        next.into_iter().for_each(|claimed| start(worker, claimed, origin, false));
    }
    worker.claims.state().waiting.retain(|(_, tasks)| !tasks.is_empty());
}

/// A task that belongs under another limit key goes back.
pub(super) fn is_keyed_rightly(worker: &Worker, claimed: &Claimed, origin: &Origin) -> bool {
    let argument = worker.tasks[origin.task].definition.limit_by;
    let key = argument.map(|argument| argument.limit_key(&claimed.payload));
    let other = key.filter(|key| claimed.limit_key.as_ref() != Some(key));
    other.map(|key| worker.claims.end(origin, claimed.id, Outcome::Rekeyed(key))).is_none()
}

/// However this goes, the claim gets exactly one outcome.
pub(super) fn start(worker: &Worker, claimed: Claimed, origin: Origin, is_on_loan: bool) {
    let (Task { definition, route, .. }, lease) = (&worker.tasks[origin.task], worker.tuning.lease);
    if origin.asked.elapsed() >= lease {
        // Another worker may have it by now.
        return worker.claims.end(&origin, claimed.id, Outcome::HandedBack);
    }
    let Claimed {
        id,
        payload,
        dedup_key,
        attempts,
        crashes,
        misfits,
        due_at,
        stored_at,
        has_steps,
        context,
        ..
    } = claimed;
    let claim = Claim { id, token: origin.token };
    let arguments = definition.signature.reports_args.then(|| payload.clone());
    let context = stored_context(context);
    let locals = context.as_ref().map_err(String::clone).and_then(StoredContext::restore);
    let context = context.unwrap_or_default();
    let (attempt, is_troubled) =
        (attempts.saturating_add(1), attempts > 0 || crashes > 0 || misfits > 0);
    let facts =
        Facts { claim, payload, context, attempt, stored_at, has_steps, misfits, is_troubled };
    let context = RunContext::new(facts, &worker.journal, route);
    let attempt = if crashes >= CRASHES_OF_A_DEAD_TASK {
        Err(format!("its process crashed or lost its claim {crashes} times while running it"))
    } else {
        match whole_attempt(&context.facts.payload, definition)
            .and_then(|attempt| Ok((attempt, locals?)))
        {
            Err(why) if misfits < MOST_MISFITS => {
                let left = || {
                    format!(
                        "task {id} is left for another release, since its payload does not fit this one: {why}"
                    )
                };
                let report =
                    (misfits == 0).then(|| context.report(left(), None, Some(misfit_wait(0))));
                return worker.claims.end(&origin, id, Outcome::Misfit(report));
            }
            decoded => {
                decoded.map_err(|why| format!("for a day its payload has fitted no release: {why}"))
            }
        }
    };
    // Its arguments would be only half read.
    let on_dead = definition.on_dead.filter(|_| attempt.is_ok() || misfits < MOST_MISFITS);
    let (claims, ended) = (Arc::clone(&worker.claims), Arc::clone(&context));
    let end = move |attempt| claims.end(&origin, id, outcome(attempt, &ended, on_dead));
    let (attempt, locals) = match attempt {
        Ok(attempt) => attempt,
        Err(why) => {
            let message = context.report(format!("task {id} is parked as dead: {why}"), None, None);
            return end(AttemptOutcome::Failed { attempt: attempts, message, retry_in: None });
        }
    };
    let (output, run) = (Output(Arc::clone(&context)), Arc::clone(&context));
    let running =
        Running { origin, began: None, renewed: Some(origin.asked), started: None, context };
    worker.claims.state().running.insert(claim, running);
    let (claims, state) = (Arc::clone(&worker.claims), Arc::clone(&worker.host.state));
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
        dedup_key,
        attempt: attempts,
        waited: duration(origin.store_time - due_at) + origin.asked.elapsed(),
        arguments,
        is_on_loan,
        locals,
        run,
    };
    worker.tallies.count_start(origin.task, offer.waited);
    let started = route.start(offer, body, end);
    if let Some(running) = worker.claims.state().running.get_mut(&claim) {
        running.started = started.map(Arc::new);
    }
}

fn stored_context(json: Option<String>) -> Result<StoredContext, String> {
    let texts = json.map(|json| serde_json::from_str(&json)).transpose();
    let texts = texts
        .map_err(|why| format!("its context is no JSON object of texts: {}", discreet(&why)))?;
    Ok(StoredContext(texts.unwrap_or_default()))
}

fn outcome(attempt: AttemptOutcome, run: &RunContext, on_dead: Option<Decode<NewTask>>) -> Outcome {
    match attempt {
        AttemptOutcome::Succeeded => Outcome::Succeeded(run.take_value()),
        AttemptOutcome::Interrupted => Outcome::HandedBack,
        AttemptOutcome::Suspended => run.take_suspension(),
        AttemptOutcome::Failed { attempt, message: error, retry_in } => {
            let on_dead = on_dead.filter(|_| retry_in.is_none());
            let on_dead = on_dead.and_then(|call| decoded(&run.facts.payload, call).ok());
            let on_dead = on_dead
                .map(|call| Box::new(call.with_context(&run.facts.context.after_death(&error))));
            Outcome::Failed { attempt, error, retry_in, on_dead, is_cut_short: run.is_cut_short() }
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
