//! The loop that records endings and claims tasks.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::Worker;
use super::claims::Origin;
use super::pace::MOMENT;
use super::queue::{QueueState, RECHECK};
use super::record::Unrecorded;
use super::room::Room;
use crate::model::units::duration;
use crate::model::{ClaimRequest, Queue, Result, Survey};

/// How long a suspect runs before other tasks are claimed beside it.
const HEAD_START: Duration = Duration::from_secs(1);
/// After this, a claimed task that has not begun goes back for another replica to take.
const LONGEST_WAIT: Duration = MOMENT.saturating_mul(3);
/// Of a worker that is told of every change. Tokio's timers reach about two years ahead.
const LONGEST_IDLE: Duration = Duration::from_secs(365 * 24 * 3600);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(1);
const WARN_EVERY: Duration = Duration::from_secs(60);

pub(super) struct Dispatcher<'a> {
    worker: &'a Worker,
    /// Suspects first. Among the rest, the one served last is last.
    queues: Vec<QueueState>,
    /// When to look again at a queue that is due, and had no room.
    recheck_at: Option<Instant>,
    next_upkeep: Instant,
    next_prune: Instant,
    wants_survey: bool,
}

impl<'a> Dispatcher<'a> {
    pub(super) fn new(worker: &'a Worker) -> Self {
        let now = Instant::now();
        let queues = [true, false].into_iter().flat_map(|suspect| {
            worker.tasks.iter().enumerate().map(move |(task, (definition, _))| {
                let id = Queue { name: definition.signature.name.to_owned(), suspect };
                QueueState::new(task, id)
            })
        });
        let queues = queues.collect();
        Self {
            worker,
            queues,
            recheck_at: None,
            next_upkeep: now,
            next_prune: now,
            wants_survey: true,
        }
    }

