//! Claiming a task that has a `cluster_limit` or a `rate_limit`.
//!
//! Only a claim takes room under a limit, and each claim of a name raises its revision. So a worker
//!
//! 1. reads the revision, and after that what is running and what has started;
//! 2. shares out the room that this leaves, and reads which tasks come first;
//! 3. claims those, in one step that does nothing if the revision has changed.
//!
//! Whatever else happens in between only makes room, and nothing stays locked between two steps. A
//! place under `cluster_limit` is simply a task that is running, so it comes back with a rescue.
//!
//! A start counts against a rate from its claim until a window after the end of its first lease, and
//! a task does not begin after that lease. Once it has begun its worker shortens this to one window,
//! or to nothing if it is handed back. So a worker that dies can only have counted too much.
//!
//! Keys take [turns](super::keys), and the cost of one does not depend on how many tasks it has
//! waiting. Before a task runs its key is worked out again, and one that was stored under another, or
//! under none, is handed back with the right one.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::definition::Task;
use super::keys::KeyTurns;
use super::queue::QueueState;
use super::shared::Worker;
use crate::backend::{Purpose, TaskSession};
use crate::model::units::Micros;
use crate::model::{
    Admits, BATCH, Batch, Claimed, KeyRequest, LimitedClaim, Position, QueuedTask, Result, Starts,
    TaskRow, Usage, UsageRequest, room_under, within_bytes,
};

pub(super) const PROMOTED_AT_ONCE: usize = 1000;
/// A poll asks about at least this many keys, since some may turn out to have nothing.
const FEWEST_KEYS: usize = 16;

/// What the dispatcher wants of a claim. The fields are those of a `ClaimRequest`.
#[derive(Clone, Copy)]
pub(super) struct Order {
    pub(super) count: usize,
    pub(super) bytes: usize,
    pub(super) least_priority: i64,
    pub(super) admits: Admits,
    pub(super) is_prefetch: bool,
    pub(super) token: i64,
}

/// What one poll has found.
#[derive(Default)]
struct Candidates {
    /// For each key in turn, the tasks that it has room for, in order.
    lines: Vec<Vec<QueuedTask>>,
    /// If nothing is claimed, the next poll is at this time.
    again_at: Option<Micros>,
}

impl Candidates {
    fn again_at(&mut self, time: Micros) {
        self.again_at = Some(self.again_at.map_or(time, |earlier| earlier.min(time)));
    }

    /// Adds the first `count` of one key's tasks, as far as they are due.
    fn add_line(&mut self, mut tasks: Vec<QueuedTask>, count: usize, task: &Task, now: Micros) {
        for early in tasks.extract_if(.., |queued| queued.due_at > now) {
            self.again_at(early.due_at);
        }
        tasks.sort_by_key(|queued| {
            (Reverse(task.priority(queued.priority)), queued.due_at, queued.id)
        });
        tasks.truncate(count);
        self.lines.push(tasks);
    }
}

pub(super) async fn claim(worker: &Worker, queue: &mut QueueState, order: Order) -> Result<Batch> {
    let (task, lease) = (&worker.tasks[queue.task], worker.tuning.lease);
    let (name, is_by_key) = (task.name(), task.definition.limit_by.is_some());
    let keys = queue.keys.as_mut().expect("the queue is claimed under limits");
    let (mut session, usage) =
        read_usage(worker, task, queue.id.is_keyed, keys, order.count).await?;
    let (now, running) = (usage.now, usage.running.len());
    let revision = usage.revision.unwrap_or_default();
    let candidates = match is_by_key {
        true => {
            let width =
                if queue.missed_at.is_some() { BATCH } else { order.count.max(FEWEST_KEYS) };
            poll_by_key(&mut *session, task, keys, usage, (order.count, width)).await?
        }
        false => poll_in_line(&mut *session, task, keys, usage).await?,
    };
    drop(session);

    let (mut chosen, needs) = choose(candidates.lines, task, order.admits);
    let best = chosen.first().map(|first| task.priority(first.priority));
    chosen.retain(|queued| task.priority(queued.priority) >= order.least_priority);
    chosen.truncate(within_bytes(
        chosen.iter().take(order.count).map(|queued| queued.size),
        order.bytes,
    ));
    let mut tasks = Vec::new();
    if !chosen.is_empty() {
        let ids = &Vec::from_iter(chosen.iter().map(|queued| queued.id));
        let counts_for = task.admission.rate_limit.map(|rate| lease + rate.window);
        let Order { token, is_prefetch, .. } = order;
        let request = LimitedClaim {
            name,
            revision,
            ids,
            token,
            replica: &worker.replica,
            lease,
            is_prefetch,
            counts_for,
            is_by_key,
        };
        tasks = worker.backend.tasks(Purpose::Write).await?.claim_limited(&request).await?;
        // Those whose rows were locked may stay so, and have had their turn too.
        keys.served(
            &chosen.iter().filter_map(|queued| queued.limit_key.as_deref()).collect(),
            running,
        );
    }

    let has_more = best.is_some() || needs > queue.needs;
    queue.due.set(if has_more { Some(now) } else { candidates.again_at }, now);
    queue.note_claim(&tasks, !chosen.is_empty(), worker.longest_rest());
    queue.is_in_backlog = !tasks.is_empty();
    queue.priority = best.unwrap_or(queue.priority);
    queue.needs = needs;
    // A task that was replaced after the poll has not been counted under its new key.
    let mut counted =
        HashMap::<_, _>::from_iter(chosen.into_iter().map(|queued| (queued.id, queued.limit_key)));
    for task in &mut tasks {
        task.limit_key = counted.remove(&task.id).flatten();
    }
    Ok(Batch { now, tasks, head: None })
}

