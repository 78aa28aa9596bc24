//! Searching the graph of who waits for whom.

use rustc_hash::FxHashSet;

use super::entry::{LimitId, TaskId};
use super::places::Places;
use super::waits::Waits;

/// A parent waits for its children, a task without a permit for its limit, and a limit for its holders.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Node {
    Task(TaskId),
    Limit(LimitId),
}

#[derive(Clone, Copy)]
pub(super) enum Towards {
    Waiting,
    Awaited,
}

/// A task that a walk has come to, and the node from which it was reached.
pub(super) struct Found {
    pub(super) task: TaskId,
    pub(super) from: Node,
}

type Nodes<'a> = Box<dyn Iterator<Item = Node> + 'a>;

#[derive(Clone, Copy)]
pub(super) struct WaitGraph<'a> {
    pub(super) places: &'a Places,
    pub(super) waits: &'a Waits,
}

impl<'a> WaitGraph<'a> {
    /// Finds a task that waits by way of `node`, and one that is awaited by way of it. The two walks take
    /// turns, so a long chain on one side costs nothing if the other side is soon found to be empty.
    pub(super) fn find_pair(
        self,
        node: Node,
        is_lender: impl Fn(TaskId) -> bool,
        is_borrower: impl Fn(TaskId) -> bool,
    ) -> Option<(TaskId, TaskId)> {
        let (mut waiting, mut awaited) =
            (self.walk(node, Towards::Waiting), self.walk(node, Towards::Awaited));
        let (mut lender, mut borrower) = (None, None);
        while lender.is_none() || borrower.is_none() {
            if lender.is_none() {
                lender = Some(waiting.next()?.task).filter(|&id| is_lender(id));
            }
            if borrower.is_none() {
                borrower = Some(awaited.next()?.task).filter(|&id| is_borrower(id));
            }
        }
        lender.zip(borrower)
    }

    /// Walks the graph depth first, beginning with `start` itself.
    pub(super) fn walk(self, start: Node, towards: Towards) -> impl Iterator<Item = Found> + 'a {
        let (mut seen, mut path) = (FxHashSet::default(), Vec::<(Node, Nodes<'a>)>::new());
        path.push((start, Box::new(std::iter::once(start))));
        std::iter::from_fn(move || {
            loop {
                let (from, neighbours) = path.last_mut()?;
                let (from, Some(node)) = (*from, neighbours.next()) else {
                    path.pop();
                    continue;
                };
                if seen.insert(node) {
                    path.push((node, self.neighbours(node, towards)));
                    if let Node::Task(task) = node {
                        return Some(Found { task, from });
                    }
                }
            }
        })
    }

    fn neighbours(self, node: Node, towards: Towards) -> Nodes<'a> {
        match (node, towards) {
            (Node::Task(id), Towards::Awaited) => {
                let children = self.waits.is_waiting(id).then(|| self.waits.children(id));
                let limits = self.places.lacking(id).map(Node::Limit);
                Box::new(children.into_iter().flatten().map(Node::Task).chain(limits))
            }
            (Node::Limit(limit), Towards::Awaited) => {
                let holders = self.places.limits[limit].holders.iter().copied();
                Box::new(holders.chain(self.places.next_waiter(limit)).map(Node::Task))
            }
            (Node::Task(id), Towards::Waiting) => {
                let parent =
                    self.waits.parent_of(id).filter(|&parent| self.waits.is_waiting(parent));
                let limits = self.places.limits.ids().filter(move |&limit| {
                    self.places.limits[limit].holders.contains(&id)
                        || self.places.next_waiter(limit) == Some(id)
                });
                Box::new(parent.map(Node::Task).into_iter().chain(limits.map(Node::Limit)))
            }
            (Node::Limit(limit), Towards::Waiting) => {
                let calls = self.waits.calls_of(limit, move |id| self.places.lacks(limit, id));
                let resuming = self.places.limits[limit].resuming.keys().copied();
                Box::new(resuming.chain(calls).map(Node::Task))
            }
        }
    }
}
