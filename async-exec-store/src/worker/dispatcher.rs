//! The loop that records endings and claims tasks.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::Worker;
use super::claims::Origin;
use super::pace::MOMENT;
use super::queue::{QueueState, RECHECK};
use super::queues::Queues;
use super::record::Unrecorded;
use super::room::Room;
use crate::model::units::{LONGEST_IDLE, duration};
use crate::model::{BATCH, ClaimRequest, Claimed, Result, Sequel, StoreError, Survey, limit_key};

/// How long a suspect runs before other tasks are claimed beside it.
const HEAD_START: Duration = Duration::from_secs(1);
/// After this, a claimed task that has not begun goes back for another replica to take.
const LONGEST_WAIT: Duration = MOMENT.saturating_mul(3);
/// Keys at their limits can take long to look through. After claims have got nothing for this long,
/// priorities give way until one gets something.
const LONGEST_SEARCH: Duration = MOMENT;
const LONGEST_BACK_OFF: Duration = Duration::from_secs(1);
/// For how long a survey's list of paused names may be relied on, whatever the poll interval.
const PAUSES_HOLD_FOR: Duration = Duration::from_millis(1250);
const WARN_EVERY: Duration = Duration::from_secs(60);

pub(super) struct Dispatcher<'a> {
    worker: &'a Worker,
    queues: Queues,
    /// When to look again at a queue that is due, and had no room.
    recheck_at: Option<Instant>,
    /// Since when one claim after the other has got nothing.
    searching_since: Option<Instant>,
    next_upkeep: Instant,
    next_prune: Instant,
    wants_survey: bool,
    /// When the last survey gets too old, unless the store announces everything.
    pauses_expire: Option<Instant>,
    has_warned_of_migration: bool,
}

