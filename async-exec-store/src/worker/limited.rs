//! Claiming a task that has a `cluster_limit` or a `rate_limit`.
//!
//! Only a claim takes room under a limit, and each claim of a name raises its revision. So a worker
//!
//! 1. reads the revision, and after that what is running and what has started;
//! 2. shares out the room that this leaves, and reads which tasks come first;
//! 3. claims those, in one step that does nothing if the revision has changed.
//!
//! Whatever else happens in between only makes room, and nothing stays locked between two steps. A
//! place under `cluster_limit` is simply a row that is `running`, so it comes back with a rescue.
//!
//! A start counts against a rate from its claim until a window after the end of its first lease, and
//! a task does not begin after that lease. Once it has begun its worker shortens this to one window,
//! or to nothing if it is handed back. So a worker that dies can only have counted too much.
//!
//! Keys take turns. Each look reads a page of them, with one step down an index for each, so its cost
//! does not depend on how many tasks a key has waiting. Before a task runs its key is worked out
//! again, and one that was stored under another, or under none, is handed back with the right one.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::Worker;
use super::queue::QueueState;
use crate::model::units::{Micros, duration};
use crate::model::{
    Candidate, Claimed, Grant, LimitedClaim, Look, LookRequest, Queue, Result, Starts, share_out,
};

const PAGE: usize = 64;
/// After a page that had nothing to claim.
const LONG_PAGE: usize = 1000;
const OLDEST: usize = 100;

/// A pass over the keys of one queue.
#[derive(Default)]
pub(super) struct Sweep {
    /// The last key that has had its turn. Empty before the first.
    after: String,
    pub(super) was_fruitful: bool,
    /// From the first key up to `after`, none had anything to claim. With when one may have.
    fruitless_until: Option<Micros>,
}

impl Sweep {
    /// A key that it has passed may have changed.
    pub(super) fn doubt(&mut self) {
        self.fruitless_until = None;
    }
}

/// The first tasks of each key, for as long as they are in the first of the queues.
fn choose(
    by_queue: Vec<Vec<Candidate>>,
    rivals: &[(Queue, i64)],
    grants: &[Grant<'_>],
) -> Vec<Candidate> {
    let all = by_queue
        .into_iter()
        .enumerate()
        .flat_map(|(queue, found)| found.into_iter().map(move |task| (queue, task)));
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|(queue, task)| (Reverse(rivals[*queue].1), task.position));
    let mut left = HashMap::<_, _>::from_iter(grants.iter().map(|grant| (grant.key, grant.count)));
    let chosen = all.into_iter().filter_map(|(queue, task)| {
        let left = left.get_mut(&*task.key).filter(|left| **left > 0)?;
        *left = if queue == 0 { *left - 1 } else { 0 };
        (queue == 0).then_some(task)
    });
    chosen.collect()
}

/// Those of the page first, since it is their turn.
fn due_keys<'a>(look: &'a Look, queue: &Queue) -> Vec<&'a str> {
    let paged = look.page.iter().filter(|(_, due_at)| *due_at <= look.now).map(|(key, _)| key);
    let oldest =
        look.oldest.iter().filter(|(priority, _)| *priority == queue.priority).map(|(_, key)| key);
    let mut seen = HashSet::new();
    let keys = paged.chain(oldest).map(String::as_str);
    keys.filter(|key| key.is_empty() != queue.is_keyed && seen.insert(*key)).collect()
}