/// A task that some run is waiting for.
pub(super) struct Wanted {
    pub(super) id: i64,
    pub(super) limit_key: Option<String>,
    /// A run lends the task its own place under `cluster_limit`.
    pub(super) has_place: bool,
}

impl Wanted {
    pub(super) fn of(row: &TaskRow, has_place: bool) -> Self {
        Self { id: row.id, limit_key: row.limit_key.clone(), has_place }
    }
}

/// Claims the wanted tasks as far as any limits allow. For one that needs a place under them, it claims the first of
/// that line. Returns the store's time, and each task with the position of the one that it stands for.
pub(super) async fn claim_wanted(
    worker: &Worker,
    task: &Task,
    wanted: &[Wanted],
    token: i64,
) -> Result<(Micros, Vec<(usize, Claimed)>)> {
    let (name, is_by_key, lease) =
        (task.name(), task.definition.limit_by.is_some(), worker.tuning.lease);
    let (mut session, usage) =
        read_usage(worker, task, is_by_key, &mut KeyTurns::new(), wanted.len()).await?;
    let mut by_key = HashMap::<_, Vec<_>>::new();
    for (at, one) in wanted.iter().enumerate() {
        by_key.entry(one.limit_key.as_deref().filter(|_| is_by_key)).or_default().push(at);
    }
    let mut chosen = HashMap::new();
    for (key, positions) in by_key {
        let started = starts(&mut *session, task, &[key.unwrap_or_default()]).await?;
        let mut started = started.values().map(|starts| starts.count).sum();
        let is_unlimited = !task.has_limits() || (is_by_key && key.is_none());
        let mut running = usage
            .running
            .iter()
            .filter(|run| !is_by_key || run.limit_key.as_deref() == key)
            .count();
        let mut line = [&usage.with_priority[..], &usage.oldest].concat();
        if let Some(limit_key) = key {
            let Position { due_at, id, .. } = Position::START;
            let request = [KeyRequest { limit_key, count: positions.len(), due_at, id }];
            line = session.first_tasks(name, true, &request).await?;
            line.extend(session.first_tasks(name, false, &request).await?);
        }
        let mut candidates = Candidates::default();
        candidates.add_line(line, positions.len(), task, usage.now);
        let mut line = candidates.lines.concat().into_iter().map(|queued| queued.id);
        for at in positions {
            let Wanted { id, has_place, .. } = wanted[at];
            let counted = if has_place { 0 } else { running };
            let next = match room_under(task.admission, counted, started) {
                _ if is_unlimited => Some(id),
                0 => None,
                _ if has_place => Some(id),
                _ => line.find(|id| !chosen.contains_key(id)),
            };
            if let Some(id) = next {
                chosen.insert(id, (at, key));
                (running, started) = (running + 1, started + 1);
            }
        }
    }
    drop(session);
    if chosen.is_empty() {
        return Ok((usage.now, Vec::new()));
    }
    let request = LimitedClaim {
        name,
        revision: usage.revision.unwrap_or_default(),
        ids: &Vec::from_iter(chosen.keys().copied()),
        token,
        replica: &worker.replica,
        lease,
        is_prefetch: false,
        counts_for: task.admission.rate_limit.map(|rate| lease + rate.window),
        is_by_key,
    };
    let claimed = worker.backend.tasks(Purpose::Write).await?.claim_limited(&request).await?;
    let claimed = claimed.into_iter().map(|claimed| {
        let (at, key) = chosen[&claimed.id];
        (at, Claimed { limit_key: key.map(str::to_owned), ..claimed })
    });
    Ok((usage.now, claimed.collect()))
}