impl<'a> Dispatcher<'a> {
    pub(super) fn new(worker: &'a Worker) -> Self {
        let now = Instant::now();
        Self {
            worker,
            queues: Queues::new(&worker.tasks),
            recheck_at: None,
            searching_since: None,
            next_upkeep: now,
            next_prune: now,
            wants_survey: true,
            pauses_expire: None,
            has_warned_of_migration: false,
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
        // A task that is announced during one survey may have to come before all that it found.
        for _ in 0..2 {
            self.read_hints();
            if self.wants_survey {
                worker.unless_stopping(self.survey()).await.transpose()?;
            }
        }
        let now = Instant::now();
        if self.claim().await? {
            return Ok(Some(Instant::now()));
        }
        let due = self.queues.0.iter().filter_map(QueueState::due).filter(|&due| due > now);
        let may_resume =
            self.pauses_expire.filter(|_| self.queues.0.iter().any(|queue| queue.is_paused));
        let times = due.chain(may_resume).chain(self.recheck_at).chain(unrecorded.retry_at);
        Ok(Some(times.fold(self.next_upkeep, Instant::min)))
    }

    /// An error makes the upkeep due, so claims wait again until endings can be recorded.
    fn may_claim_while_recording(&self) -> bool {
        self.queues.0.iter().any(QueueState::is_in_backlog)
            && !self.wants_survey
            && self.next_upkeep > Instant::now()
            && self.queues.0.iter().all(|queue| !queue.id.suspect || queue.due().is_none())
    }

    fn read_hints(&mut self) {
        let (mut state, now) = (self.worker.claims.state(), Instant::now());
        self.wants_survey |= std::mem::take(&mut state.wants_survey);
        if self.wants_survey && self.worker.driver.announces_everything() {
            self.next_upkeep = now;
        }
        let hinted = self.queues.0.iter_mut().filter(|queue| state.hinted.contains(&queue.task));
        hinted.for_each(|queue| queue.hinted(now));
        state.hinted.clear();
        self.wants_survey |= self.pauses_expire.is_some_and(|at| at <= now)
            && self.queues.0.iter().any(|queue| queue.is_paused || queue.is_due(now));
    }

    /// Returns when it is next due.
    async fn upkeep(&mut self) -> Result<Instant> {
        let Worker { driver, tuning, host, .. } = self.worker;
        let survey = self.survey().await?;
        let has_expired_claim = survey.next_expiry.is_some_and(|expiry| expiry < survey.now);
        let more_to_rescue = has_expired_claim && driver.rescue().await?;
        self.wants_survey |= has_expired_claim;
        let retentions = [tuning.retention, tuning.dead_retention];
        let pruning =
            [0, 1].map(|at| survey.oldest_ended[at].map(|age| retentions[at].saturating_sub(age)));
        let mut more_to_prune = false;
        for (dead, wait) in [false, true].into_iter().zip(pruning) {
            // A role that may not delete, or a foreign key, must not hold up the tasks.
            more_to_prune |= self.next_prune <= Instant::now()
                && wait == Some(Duration::ZERO)
                && driver.prune(dead, retentions[usize::from(dead)]).await.unwrap_or_else(|why| {
                    host.warn(format_args!("finished durable tasks were not pruned: {why}"));
                    self.next_prune = Instant::now() + WARN_EVERY;
                    false
                });
        }
        let pause = if more_to_rescue || more_to_prune {
            Duration::ZERO
        } else if driver.announces_everything() {
            let expiry = survey.next_expiry.map(|at| duration(at - survey.now + 1));
            pruning.into_iter().flatten().chain(expiry).fold(LONGEST_IDLE, Duration::min)
        } else {
            tuning.poll_interval.min(tuning.lease)
        };
        Ok(Instant::now() + pause)
    }

    async fn survey(&mut self) -> Result<Survey> {
        let survey = self.worker.driver.survey().await?;
        self.queues.surveyed(&survey, &self.worker.tasks);
        self.wants_survey = false;
        self.pauses_expire =
            (!self.worker.driver.announces_everything()).then(|| Instant::now() + PAUSES_HOLD_FOR);
        Ok(survey)
    }

    /// The first queue that is due and has room. A task that ends meanwhile would give its slot to a
    /// later one, out of turn, so then it chooses again. None starts meanwhile, which bounds that.
    fn choose(&mut self, now: Instant) -> Option<(usize, Room)> {
        let claims = &self.worker.claims;
        loop {
            let running = claims.state().running.len();
            let chosen = self.first_with_room(now)?;
            if claims.state().running.len() == running {
                return Some(chosen);
            }
        }
    }

    fn first_with_room(&mut self, now: Instant) -> Option<(usize, Room)> {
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
            !self.queues.0.iter().any(|queue| queue.is_due(now) && needs_a_slot(queue));
        // Without that, a slot that comes free during this loop could go to a lower priority.
        let (mut blocked, mut without_room) = (self.worker.blocked(), Vec::new());
        let mut due = Vec::from_iter(
            self.queues.0.iter_mut().enumerate().filter(|(_, queue)| queue.is_due(now)),
        );
        if self.searching_since.is_some_and(|since| now > since + LONGEST_SEARCH) {
            due.sort_by_key(|(_, queue)| queue.missed_at);
        }
        for (index, queue) in due {
            let higher = without_room.extract_if(.., |(_, priority)| *priority > queue.priority);
            higher.for_each(|(task, _)| blocked.add(task));
            if blocked.holds_up(queue.task) {
                continue;
            }
            match self.worker.room(queue, may_claim_ahead, now) {
                Room::Full => {}
                Room::Crowded => self.recheck_at = Some(now + RECHECK),
                room => return Some((index, room)),
            }
            without_room.extend((!queue.id.suspect).then_some((queue.task, queue.priority)));
        }
        None
    }

    /// Returns whether to go on at once.
    async fn claim(&mut self) -> Result<bool> {
        let (worker, asked) = (self.worker, Instant::now());
        let Some((index, room)) = self.choose(asked) else {
            self.searching_since = None;
            return Ok(false);
        };
        let claimed = self.claim_from(index, room).await?;
        let missed_at = claimed.is_empty().then_some(asked);
        (self.queues.0[index].missed_at, self.searching_since) =
            (missed_at, missed_at.map(|at| self.searching_since.unwrap_or(at)));
        let (queue, lease) = (&self.queues.0[index], worker.tuning.lease);
        let task = &worker.tasks[queue.task];
        let window = task.admission.rate_limit.map(|rate| rate.window);
        let longest_wait = match room {
            Room::InLine => window.map(|_| lease / 2),
            _ => Some(LONGEST_WAIT.min(lease / 4)),
        };
        let origin = Origin {
            task: queue.task,
            suspect: queue.id.suspect,
            priority: queue.priority,
            has_limits: task.has_limits(),
            window,
            asked,
            start_by: longest_wait.map(|wait| Instant::now() + wait),
        };
        let rightly_keyed = claimed.into_iter().filter(|claimed| {
            let key =
                task.definition.limit_by.map(|argument| limit_key(&claimed.payload, argument));
            let Some(key) = key.filter(|key| *key != claimed.limit_key) else { return true };
            worker.claims.hand_back(claimed, &origin, Sequel::LimitKey(key));
            false
        });
        worker.claims.add(rightly_keyed.collect(), origin);
        worker.start_waiting();
        self.queues.served(index);
        Ok(true)
    }

    async fn claim_from(&mut self, index: usize, room: Room) -> Result<Vec<Claimed>> {
        let (worker, queue) = (self.worker, &mut self.queues.0[index]);
        let task = &worker.tasks[queue.task];
        let may_be_ahead = !queue.id.suspect && !queue.needs_a_slot;
        let (mut limit, mut is_ahead) = match room {
            Room::Now(count) => (count, false),
            Room::Soon(count) => (count, true),
            _ => (1, may_be_ahead),
        };
        if task.has_limits() && !worker.driver.is_migrated().await? {
            if !std::mem::replace(&mut self.has_warned_of_migration, true) {
                let task = format_args!("durable task `{}` has a limit, which", task.name());
                worker.host.warn(StoreError::not_migrated(task));
            }
            queue.look_again_in(None);
            return Ok(Vec::new());
        }
        if task.definition.limit_by.is_some() && !queue.id.is_keyed {
            // These are only given their keys, which takes no slot.
            is_ahead = may_be_ahead;
            limit = queue.cursor.map_or(limit, |_| queue.most_by_size().clamp(1, BATCH));
        } else if task.has_limits() || queue.id.is_keyed {
            let rivals = self.queues.rivals(index);
            return worker
                .claim_limited(&mut self.queues.0[index], &rivals, (limit, is_ahead))
                .await;
        }
        let lease = worker.tuning.lease;
        let request = ClaimRequest { queue: &queue.id, from: queue.cursor, limit, lease, is_ahead };
        let (claimed, head) = worker.driver.claim(request).await?;
        queue.claimed(&claimed, head, worker.longest_rest());
        Ok(claimed)
    }
}

impl Worker {
    /// Of a queue whose due tasks others keep locked.
    pub(super) fn longest_rest(&self) -> Duration {
        self.tuning.poll_interval.min(LONGEST_BACK_OFF)
    }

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
