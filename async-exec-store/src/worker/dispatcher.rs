//! The loop that records endings and claims tasks.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::board::Ended;
use super::{PATIENCE, Worker, within};
use crate::error::Result;
use crate::sql::queue::Queue;

/// Before trying again for a due task that had no room, or that another worker had locked.
const RECHECK: Duration = Duration::from_millis(20);
/// How long a suspect runs before other tasks are claimed beside it.
const HEAD_START: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(1);
const WARN_EVERY: Duration = Duration::from_secs(60);

/// A queue, and what is known of it.
struct Lane {
    task: usize,
    queue: Queue,
    due: Option<Instant>,
    /// It is left alone until then, unless a task is announced.
    resting_until: Instant,
}

pub(super) struct Dispatcher<'a> {
    worker: &'a Worker,
    /// Suspects first. Among the rest, the one served last is last.
    lanes: Vec<Lane>,
    /// The last claim got all that it asked for.
    in_backlog: bool,
    next_upkeep: Instant,
    next_prune: Instant,
    wants_survey: bool,
}

impl<'a> Dispatcher<'a> {
    pub(super) fn new(worker: &'a Worker) -> Self {
        let now = Instant::now();
        let lanes = [true, false].into_iter().flat_map(|suspect| {
            worker.tasks.iter().enumerate().map(move |(task, (definition, _))| {
                let queue = Queue { name: definition.signature.name, suspect };
                Lane { task, queue, due: None, resting_until: now }
            })
        });
        let lanes = lanes.collect();
        Self {
            worker,
            lanes,
            in_backlog: false,
            next_upkeep: now,
            next_prune: now,
            wants_survey: true,
        }
    }

    /// Returns once the drain has begun and every claim is settled.
    pub(super) async fn run(mut self) {
        let (mut back_off, mut warned) = (RECHECK, None::<Instant>);
        let mut unrecorded = Vec::new();
        loop {
            match self.step(&mut unrecorded).await {
                Ok(None) => return,
                Ok(Some(next)) => {
                    back_off = RECHECK;
                    if next > Instant::now() {
                        tokio::select! {
                            () = self.worker.board.changed.notified() => {}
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
    async fn step(&mut self, unrecorded: &mut Vec<Ended>) -> Result<Option<Instant>> {
        let worker = self.worker;
        self.read_board();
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
            let notes = self.worker.board.notes();
            if notes.stopping {
                let settled = notes.running.is_empty() && notes.ended.is_empty();
                return Ok((!settled).then(|| Instant::now() + PATIENCE));
            }
        }
        if self.next_upkeep <= Instant::now() {
            let next = self.worker.unless_stopping(self.upkeep()).await.transpose()?;
            self.next_upkeep = next.unwrap_or(self.next_upkeep);
            self.survey().await?;
        }
        let now = Instant::now();
        if self.claim().await? {
            return Ok(Some(Instant::now()));
        }
        if self.wants_survey {
            self.survey().await?;
            return Ok(Some(Instant::now()));
        }
        let wake = |lane: &Lane| {
            // One that is due had no room. Other work on its executor ends without telling us.
            let due = lane.due?.max(lane.resting_until);
            Some(if due > now { due } else { now + RECHECK })
        };
        Ok(Some(self.lanes.iter().filter_map(wake).fold(self.next_upkeep, Instant::min)))
    }

    /// An error makes the upkeep due, so claims wait again until endings can be recorded.
    fn may_claim_while_recording(&self) -> bool {
        self.in_backlog
            && self.next_upkeep > Instant::now()
            && self.lanes.iter().all(|lane| !lane.queue.suspect || lane.due.is_none())
    }

    fn read_board(&mut self) {
        let (mut notes, now) = (self.worker.board.notes(), Instant::now());
        self.wants_survey |= std::mem::take(&mut notes.wants_survey);
        for lane in &mut self.lanes {
            if !lane.queue.suspect && notes.hinted.remove(&lane.task) {
                (lane.due, lane.resting_until) = (Some(now), now);
            }
        }
    }

    /// Returns when it is next due.
    async fn upkeep(&mut self) -> Result<Instant> {
        let Worker { database, tuning, host, .. } = self.worker;
        crate::locks::Ledger::ping(&**database).await?;
        let more_to_rescue = database.rescue().await?;
        // A role that may not delete, or a foreign key, must not hold up the tasks.
        let more_to_prune = self.next_prune <= Instant::now()
            && within(PATIENCE / 3, database.prune(tuning.retention)).await.unwrap_or_else(|why| {
                host.warn(format_args!("finished durable tasks were not pruned: {why}"));
                self.next_prune = Instant::now() + WARN_EVERY;
                false
            });
        let more = more_to_rescue || more_to_prune;
        let pause = if more { Duration::ZERO } else { tuning.poll_interval.min(tuning.lease) };
        Ok(Instant::now() + pause)
    }

    async fn survey(&mut self) -> Result<()> {
        let queues: Vec<Queue> = self.lanes.iter().map(|lane| lane.queue).collect();
        let waits = self.worker.unless_stopping(self.worker.database.survey(&queues)).await;
        let now = Instant::now();
        for (lane, wait) in self.lanes.iter_mut().zip(waits.transpose()?.unwrap_or_default()) {
            lane.due = wait.map(|wait| now + wait);
        }
        self.wants_survey = false;
        Ok(())
    }

    /// Claims from the first lane that is due and has room. Returns whether to go on at once.
    async fn claim(&mut self) -> Result<bool> {
        let (worker, asked) = (self.worker, Instant::now());
        {
            let notes = worker.board.notes();
            let mut running = notes.running.values();
            if notes.stopping || running.any(|run| run.suspect && asked < run.claimed + HEAD_START)
            {
                return Ok(false);
            }
        }
        let chosen = self.lanes.iter().enumerate().find_map(|(index, lane)| {
            lane.due.filter(|&due| due.max(lane.resting_until) <= asked)?;
            let room = worker.room(lane.task, lane.queue.suspect);
            (room > 0).then_some((index, room))
        });
        let Some((index, room)) = chosen else { return Ok(false) };
        let lane = &mut self.lanes[index];
        let claim = worker.database.claim(lane.queue, room, worker.tuning.lease);
        let claimed = within(PATIENCE, claim).await?;
        let filled = claimed.len() == room;
        self.in_backlog = filled;
        if claimed.is_empty() {
            lane.resting_until = Instant::now() + RECHECK;
        }
        if !filled {
            (lane.due, self.wants_survey) = (None, true);
        }
        claimed
            .into_iter()
            .for_each(|task| worker.start(lane.task, lane.queue.suspect, task, asked));
        if !lane.queue.suspect {
            self.lanes[index..].rotate_left(1);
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
            answer = within(PATIENCE, request) => Some(answer),
            () = self.host.stopping() => {
                // Or `step` would come straight back here, and never yield to the loop that does this.
                self.board.stop();
                None
            }
        }
    }
}
