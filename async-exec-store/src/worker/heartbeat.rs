//! Keeps the claims of running tasks, and stops the tasks that are cancelled or have lost them.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::shared::Worker;
use crate::backend::{self, Purpose, within};
use crate::model::units::{duration, micros};
use crate::model::{BATCH, Claim, Result, TaskRow};

const LONGEST_UNHEARD_CANCELLATION: Duration = Duration::from_secs(1);
const LONGEST_UNSTORED_PROGRESS: Duration = Duration::from_secs(1);

pub(super) async fn beat(worker: &Worker) {
    tokio::join!(
        renew_claims(worker),
        watch_deadlines(worker),
        watch_cancellations(worker),
        store_progress(worker)
    );
}

async fn store_progress(worker: &Worker) {
    loop {
        worker.claims.until_any().await;
        sleep(worker.tuning.poll_interval.min(LONGEST_UNSTORED_PROGRESS)).await;
        let news = Vec::from_iter(
            (worker.claims.state().running.iter())
                .filter_map(|(claim, run)| Some((*claim, run.context.new_progress()?))),
        );
        for news in news.chunks(BATCH) {
            let change = |task: &mut TaskRow, progress: &[i64; 2]| {
                [task.progress_done, task.progress_total] = progress.map(Some);
            };
            // The renewals report an outage.
            let noted = backend::note(&*worker.backend, news, change).await.unwrap_or_default();
            let state = worker.claims.state();
            for (claim, progress) in news.iter().filter(|(claim, _)| noted.contains(claim)) {
                state.running.get(claim).inspect(|run| run.context.progress_stored(*progress));
            }
        }
    }
}

async fn watch_cancellations(worker: &Worker) {
    let mut changes = worker.backend.watches().map(|watches| watches.tasks.subscribe());
    let mut checked = Vec::new();
    loop {
        worker.claims.until_any().await;
        sleep(worker.tuning.poll_interval.min(LONGEST_UNHEARD_CANCELLATION)).await;
        let running = Vec::from_iter(worker.claims.state().running.keys().map(|claim| claim.id));
        let has_changed = changes.as_mut().is_none_or(|it| it.borrow_and_update().has_changed());
        if !has_changed && checked == running {
            continue;
        }
        checked = running;
        for ids in checked.chunks(BATCH) {
            // The renewals report an outage.
            let held = async { worker.backend.tasks(Purpose::Read).await?.held(ids).await }.await;
            for task in held.iter().flatten().filter(|task| task.must_stop) {
                let started = worker
                    .claims
                    .state()
                    .running
                    .get(&task.claim())
                    .and_then(|run| run.started.clone());
                started.inspect(|started| started.cancel());
            }
        }
    }
}

async fn renew(worker: &Worker, claims: &[Claim]) -> Result<()> {
    let (asked, lease, begun) = (Instant::now(), worker.tuning.lease, worker.claims.begun(claims));
    let mut session = worker.backend.tasks(Purpose::Renewal).await?;
    let held = session.renew(claims, &begun, lease).await?;
    let (held, wanted) = (
        held.iter().map(|task| (task.claim(), task.lease_until)),
        session.now().await? + micros(lease),
    );
    let held = HashMap::<_, _>::from_iter(held);
    for &claim in claims {
        match held.get(&claim) {
            // It is still ours, but a transaction has its row locked. A step may have extended it.
            Some(&until) if until < wanted => {
                if let Some(renewed) = asked.checked_sub(duration(wanted - until)) {
                    worker.claims.renewed(claim, Some(renewed));
                }
            }
            until => worker.claims.renewed(claim, until.map(|_| asked)),
        }
    }
    Ok(())
}

async fn renew_claims(worker: &Worker) {
    let lease = worker.tuning.lease;
    let mut warned = false;
    loop {
        worker.claims.until_any().await;
        // A row that others lock again and again, as with a stream of signals, is free only now and then.
        let is_behind = !worker.claims.older_than(lease / 2).is_empty();
        sleep(if is_behind { lease / 100 } else { lease / 10 }).await;
        for claims in worker.claims.older_than(lease / 4).chunks(BATCH) {
            match within((lease / 3).max(Duration::from_secs(1)), renew(worker, claims)).await {
                Ok(()) => {
                    warned = false;
                    revoke_lost(worker);
                }
                Err(why) if !std::mem::replace(&mut warned, true) => {
                    worker.host.warn(format_args!("durable tasks' claims were not renewed: {why}"));
                }
                Err(_) => {}
            }
        }
    }
}

async fn watch_deadlines(worker: &Worker) {
    loop {
        worker.claims.until_any().await;
        // A claim that arrives meanwhile may have used a part of its lease on the way.
        sleep(revoke_lost(worker).min(worker.tuning.lease / 10)).await;
    }
}

/// Returns how long until the next deadline. Renewal outlasts a missed one: if nobody has taken
/// the task over, its claim still protects it while it winds down.
fn revoke_lost(worker: &Worker) -> Duration {
    let (lease, mut lost) = (worker.tuning.lease, Vec::new());
    let mut next = lease;
    for (claim, run) in &mut worker.claims.state().running {
        match run.renewed.and_then(|renewed| lease.checked_sub(renewed.elapsed())) {
            Some(left) => next = next.min(left),
            None => {
                lost.extend(run.started.take().map(|started| (claim.id, run.origin.task, started)))
            }
        }
    }
    for (id, task, started) in lost {
        let name = worker.tasks[task].name();
        started.revoke();
        worker.host.warn(format_args!(
            "durable task `{name}` ({id}) lost its claim, and was told to stop"
        ));
    }
    next
}
