//! Following waits through the store.
//!
//! A running task leads on to the ids in its `awaits`, a parent to its children, and a follower to the
//! task that has its key. One that is due under a full `cluster_limit` leads to those who have the places. They are *unrelated*: the wait
//! does not need any one of them to end.

use std::collections::{HashMap, HashSet};

use super::notes::MOST_AWAITS;
use super::scene::Scene;
use crate::backend::{Purpose, TaskSession};
use crate::model::{
    BATCH, KeyRow, Poll, Position, QueuedTask, Result, TaskRow, UsageRequest, WaitsFor,
};
use crate::worker::Worker;

/// An unfinished task that a wait leads to.
pub(super) struct Reached {
    /// The position of that wait.
    pub(super) wait: usize,
    pub(super) row: TaskRow,
    pub(super) is_unrelated: bool,
}

/// One search.
pub(super) struct Chains<'a> {
    worker: &'a Worker,
    scene: &'a Scene,
    session: Box<dyn TaskSession>,
    /// The running tasks of each name that has been asked about.
    running: HashMap<String, Vec<QueuedTask>>,
}

impl<'a> Chains<'a> {
    /// The search also brings `poll` up to date.
    pub(super) async fn follow(
        worker: &'a Worker,
        scene: &'a Scene,
        poll: &mut Poll,
    ) -> Result<Vec<Reached>> {
        let mut session = worker.backend.tasks(Purpose::Read).await?;
        worker.journal.identify_store(&mut *session).await?;
        *poll = session.poll(poll).await?;
        let mut chains = Self { worker, scene, session, running: HashMap::new() };
        let (mut seen, mut found) = (HashSet::new(), Vec::new());
        let mut next = Vec::from_iter(scene.waits.iter().map(|wait| wait.id).enumerate());
        for is_unrelated in [false, true] {
            let mut holders = Vec::new();
            while !next.is_empty() {
                let ids = Vec::from_iter(next.iter().map(|&(_, id)| id));
                let rows = read_rows(&mut *chains.session, &ids).await?;
                for (wait, id) in std::mem::take(&mut next) {
                    let Some(row) = rows.get(&id).filter(|_| seen.insert((wait, id))) else {
                        continue;
                    };
                    let reached = Reached { wait, row: row.clone(), is_unrelated };
                    next.extend(chains.awaited(&reached).await?.into_iter().map(|id| (wait, id)));
                    let further = if is_unrelated { &mut next } else { &mut holders };
                    further.extend(chains.holders(row).await?.into_iter().map(|id| (wait, id)));
                    found.push(reached);
                }
            }
            next = holders;
        }
        Ok(found)
    }

    /// Returns the tasks that must end before this one can.
    async fn awaited(&mut self, Reached { wait, row, is_unrelated }: &Reached) -> Result<Vec<i64>> {
        let wait = &self.scene.waits[*wait];
        let is_ancestor = |id| self.scene.ancestors(wait).any(|run| run.claim.id == id);
        let awaited = match (row.waits_for, self.scene.run_of(row.id)) {
            (Some(WaitsFor::Task), _) => {
                let key = KeyRow::held_by(row.id, &row.name, row.dedup_key.as_deref());
                let keys = self.session.key_rows(key.as_slice(), false).await?;
                keys.iter().map(|key| key.task_id).collect()
            }
            (Some(WaitsFor::Children), _) => {
                let children = self.session.unfinished_children(row.id, 0, MOST_AWAITS).await?;
                children.iter().map(|child| child.child_id).collect()
            }
            // The waits of a run here are followed for their own sake.
            (_, Some(run)) => {
                if *is_unrelated {
                    run.awaits.clone()
                } else {
                    Vec::new()
                }
            }
            (_, None) => row.awaited_ids().collect(),
        };
        // What other replicas have written may be out of date, so only these circles are sure.
        let follows_ancestor =
            row.waits_for == Some(WaitsFor::Task) && awaited.iter().copied().any(is_ancestor);
        if row.id == wait.id && (is_ancestor(row.id) || follows_ancestor) {
            wait.abandon("it can end only after the task that waits for it");
        }
        Ok(awaited)
    }

    /// Returns the tasks that have the places under its `cluster_limit`, if it is due and none is free.
    async fn holders(&mut self, row: &TaskRow) -> Result<Vec<i64>> {
        let task = self.worker.tasks.iter().find(|task| task.name() == row.name);
        let limit = task.and_then(|task| task.admission.cluster_limit);
        let Some(limit) = limit.filter(|_| row.is_queued()) else { return Ok(Vec::new()) };
        if !self.running.contains_key(&row.name) {
            let request = UsageRequest {
                name: &row.name,
                is_keyed: row.limit_key.is_some(),
                with_priority: 0,
                oldest: 0,
                from: Position::START,
                newest: 0,
                since: 0,
            };
            self.running.insert(row.name.clone(), self.session.usage(&request).await?.running);
        }
        let holders = self.running[&row.name].iter().filter(|run| run.limit_key == row.limit_key);
        let holders = Vec::from_iter(holders.map(|run| run.id));
        Ok(if holders.len() >= limit { holders } else { Vec::new() })
    }
}

pub(super) async fn read_rows(
    session: &mut dyn TaskSession,
    ids: &[i64],
) -> Result<HashMap<i64, TaskRow>> {
    let mut rows = HashMap::new();
    for ids in ids.chunks(BATCH) {
        rows.extend(session.task_rows(ids, false).await?.into_iter().map(|row| (row.id, row)));
    }
    Ok(rows)
}