impl Worker {
    /// Asks the store only for those that the look has not shown. Under `cluster_limit = 1` that is
    /// nearly none, and the benchmark loses about a fifth of its rate without this.
    async fn first_tasks(
        &self,
        look: &Look,
        rivals: &[(Queue, i64)],
        grants: &[Grant<'_>],
    ) -> Result<Vec<Candidate>> {
        let is_unrivalled = rivals[1..].iter().all(|(queue, _)| queue.suspect);
        let (mut chosen, mut unseen) = (Vec::new(), Vec::new());
        for &Grant { key, count } in grants {
            match look.firsts.get(key).filter(|_| is_unrivalled && count == 1) {
                Some(first) => chosen.push(first.clone()),
                None => unseen.push(Grant { key, count }),
            }
        }
        if !unseen.is_empty() {
            let queues = Vec::from_iter(rivals.iter().map(|(queue, _)| queue.clone()));
            let found = self.driver.candidates(&queues, &unseen).await?;
            chosen.extend(choose(found, rivals, &unseen));
        }
        Ok(chosen)
    }

    pub(super) async fn claim_limited(
        &self,
        queue: &mut QueueState,
        rivals: &[(Queue, i64)],
        (most, is_ahead): (usize, bool),
    ) -> Result<Vec<Claimed>> {
        let (task, id, lease) = (&self.tasks[queue.task], queue.id.clone(), self.tuning.lease);
        let (is_by_key, rate) = (task.definition.limit_by.is_some(), task.admission.rate_limit);
        // No key has a character below the space.
        let from_key = if id.is_keyed { format!("{} ", queue.sweep.after) } else { String::new() };
        let (page, oldest) = match (id.is_keyed, queue.sweep.fruitless_until) {
            (false, _) => (1, 0),
            (true, None) => (most.max(PAGE), OLDEST),
            (true, Some(_)) => (LONG_PAGE, OLDEST),
        };
        let look =
            self.driver.look(LookRequest { queue: &id, from_key: &from_key, page, oldest }).await?;

        let keys = due_keys(&look, &id);
        let starts = match rate.filter(|_| !keys.is_empty()) {
            Some(_) => self.driver.starts(&id.name, if is_by_key { &keys } else { &[""] }).await?,
            None => HashMap::new(),
        };
        let all_running = look.running.values().sum();
        let grants = share_out(&keys, most, (task.admission, is_by_key), |key| {
            let running =
                if is_by_key { look.running.get(key).copied().unwrap_or(0) } else { all_running };
            (running, starts.get(if is_by_key { key } else { "" }).map_or(0, |starts| starts.count))
        });
        let chosen = self.first_tasks(&look, rivals, &grants).await?;
        queue.needs_a_slot = is_ahead && chosen.iter().any(|task| task.needs_a_slot);
        if queue.needs_a_slot {
            return Ok(Vec::new());
        }

        let mut claimed = Vec::new();
        if !chosen.is_empty() {
            let ids = &Vec::from_iter(chosen.iter().map(|task| task.position.id));
            let (revision, counts_for) = (look.revision, rate.map(|rate| lease + rate.window));
            let request =
                LimitedClaim { queue: &id, revision, ids, lease, is_ahead, counts_for, is_by_key };
            claimed = self.driver.claim_limited(request).await?;
        }
        queue.note_claim(&claimed, !chosen.is_empty(), self.longest_rest());
        if claimed.is_empty() && !chosen.is_empty() {
            // Their rows may stay locked, so the next keys have the next turn.
            let last = grants.last().map(|grant| grant.key);
            let paged = look.page.iter().map(|(key, _)| key).find(|key| Some(key.as_str()) == last);
            queue.sweep = Sweep {
                after: paged.filter(|_| id.is_keyed).cloned().unwrap_or_default(),
                ..Sweep::default()
            };
            return Ok(claimed);
        }
        let is_all_granted = grants.iter().map(|grant| grant.count).sum::<usize>() == most;
        let turn = Turn {
            last_served: grants.last().map(|grant| grant.key).filter(|_| is_all_granted),
            is_last_page: look.page.len() < page || !id.is_keyed,
            has_every_due_key: look.oldest.len() < oldest && !is_all_granted,
            is_fruitful: !claimed.is_empty(),
        };
        let wait = queue.sweep.go_on(&look, &starts, turn);
        queue.look_again_in(wait);
        let mut keys =
            HashMap::<_, _>::from_iter(chosen.into_iter().map(|task| (task.position.id, task.key)));
        for task in &mut claimed {
            task.limit_key = keys.remove(&task.claim.id).unwrap_or_default();
        }
        Ok(claimed)
    }
}

/// How one look went.
struct Turn<'a> {
    /// The key at which the worker's room ran out, if it did.
    last_served: Option<&'a str>,
    is_last_page: bool,
    has_every_due_key: bool,
    is_fruitful: bool,
}

impl Sweep {
    /// Returns how long until the next look, unless only a change can make one worth while.
    fn go_on(
        &mut self,
        look: &Look,
        starts: &HashMap<String, Starts>,
        turn: Turn<'_>,
    ) -> Option<Duration> {
        let due_times = look.page.iter().map(|(_, due_at)| *due_at).filter(|&at| at > look.now);
        let times = due_times.chain(starts.values().map(|starts| starts.first_free_at));
        let so_far = if self.after.is_empty() { Some(Micros::MAX) } else { self.fruitless_until };
        let until = times.chain(so_far).min().unwrap_or(Micros::MAX);
        let has_passed_all = so_far.is_some() && turn.is_last_page;

        let mut paged = look.page.iter().map(|(key, _)| key.as_str());
        let last = turn.last_served.filter(|last| paged.clone().any(|key| key == *last));
        self.after = last
            .or(paged.next_back().filter(|_| !turn.is_last_page))
            .unwrap_or_default()
            .to_owned();
        self.was_fruitful = turn.is_fruitful;
        self.fruitless_until = so_far.map(|_| until).filter(|_| !turn.is_fruitful);
        if turn.is_fruitful
            || !(turn.has_every_due_key || (has_passed_all && self.after.is_empty()))
        {
            return Some(Duration::ZERO);
        }
        (self.after, self.fruitless_until) = (String::new(), None);
        (until < Micros::MAX).then(|| duration(until - look.now))
    }
}
