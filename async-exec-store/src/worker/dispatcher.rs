//! The loop that records endings and claims tasks.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::Worker;
use super::record::Unrecorded;
use crate::model::units::duration;
use crate::model::{Queue, Result, Survey};

/// Before trying again for a due task that had no room, or that another worker had locked.
const RECHECK: Duration = Duration::from_millis(20);
/// How long a suspect runs before other tasks are claimed beside it.
const HEAD_START: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(1);
const WARN_EVERY: Duration = Duration::from_secs(60);

/// A queue, and what is known of it.
struct QueueState {
    task: usize,
    id: Queue,
    due: Option<Instant>,
    /// It is left alone until then, unless a task is announced.
    resting_until: Instant,
    /// How long it rests after the next claim that finds its due tasks all locked.
    rest: Duration,
}

pub(super) struct Dispatcher<'a> {
    worker: &'a Worker,
    /// Suspects first. Among the rest, the one served last is last.
    queues: Vec<QueueState>,
    /// The last claim got all that it asked for.
    in_backlog: bool,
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
                QueueState { task, id, due: None, resting_until: now, rest: RECHECK }
            })
        });
        let queues = queues.collect();
        Self {
            worker,
            queues,
            in_backlog: false,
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
                // Lets quick tasks end, so that the next batch is a whole one.
                tokio::task::yield_now().await;
                return Ok(Some(Instant::now()));
            }
        } else {
            worker.record(unrecorded).await?;
        }
        {
            let state = self.worker.claims.state();
            if state.stopping {
                let settled = state.running.is_empty() && state.ended.is_empty();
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
        let wake = |queue: &QueueState| {
            // One that is due had no room. Other work on its executor ends without telling us.
            let due = queue.due?.max(queue.resting_until);
            Some(if due > now { due } else { now + RECHECK })
        };
        Ok(Some(
            self.queues
                .iter()
                .filter_map(wake)
                .chain(unrecorded.retry_at)
                .fold(self.next_upkeep, Instant::min),
        ))
    }

    /// An error makes the upkeep due, so claims wait again until endings can be recorded.
    fn may_claim_while_recording(&self) -> bool {
        self.in_backlog
            && self.next_upkeep > Instant::now()
            && self.queues.iter().all(|queue| !queue.id.suspect || queue.due.is_none())
    }

    fn read_hints(&mut self) {
        let (mut state, now) = (self.worker.claims.state(), Instant::now());
        self.wants_survey |= std::mem::take(&mut state.wants_survey);
        for queue in &mut self.queues {
            if !queue.id.suspect && state.hinted.remove(&queue.task) {
                (queue.due, queue.resting_until) = (Some(now), now);
            }
        }
    }

    /// Returns when it is next due.
    async fn upkeep(&mut self) -> Result<Instant> {
        let Worker { driver, tuning, host, .. } = self.worker;
        let survey = self.survey().await?;
        let more_to_rescue = survey.has_expired_claim && driver.rescue().await?;
        self.wants_survey |= survey.has_expired_claim;
        // A role that may not delete, or a foreign key, must not hold up the tasks.
        let more_to_prune = self.next_prune <= Instant::now()
            && survey.oldest_done.is_some_and(|age| age >= tuning.retention)
            && driver.prune(tuning.retention).await.unwrap_or_else(|why| {
                host.warn(format_args!("finished durable tasks were not pruned: {why}"));
                self.next_prune = Instant::now() + WARN_EVERY;
                false
            });
        let more = more_to_rescue || more_to_prune;
        let pause = if more { Duration::ZERO } else { tuning.poll_interval.min(tuning.lease) };
        Ok(Instant::now() + pause)
    }

    async fn survey(&mut self) -> Result<Survey> {
        let survey = self.worker.driver.survey().await?;
        let (now, due_for) =
            (Instant::now(), HashMap::<_, _>::from_iter(survey.queues.iter().cloned()));
        for queue in &mut self.queues {
            queue.due = due_for.get(&queue.id).map(|since| now + duration(since.saturating_neg()));
        }
        self.wants_survey = false;
        Ok(survey)
    }

    /// Claims from the first queue that is due and has room. Returns whether to go on at once.
    async fn claim(&mut self) -> Result<bool> {
        let (worker, asked) = (self.worker, Instant::now());
        {
            let state = worker.claims.state();
            let mut running = state.running.values();
            if state.stopping || running.any(|run| run.suspect && asked < run.claimed + HEAD_START)
            {
                return Ok(false);
            }
        }
        let chosen = self.queues.iter().enumerate().find_map(|(index, queue)| {
            queue.due.filter(|&due| due.max(queue.resting_until) <= asked)?;
            let room = worker.room(queue.task, queue.id.suspect);
            (room > 0).then_some((index, room))
        });
        let Some((index, room)) = chosen else { return Ok(false) };
        let queue = &mut self.queues[index];
        let (claimed, next_due) = worker.driver.claim(&queue.id, room, worker.tuning.lease).await?;
        let now = Instant::now();
        self.in_backlog = claimed.len() == room;
        queue.due = next_due.map(|wait| now + wait);
        if claimed.is_empty() && next_due == Some(Duration::ZERO) {
            queue.resting_until = now + queue.rest;
            queue.rest =
                (queue.rest * 2).min(worker.tuning.poll_interval.clamp(RECHECK, LONGEST_BACK_OFF));
        } else {
            queue.rest = RECHECK;
        }
        claimed
            .into_iter()
            .for_each(|task| worker.start(queue.task, queue.id.suspect, task, asked));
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