    /// Returns once the drain has begun and every claim is settled.
    pub(super) async fn run(mut self) {
        let (mut back_off, mut warned) = (RECHECK, None::<Instant>);
        let mut unrecorded = Unrecorded::default();
        loop {
            match self.step(&mut unrecorded).await {
                Ok(None) => return,
                Ok(Some(next)) => {
                    back_off = RECHECK;
                    if next > Instant::now() {
                        tokio::select! {
                            () = self.worker.claims.changed.notified() => {}
                            () = sleep_until(next) => {}
                        }
                    } else {
                        // A store in memory answers at once, and would never let the tasks run.
                        tokio::task::yield_now().await;
                    }
                }
                Err(why) => {
                    if warned.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
                        self.worker.host.warn(format_args!("durable tasks are held up: {why}"));
                        warned = Some(Instant::now());
                    }
                    self.next_upkeep = Instant::now();
                    sleep(back_off).await;
                    back_off = (back_off * 2).min(LONGEST_BACK_OFF);
                }
            }
        }
    }

    /// Returns when to go on if nothing happens before, or `None` when all is done.
    async fn step(&mut self, unrecorded: &mut Unrecorded) -> Result<Option<Instant>> {
        let worker = self.worker;
        self.read_hints();
        if self.may_claim_while_recording() {
            let (recorded, claimed) = tokio::join!(worker.record(unrecorded), self.claim());
            if recorded.and(claimed)? {
                return Ok(Some(Instant::now()));
            }
        } else {
            worker.record(unrecorded).await?;
        }
        {
            let state = self.worker.claims.state();
            if state.stopping {
                let settled = state.waiting() + state.running.len() + state.ended.len() == 0;
                let later = (!settled).then(|| Instant::now() + WARN_EVERY);
                return Ok(unrecorded.retry_at.or(later));
            }
        }
        if self.next_upkeep <= Instant::now() {
            let next = self.worker.unless_stopping(self.upkeep()).await.transpose()?;
            self.next_upkeep = next.unwrap_or(self.next_upkeep);
        }
        let now = Instant::now();
        if self.claim().await? {
            return Ok(Some(Instant::now()));
        }
        if self.wants_survey {
            worker.unless_stopping(self.survey()).await.transpose()?;
            return Ok(Some(Instant::now()));
        }
        let due = self.queues.iter().filter_map(QueueState::due).filter(|&due| due > now);
        let times = due.chain(self.recheck_at).chain(unrecorded.retry_at);
        Ok(Some(times.fold(self.next_upkeep, Instant::min)))
    }

    /// An error makes the upkeep due, so claims wait again until endings can be recorded.
    fn may_claim_while_recording(&self) -> bool {
        self.queues.iter().any(|queue| queue.cursor.is_some())
            && self.next_upkeep > Instant::now()
            && self.queues.iter().all(|queue| !queue.id.suspect || queue.due().is_none())
    }

    fn read_hints(&mut self) {
        let (mut state, now) = (self.worker.claims.state(), Instant::now());
        self.wants_survey |= std::mem::take(&mut state.wants_survey);
        if self.wants_survey && self.worker.driver.announces_everything() {
            self.next_upkeep = now;
        }
        for queue in &mut self.queues {
            if !queue.id.suspect && state.hinted.remove(&queue.task) {
                queue.hinted(now);
            }
        }
    }

    /// Returns when it is next due.
    async fn upkeep(&mut self) -> Result<Instant> {
        let Worker { driver, tuning, host, .. } = self.worker;
        let survey = self.survey().await?;
        let has_expired_claim = survey.next_expiry.is_some_and(|expiry| expiry < survey.now);
        let more_to_rescue = has_expired_claim && driver.rescue().await?;
        self.wants_survey |= has_expired_claim;
        // A role that may not delete, or a foreign key, must not hold up the tasks.
        let more_to_prune = self.next_prune <= Instant::now()
            && survey.oldest_done.is_some_and(|age| age >= tuning.retention)
            && driver.prune(tuning.retention).await.unwrap_or_else(|why| {
                host.warn(format_args!("finished durable tasks were not pruned: {why}"));
                self.next_prune = Instant::now() + WARN_EVERY;
                false
            });
        let pause = if more_to_rescue || more_to_prune {
            Duration::ZERO
        } else if driver.announces_everything() {
            let expiry = survey.next_expiry.map(|at| duration(at - survey.now + 1));
            let pruning = survey.oldest_done.map(|age| tuning.retention.saturating_sub(age));
            expiry.into_iter().chain(pruning).fold(LONGEST_IDLE, Duration::min)
        } else {
            tuning.poll_interval.min(tuning.lease)
        };
        Ok(Instant::now() + pause)
    }

    async fn survey(&mut self) -> Result<Survey> {
        let survey = self.worker.driver.survey().await?;
        let due_at = HashMap::<_, _>::from_iter(survey.queues.iter().cloned());
        for queue in &mut self.queues {
            queue.surveyed(due_at.get(&queue.id).copied(), survey.now);
        }
        self.wants_survey = false;
        Ok(survey)
    }

    /// The first queue that is due and has room.
    fn choose(&mut self, now: Instant) -> Option<(usize, Room)> {
        self.recheck_at = None;
        {
            let state = self.worker.claims.state();
            let suspect = state.running.values().find(|run| run.origin.suspect);
            self.recheck_at =
                suspect.map(|run| run.origin.asked + HEAD_START).filter(|&at| at > now);
            if state.stopping || self.recheck_at.is_some() {
                return None;
            }
        }
        let needs_a_slot = |queue: &QueueState| queue.id.suspect || queue.needs_a_slot;
        let may_claim_ahead =
            !self.queues.iter().any(|queue| queue.is_due(now) && needs_a_slot(queue));
        let due = self.queues.iter_mut().enumerate().filter(|(_, queue)| queue.is_due(now));
        for (index, queue) in due {
            match self.worker.room(queue, may_claim_ahead, now) {
                Room::Full => {}
                Room::Crowded => self.recheck_at = Some(now + RECHECK),
                room => return Some((index, room)),
            }
        }
        None
    }

    /// Returns whether to go on at once.
    async fn claim(&mut self) -> Result<bool> {
        let (worker, asked) = (self.worker, Instant::now());
        let Some((index, room)) = self.choose(asked) else { return Ok(false) };
        let (queue, lease) = (&mut self.queues[index], worker.tuning.lease);
        let (limit, is_ahead) = match room {
            Room::Now(count) => (count, false),
            Room::Soon(count) => (count, true),
            _ => (1, !queue.id.suspect && !queue.needs_a_slot),
        };
        let request = ClaimRequest { queue: &queue.id, from: queue.cursor, limit, lease, is_ahead };
        let (claimed, head) = worker.driver.claim(request).await?;
        let origin = Origin {
            task: queue.task,
            suspect: queue.id.suspect,
            asked,
            start_by: (room != Room::InLine).then(|| Instant::now() + LONGEST_WAIT.min(lease / 4)),
            // Just before the others, so that every replica's cursor goes back for it.
            place: queue.due_since.map(|due_at| due_at.saturating_sub(1)),
        };
        queue.claimed(&claimed, head, worker.tuning.poll_interval.min(LONGEST_BACK_OFF));
        worker.claims.add(claimed, origin);
        worker.start_waiting();
        if !queue.id.suspect {
            self.queues[index..].rotate_left(1);
        }
        Ok(true)
    }
}

impl Worker {
    /// Gives up on a request that claims nothing, so that a silent store does not slow a shutdown.
    async fn unless_stopping<T>(
        &self,
        request: impl Future<Output = Result<T>>,
    ) -> Option<Result<T>> {
        tokio::select! {
            answer = request => Some(answer),
            () = self.host.stopping() => {
                // Or `step` would come straight back here, and never yield to the loop that does this.
                self.claims.stop();
                None
            }
        }
    }
}
