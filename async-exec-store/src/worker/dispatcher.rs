//! The loop that polls and claims.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::claims::{Hints, Origin};
use super::limited::{self, Order, PROMOTED_AT_ONCE};
use super::listener::LocalCommits;
use super::pace::MOMENT;
use super::queue::{Due, QueueState};
use super::room::{self, Blocked, Room};
use super::shared::{BackOff, Warner, Worker};
use super::start::{is_keyed_rightly, start_waiting};
use crate::backend::Purpose;
use crate::model::units::{LONGEST_IDLE, micros, random_id};
use crate::model::{Admits, BATCH, Batch, ClaimRequest, Poll, Position, Result};

/// A suspect runs this long before other tasks are claimed beside it.
const HEAD_START: Duration = Duration::from_secs(1);
/// Keys at their limits can take long to search. After claims have got nothing for this long,
/// priorities give way until one gets something.
const LONGEST_SEARCH: Duration = MOMENT;
/// A poll's list of paused names may be relied on for this long, whatever the poll interval.
const PAUSES_HOLD_FOR: Duration = Duration::from_millis(1250);
/// A replica promotes the tasks of a name this much later if it could not decode some of them.
const DEFERENCE: Duration = Duration::from_millis(250);
/// The payloads of one claim may total this much.
const MOST_BYTES: usize = 2 << 20;

/// The queue to claim from next.
struct Choice {
    queue: usize,
    room: Room,
    /// The priority of the queue that comes after it.
    least_priority: i64,
}

pub(super) struct Dispatcher<'a> {
    worker: &'a Worker,
    commits: LocalCommits,
    /// This many tasks were running when the dispatcher last read its hints.
    running_at_hints: usize,
    queues: Vec<QueueState>,
    /// Each task's first delayed call comes due at this time.
    promotions: Vec<Due>,
    claims_made: u64,
    /// The dispatcher last chose at this time. The queues that were due by then had no room.
    chosen_at: Instant,
    /// The length of the payloads that one claim may take. It shrinks while claims get no answer.
    bytes: usize,
    /// The dispatcher comes back at this time to a queue that is due, and had no room.
    recheck_at: Option<Instant>,
    /// Every claim since this time has got nothing.
    searching_since: Option<Instant>,
    last_poll: Poll,
    next_poll: Instant,
    wants_poll: bool,
    /// The last poll gets too old at this time, unless the store announces everything.
    pauses_expire: Option<Instant>,
}

impl<'a> Dispatcher<'a> {
    pub(super) fn new(worker: &'a Worker) -> Self {
        Self {
            worker,
            commits: LocalCommits::new(worker),
            running_at_hints: 0,
            queues: QueueState::all(&worker.tasks),
            promotions: worker.tasks.iter().map(|_| Due::never()).collect(),
            claims_made: 0,
            chosen_at: Instant::now(),
            bytes: MOST_BYTES,
            recheck_at: None,
            searching_since: None,
            last_poll: Poll::default(),
            next_poll: Instant::now(),
            wants_poll: true,
            pauses_expire: None,
        }
    }

    /// Returns once the drain has begun.
    pub(super) async fn run(mut self) {
        let (Worker { claims, host, .. }, mut back_off, mut warner) =
            (self.worker, BackOff::default(), Warner::default());
        while !claims.state().is_stopping {
            // A silent store must not slow a shutdown, but a claim that is on its way must arrive.
            let stepped = tokio::select! {
                biased;
                () = host.stopping() => return,
                polled = self.poll_if_due() => polled,
            };
            match async {
                stepped?;
                self.claim().await
            }
            .await
            {
                Ok(has_claimed) => {
                    back_off = BackOff::default();
                    match self.next_step().filter(|_| !has_claimed) {
                        Some(next) => tokio::select! {
                            () = claims.may_claim.notified() => {}
                            () = self.commits.hear(self.worker) => {}
                            () = sleep_until(next) => {}
                        },
                        // A store in memory answers at once, and would never let the tasks run.
                        None => tokio::task::yield_now().await,
                    }
                }
                Err(why) => {
                    warner.warn(host, format_args!("durable tasks are held up: {why}"));
                    self.wants_poll = true;
                    tokio::select! {
                        () = host.stopping() => return,
                        () = sleep(back_off.next(BackOff::LONGEST)) => {}
                    }
                }
            }
        }
    }