/// Returns the tasks that a claim admits, by priority and then in turn, and what it must admit for the others.
fn choose(lines: Vec<Vec<QueuedTask>>, task: &Task, admits: Admits) -> (Vec<QueuedTask>, Admits) {
    let (mut chosen, mut needs) = (Vec::new(), Admits::default());
    for line in lines {
        for (depth, queued) in line.into_iter().enumerate() {
            if queued.needs() > admits {
                needs = needs.max(queued.needs());
                break;
            }
            chosen.push((depth, queued));
        }
    }
    let rank = |depth: usize, queued: &QueuedTask| {
        let is_first_suspect = depth == 0 && queued.needs() == Admits::Suspects;
        (Reverse((is_first_suspect, task.priority(queued.priority))), depth)
    };
    chosen.sort_by_key(|(depth, queued)| rank(*depth, queued));
    (chosen.into_iter().map(|(_, queued)| queued).collect(), needs)
}

/// Reads again if it first had to create the revision, promote tasks that may come before the others, or
/// learn that there are priorities.
async fn read_usage(
    worker: &Worker,
    task: &Task,
    is_keyed: bool,
    keys: &mut KeyTurns,
    count: usize,
) -> Result<(Box<dyn TaskSession>, Usage)> {
    let (name, mut is_repeat) = (task.name(), false);
    loop {
        let (newest, since) = keys.arrivals_wanted();
        let from = keys.cursor("").unwrap_or(Position::START);
        let request =
            UsageRequest { name, is_keyed, with_priority: 1, oldest: 0, from, newest, since };
        let request = match task.definition.limit_by {
            Some(_) if keys.has_priorities => {
                UsageRequest { with_priority: BATCH, oldest: count.max(FEWEST_KEYS), ..request }
            }
            Some(_) => request,
            None => {
                let count = count.min(room_under(task.admission, 0, 0));
                UsageRequest { with_priority: count, oldest: count, newest: 0, ..request }
            }
        };
        let mut session = worker.backend.tasks(Purpose::Read).await?;
        let usage = session.usage(&request).await?;
        let has_new_priorities =
            !std::mem::replace(&mut keys.has_priorities, !usage.with_priority.is_empty())
                && keys.has_priorities;
        if is_repeat || !(usage.revision.is_none() || usage.has_unpromoted || has_new_priorities) {
            return Ok((session, usage));
        }
        drop(session);
        if usage.revision.is_none() {
            worker.backend.tasks(Purpose::Write).await?.create_limit(name).await?;
        }
        if usage.has_unpromoted {
            worker.backend.tasks(Purpose::Write).await?.promote(name, PROMOTED_AT_ONCE).await?;
            keys.expect_arrivals();
        }
        is_repeat = true;
    }
}

/// Returns the earliest place of a task without a priority. No task of their key comes to lie
/// before it, unless it is committed late or is still to be promoted.
fn first_place<'a>(tasks: impl IntoIterator<Item = &'a QueuedTask>, usage: &Usage) -> Position {
    let first =
        tasks.into_iter().filter(|task| task.priority.is_none()).map(QueuedTask::position).min();
    first
        .filter(|first| !usage.has_unpromoted && first.due_at <= usage.now)
        .unwrap_or(Position::START)
}

async fn starts(
    session: &mut dyn TaskSession,
    task: &Task,
    keys: &[&str],
) -> Result<HashMap<String, Starts>> {
    if task.admission.rate_limit.is_none() {
        return Ok(HashMap::new());
    }
    Ok(session
        .starts(task.name(), keys)
        .await?
        .into_iter()
        .map(|starts| (starts.limit_key.clone(), starts))
        .collect())
}

/// Polls under limits that all of a name's tasks share. Their one line has the empty key.
async fn poll_in_line(
    session: &mut dyn TaskSession,
    task: &Task,
    keys: &mut KeyTurns,
    usage: Usage,
) -> Result<Candidates> {
    let starts = starts(session, task, &[""]).await?.remove("");
    let room = room_under(
        task.admission,
        usage.running.len(),
        starts.as_ref().map_or(0, |starts| starts.count),
    );
    keys.set_cursor("", first_place(usage.running.iter().chain(&usage.oldest), &usage));
    let mut candidates =
        Candidates { again_at: starts.map(|starts| starts.free_at), ..Candidates::default() };
    candidates.add_line([usage.with_priority, usage.oldest].concat(), room, task, usage.now);
    Ok(candidates)
}

