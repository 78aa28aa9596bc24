//! The JDK's growth rule: core, then queue, then max, then reject.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub core: usize,
    pub max: usize,
    /// `usize::MAX` is an unbounded queue.
    pub queue: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// A new worker takes this task, ahead of everything queued.
    NewWorker,
    Queue,
    Reject,
}

impl Bounds {
    /// `load` counts every unfinished task. Judging by it, not by the queue's length, means that
    /// a task which an idle worker is about to take never costs another task its place.
    pub fn admit(self, workers: usize, load: usize) -> Admission {
        if load >= self.max.max(workers).saturating_add(self.queue) {
            Admission::Reject
        } else if workers < self.core.max(1) || load >= workers.saturating_add(self.queue) {
            Admission::NewWorker
        } else {
            Admission::Queue
        }
    }
}