    /// Returns when to go on if nothing happens before, or `None` for at once.
    fn next_step(&self) -> Option<Instant> {
        if self.wants_poll {
            return None;
        }
        let due =
            self.queues.iter().filter_map(QueueState::due_at).filter(|&due| due > self.chosen_at);
        let may_resume =
            self.pauses_expire.filter(|_| self.queues.iter().any(|queue| queue.is_paused));
        let times = due
            .chain(self.promotions.iter().filter_map(Due::time))
            .chain(may_resume)
            .chain(self.recheck_at);
        Some(times.fold(self.next_poll, Instant::min)).filter(|&next| next > Instant::now())
    }

    /// Brings what the dispatcher knows of the queues up to date.
    async fn poll_if_due(&mut self) -> Result<()> {
        let (worker, now) = (self.worker, Instant::now());
        for (task, due) in worker.tasks.iter().zip(&mut self.promotions) {
            if due.time().is_some_and(|time| time <= now) {
                let count = worker
                    .backend
                    .tasks(Purpose::Write)
                    .await?
                    .promote(task.name(), PROMOTED_AT_ONCE)
                    .await?;
                due.note_try(count == 0, worker.longest_rest());
                self.wants_poll = true;
            }
        }
        // A task that is announced during one poll may have to come before all that it found, and to
        // have a slot that has come free meanwhile. None starts meanwhile, which bounds that.
        let mut polls_left = 2;
        self.read_hints();
        while self.wants_poll && polls_left > 0 {
            let running = worker.claims.state().running.len();
            self.poll().await?;
            self.read_hints();
            let state = worker.claims.state();
            polls_left -= u8::from(state.waiting() > 0 || state.running.len() >= running);
        }
        Ok(())
    }

    fn read_hints(&mut self) {
        self.running_at_hints = self.worker.claims.state().running.len();
        self.commits.catch_up(self.worker);
        let Hints { enqueued, released, keys, returned, wants_poll } =
            std::mem::take(&mut self.worker.claims.state().hints);
        for queue in &mut self.queues {
            if enqueued.contains(&queue.task) {
                queue.enqueued(&self.worker.tasks[queue.task]);
            }
            if returned.contains(&queue.task) {
                queue.cursor = None;
            }
            if released.contains(&queue.task) {
                queue.released();
            }
            if let Some(turns) = queue.keys.as_mut().filter(|_| queue.id.is_keyed) {
                keys.iter()
                    .filter(|(task, _)| *task == queue.task)
                    .for_each(|(_, key)| turns.add(key, Position::START));
            }
        }
        let now = Instant::now();
        let is_stale = self.pauses_expire.is_some_and(|at| at <= now)
            && self.queues.iter().any(|queue| queue.is_paused || queue.is_due(now));
        self.wants_poll |= wants_poll || is_stale || self.next_poll <= now;
    }

    async fn poll(&mut self) -> Result<()> {
        let Worker { backend, tasks, .. } = self.worker;
        let poll = {
            let mut session = backend.tasks(Purpose::Read).await?;
            self.worker.journal.identify_store(&mut *session).await?;
            session.poll(&self.last_poll).await?
        };
        let (now, interval) = (Instant::now(), self.worker.poll_interval());
        let is_periodic = self.next_poll <= now || interval.is_none();
        let mut heads = HashMap::<&str, Vec<_>>::new();
        for head in &poll.heads {
            heads.entry(&head.name).or_default().push(head);
        }
        for queue in &mut self.queues {
            queue.polled(
                heads.get(&*queue.id.name).map_or(&[], Vec::as_slice),
                &tasks[queue.task],
                poll.now,
            );
            queue.is_paused = poll.paused.contains(&queue.id.name);
            if let Some(keys) = queue.keys.as_mut().filter(|_| is_periodic) {
                keys.review();
            }
        }
        let delayed =
            HashMap::<_, _>::from_iter(poll.delayed.iter().map(|(name, time)| (&**name, *time)));
        for (index, (task, due)) in tasks.iter().zip(&mut self.promotions).enumerate() {
            // Whoever promotes a task claims it, so a replica that can decode it is to come first.
            let has_misfit =
                self.worker.claims.state().misfits.get(&index).is_some_and(|&until| now < until);
            let deference = if has_misfit { micros(DEFERENCE) } else { 0 };
            due.set(delayed.get(task.name()).map(|time| time + deference), poll.now);
        }
        if is_periodic {
            self.next_poll = now + interval.unwrap_or(LONGEST_IDLE);
        }
        self.pauses_expire = interval.map(|_| now + PAUSES_HOLD_FOR);
        self.wants_poll = false;
        self.last_poll = poll;
        Ok(())
    }