/// Asks about up to `width` keys that have room, for `count` tasks in all.
async fn poll_by_key(
    session: &mut dyn TaskSession,
    task: &Task,
    keys: &mut KeyTurns,
    usage: Usage,
    (count, width): (usize, usize),
) -> Result<Candidates> {
    let (name, now, mut candidates) = (task.name(), usage.now, Candidates::default());
    keys.wake(now);
    keys.note_arrivals(&usage.newest, now);
    if let Some((after, size)) = keys.page_wanted(usage.running.len()) {
        let page = session.key_page(name, after, size).await?;
        keys.note_page(page);
    }
    let fronts = || usage.with_priority.iter().chain(&usage.oldest);
    for queued in fronts().chain(usage.newest.iter().rev()).chain(&usage.running) {
        if let Some(key) = &queued.limit_key {
            keys.add(
                key,
                if queued.priority.is_none() { queued.position() } else { Position::START },
            );
        }
    }
    let mut running = HashMap::<&str, Vec<&QueuedTask>>::new();
    for queued in &usage.running {
        running.entry(queued.limit_key.as_deref().unwrap_or_default()).or_default().push(queued);
    }
    let running_of = |key: &str| running.get(key).map_or(&[][..], Vec::as_slice);
    let room = |key: &str, started| room_under(task.admission, running_of(key).len(), started);

    // Those whose turn it is come first, and then those that may have a higher priority.
    let mut wanted =
        Vec::from_iter(keys.in_turn().filter(|key| room(key, 0) > 0).take(width).cloned());
    let has_unasked = wanted.len() == width;
    let mut seen = HashSet::<_>::from_iter(wanted.iter().cloned());
    for front in [&usage.with_priority, &usage.oldest] {
        let others = front.iter().filter_map(|queued| queued.limit_key.clone());
        let others = others.filter(|key| {
            keys.cursor(key).is_some() && room(key, 0) > 0 && seen.insert(key.clone())
        });
        wanted.extend(others.take(width));
    }

    let starts = starts(session, task, &Vec::from_iter(wanted.iter().map(String::as_str))).await?;
    let (mut requests, mut leaving) = (Vec::new(), Vec::new());
    let share = count.div_ceil(wanted.len().max(1));
    for key in &wanted {
        let Position { due_at, id, .. } = keys.cursor(key).unwrap_or(Position::START);
        match starts.get(key).map(|starts| (room(key, starts.count), starts.free_at)) {
            Some((0, free_at)) if running_of(key).is_empty() => {
                leaving.push((key.clone(), Some(free_at)))
            }
            Some((0, free_at)) => candidates.again_at(free_at),
            left => {
                let count = left.map_or_else(|| room(key, 0), |(left, _)| left).min(share);
                requests.push(KeyRequest { limit_key: key, count, due_at, id });
            }
        }
    }
    let mut by_key = HashMap::<_, Vec<_>>::new();
    for has_priority in [false, true] {
        if !requests.is_empty() && (keys.has_priorities || !has_priority) {
            for queued in session.first_tasks(name, has_priority, &requests).await? {
                by_key
                    .entry(queued.limit_key.clone().unwrap_or_default())
                    .or_default()
                    .push(queued);
            }
        }
    }
    let mut idle = HashSet::from_iter(wanted.iter().map(String::as_str));
    for KeyRequest { limit_key: key, count, .. } in requests {
        match by_key.remove(key) {
            Some(tasks) => {
                keys.set_cursor(
                    key,
                    first_place(tasks.iter().chain(running_of(key).iter().copied()), &usage),
                );
                candidates.add_line(tasks, count, task, now);
                idle.remove(key);
            }
            None if running_of(key).is_empty() => leaving.push((key.to_owned(), None)),
            None => {}
        }
    }
    let goes_on = has_unasked && (width < BATCH || !leaving.is_empty());
    keys.remove(leaving);
    if !idle.is_empty() {
        keys.served(&idle, usage.running.len());
    }
    if goes_on || keys.is_sweeping(usage.running.len()) {
        candidates.again_at(now);
    }
    keys.next_wake_up().into_iter().for_each(|time| candidates.again_at(time));
    Ok(candidates)
}