    /// Returns the first queue that is due and has room. A task that ends meanwhile would give its slot to a later one,
    /// out of turn, so then it chooses again. None starts meanwhile, which bounds that.
    fn choose(&mut self, now: Instant) -> Option<Choice> {
        let claims = &self.worker.claims;
        loop {
            let running = claims.state().running.len();
            let chosen = self.first_with_room(now)?;
            if claims.state().running.len() == running {
                return Some(chosen);
            }
        }
    }

    fn first_with_room(&mut self, now: Instant) -> Option<Choice> {
        let mut due = Vec::from_iter(
            self.queues.iter_mut().enumerate().filter(|(_, queue)| queue.is_due(now)),
        );
        let suspect_since = self.worker.claims.state().suspect_since();
        self.recheck_at = suspect_since.map(|since| since + HEAD_START).filter(|&at| at > now);
        if due.is_empty() || self.recheck_at.is_some() || self.worker.claims.state().is_stopping {
            return None;
        }
        let has_suspect =
            |queue: &QueueState| queue.needs == Admits::Suspects && suspect_since.is_none();
        due.sort_by_key(|(_, queue)| (Reverse((has_suspect(queue), queue.priority)), queue.turn));
        if self.searching_since.is_some_and(|since| now > since + LONGEST_SEARCH) {
            due.sort_by_key(|(_, queue)| queue.missed_at);
        }
        let mut may_prefetch = due.iter().all(|(_, queue)| queue.needs == Admits::Untroubled);
        // Without that, a slot that comes free during this loop could go to a lower priority.
        let (mut blocked, mut without_room) = (Blocked::new(self.worker), Vec::new());
        let mut due = due.into_iter().peekable();
        while let Some((index, queue)) = due.next() {
            let higher = without_room.extract_if(.., |(_, priority)| *priority > queue.priority);
            higher.for_each(|(task, _)| blocked.add(task));
            if blocked.holds_up(queue.task) {
                continue;
            }
            match room::room(self.worker, queue, may_prefetch, now) {
                // While the recorder holds it up, a later queue must not be prefetched past it.
                Room::Full => {
                    may_prefetch &= !self
                        .worker
                        .claims
                        .state()
                        .waits_only_for_recorder(self.worker.tuning.concurrency)
                }
                Room::Crowded => self.recheck_at = Some(now + BackOff::SHORTEST),
                room => {
                    let room = if has_suspect(queue) && room != Room::InLine {
                        Room::Now(1)
                    } else {
                        room
                    };
                    let next = due.peek().map_or(i32::MIN.into(), |(_, next)| next.priority);
                    return Some(Choice {
                        queue: index,
                        room,
                        least_priority: next.min(queue.priority),
                    });
                }
            }
            without_room.push((queue.task, queue.priority));
        }
        None
    }

    /// Returns whether to go on at once, as after any claim.
    async fn claim(&mut self) -> Result<bool> {
        let (worker, asked) = (self.worker, Instant::now());
        self.chosen_at = asked;
        if !worker.claims.state().hints.returned.is_empty() {
            return Ok(true);
        }
        let Some(Choice { queue, room, least_priority }) = self.choose(asked) else {
            self.searching_since = None;
            return Ok(false);
        };
        // A slot that has just come free may be meant for a task that was committed just before.
        let has_new_room = worker.claims.state().running.len() < self.running_at_hints;
        if has_new_room && self.commits.catch_up(worker) {
            return Ok(true);
        }
        let queue = &mut self.queues[queue];
        let (count, is_prefetch) = match room {
            Room::Now(count) => (count, false),
            Room::Soon(count) => (count, true),
            _ => (1, queue.needs == Admits::Untroubled),
        };
        let admits = match queue.needs {
            _ if is_prefetch => Admits::Untroubled,
            Admits::Suspects if count == 1 && worker.claims.state().suspect_since().is_none() => {
                Admits::Suspects
            }
            _ => Admits::Rescued,
        };
        let order = Order {
            count,
            bytes: self.bytes,
            least_priority,
            admits,
            is_prefetch,
            token: random_id(),
        };
        let claimed = match queue.keys {
            Some(_) => limited::claim(worker, queue, order).await,
            None => claim_first(worker, queue, order).await,
        };
        self.bytes = if claimed.is_ok() {
            (self.bytes * 2).min(MOST_BYTES)
        } else {
            (self.bytes / 4).max(1)
        };
        worker.writes.note("claims", &claimed);
        let batch = claimed?;

        queue.missed_at = batch.tasks.is_empty().then_some(asked);
        self.searching_since = queue.missed_at.map(|at| self.searching_since.unwrap_or(at));
        self.claims_made += 1;
        queue.turn = self.claims_made;

        let (task, lease) = (&worker.tasks[queue.task], worker.tuning.lease);
        let origin =
            Origin::new((queue.task, task), lease, order.token, (asked, batch.now), &batch.tasks);
        let origin = if room == Room::InLine { origin.in_line(lease) } else { origin };
        hand_over(worker, batch, origin);
        Ok(true)
    }
}

async fn claim_first(worker: &Worker, queue: &mut QueueState, mut order: Order) -> Result<Batch> {
    let task = &worker.tasks[queue.task];
    if task.definition.limit_by.is_some() && queue.needs == Admits::Untroubled {
        // These tasks are only given their keys, which takes no slot.
        let count = queue.cursor.map_or(order.count, |_| BATCH);
        order = Order { count, is_prefetch: true, admits: Admits::Untroubled, ..order };
    }
    let Order { count, bytes, least_priority, admits, is_prefetch, token } = order;
    let (from, lease) = (queue.cursor.unwrap_or(Position::START), worker.tuning.lease);
    let request = ClaimRequest {
        queue: &queue.id,
        from,
        least_priority,
        count,
        bytes,
        admits,
        is_prefetch,
        token,
        replica: &worker.replica,
        lease,
    };
    let batch = worker.backend.tasks(Purpose::Write).await?.claim(&request).await?;
    queue.claimed(&batch, task, worker.longest_rest());
    Ok(batch)
}

/// Gives claimed tasks to the starter, in order. One that belongs under another limit key goes back.
fn hand_over(worker: &Worker, Batch { mut tasks, .. }: Batch, origin: Origin) {
    let would_pass_others = {
        let state = worker.claims.state();
        state.returning.contains_key(&origin.task) || state.hints.returned.contains(&origin.task)
    };
    if would_pass_others && !tasks.is_empty() {
        return worker.claims.hand_back(&origin, &tasks);
    }
    let task = &worker.tasks[origin.task];
    tasks.retain(|claimed| is_keyed_rightly(worker, claimed, &origin));
    // The last to start comes first, so that each priority can be split off the end.
    tasks.sort_unstable_by_key(|claimed| {
        (task.priority(claimed.priority), Reverse((claimed.due_at, claimed.id)))
    });
    while let Some(priority) = tasks.last().map(|claimed| task.priority(claimed.priority)) {
        let first = tasks.partition_point(|claimed| task.priority(claimed.priority) < priority);
        worker.claims.add(tasks.drain(first..).rev().collect(), Origin { priority, ..origin });
    }
    start_waiting(worker);
}
