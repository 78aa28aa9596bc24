use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_exec_core::agenda::LONGEST;
use async_exec_core::growth::Bounds;
use async_exec_core::options::MAX_COUNT;

use super::rejection::{RejectedTask, Rejection};

pub(super) const MAX_THREADS: usize = 100_000;
const MAX_STACK: usize = 1 << 30;
const UNBOUNDED: usize = usize::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    ThreadPool,
    Tokio,
    ThreadPerTask,
    Inline,
    Adapter,
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::ThreadPool => "thread_pool",
            Self::Tokio => "tokio",
            Self::ThreadPerTask => "thread_per_task",
            Self::Inline => "inline",
            Self::Adapter => "adapter",
        }
    }
}

type Spawn = dyn Fn(Box<dyn FnOnce() + Send>) + Send + Sync;

/// The kind and bounds of an executor. Every kind runs both `fn` and `async fn`, in order.
///
/// Impossible sizes, and options that the kind does not have, fail `enable()`.
///
/// ```
/// # use async_exec_runtime::{ExecutorConfig, Rejection};
/// let reports = ExecutorConfig::thread_pool()
///     .core_size(8)
///     .max_size(32)
///     .queue_capacity(500)
///     .rejection(Rejection::CallerRuns);
/// ```
#[derive(Clone)]
#[must_use]
pub struct ExecutorConfig {
    pub(crate) kind: Kind,
    pub(crate) core_size: Option<usize>,
    pub(crate) max_size: Option<usize>,
    pub(crate) concurrency_limit: Option<usize>,
    pub(crate) queue_capacity: Option<usize>,
    pub(crate) keep_alive: Duration,
    pub(crate) core_timeout: bool,
    pub(crate) prestart: bool,
    pub(crate) thread_name_prefix: Option<String>,
    pub(crate) stack_size: Option<usize>,
    pub(crate) rejection: Rejection,
    pub(crate) on_rejected: Option<Arc<dyn Fn(RejectedTask) + Send + Sync>>,
    pub(crate) spawn: Option<Arc<Spawn>>,
}

impl ExecutorConfig {
    pub(crate) fn of(kind: Kind) -> Self {
        Self {
            kind,
            core_size: None,
            max_size: None,
            concurrency_limit: None,
            queue_capacity: None,
            keep_alive: Duration::from_secs(60),
            core_timeout: false,
            prestart: false,
            thread_name_prefix: None,
            stack_size: None,
            rejection: Rejection::Abort,
            on_rejected: None,
            spawn: None,
        }
    }

    /// Makes a pool that grows as the JDK's does: up to the core size, then the queue fills, then up to the
    /// maximum size, then calls are rejected. The default is 8 threads and a queue of 10,000.
    pub fn thread_pool() -> Self {
        Self::of(Kind::ThreadPool)
    }

    /// Runs `async fn` on the Tokio runtime, and plain `fn` on threads started as needed. The
    /// default is 1,024 at once and a queue of 10,000.
    pub fn tokio() -> Self {
        Self::of(Kind::Tokio)
    }

    /// Starts a new thread for each task. The default is 256 at once and a queue of 10,000.
    pub fn thread_per_task() -> Self {
        Self::of(Kind::ThreadPerTask)
    }

    /// Runs each task during its call, without a bound; meant for tests. Where the caller cannot
    /// block, on a current-thread runtime, a task that has to wait goes on as a Tokio task.
    pub fn inline() -> Self {
        Self::of(Kind::Inline)
    }

    /// Puts a bound in front of anything that can run a closure, such as `rayon::spawn`. The
    /// default is as many at once as there are cores, and a queue of 10,000.
    ///
    /// `spawn` must hand the closure to another thread and return at once; for a job, the timer
    /// calls it. If it drops the closure instead, the tasks left without a worker are rejected. A
    /// task that another of this executor awaits before it has started gets a thread of ours.
    pub fn adapter(spawn: impl Fn(Box<dyn FnOnce() + Send>) + Send + Sync + 'static) -> Self {
        Self { spawn: Some(Arc::new(spawn)), ..Self::of(Kind::Adapter) }
    }

    /// Sets how many threads a pool starts before it queues.
    pub fn core_size(self, size: usize) -> Self {
        Self { core_size: Some(size), ..self }
    }

    /// Sets how many threads a pool may have once its queue is full. Defaults to the core size.
    pub fn max_size(self, size: usize) -> Self {
        Self { max_size: Some(size), ..self }
    }

    /// Sets how many tasks run at once, on every kind but a pool.
    pub fn concurrency_limit(self, limit: usize) -> Self {
        Self { concurrency_limit: Some(limit), ..self }
    }

    /// Sets how many tasks may wait, up to a billion. With 0, a task needs a free slot right away.
    /// Memory is taken as the queue fills.
    pub fn queue_capacity(self, capacity: usize) -> Self {
        // Only `unbounded_queue` may say "no bound"; this fails the check instead.
        Self { queue_capacity: Some(capacity.min(UNBOUNDED - 1)), ..self }
    }

    /// Lets the queue grow until memory runs out. A pool then never grows past its core size.
    pub fn unbounded_queue(self) -> Self {
        Self { queue_capacity: Some(UNBOUNDED), ..self }
    }

    /// Sets how long a thread beyond the core size stays without work. Defaults to 60 seconds.
    pub fn keep_alive(self, keep_alive: Duration) -> Self {
        Self { keep_alive: keep_alive.min(LONGEST), ..self }
    }

    /// Lets a pool's core threads leave after the keep-alive too.
    pub fn allow_core_thread_timeout(self, allow: bool) -> Self {
        Self { core_timeout: allow, ..self }
    }

    /// Starts a pool's core threads in `enable()`, not with its first tasks.
    pub fn prestart(self, prestart: bool) -> Self {
        Self { prestart, ..self }
    }

    /// Threads are named with this and a number from 1. Defaults to the executor's name and `-`.
    pub fn thread_name_prefix(self, prefix: impl Into<String>) -> Self {
        Self { thread_name_prefix: Some(prefix.into()), ..self }
    }

    /// Sets the stack size of the executor's threads, in bytes.
    pub fn stack_size(self, bytes: usize) -> Self {
        Self { stack_size: Some(bytes), ..self }
    }

    /// Sets what becomes of a call that finds no room. Defaults to [`Rejection::Abort`].
    pub fn rejection(self, rejection: Rejection) -> Self {
        Self { rejection, on_rejected: None, ..self }
    }

    /// Decides about each call that finds no room, on the calling thread, in place of a policy.
    pub fn on_rejected(self, handler: impl Fn(RejectedTask) + Send + Sync + 'static) -> Self {
        Self { rejection: Rejection::Abort, on_rejected: Some(Arc::new(handler)), ..self }
    }

    pub(crate) fn bounds(&self) -> Bounds {
        let limited = |default: usize, queue: usize| {
            let limit = self.concurrency_limit.unwrap_or(default);
            Bounds { core: limit, max: limit, queue: self.queue_capacity.unwrap_or(queue) }
        };
        match self.kind {
            Kind::ThreadPool => {
                let core = self.core_size.unwrap_or(self.max_size.map_or(8, |max| max.min(8)));
                Bounds { core, max: self.max_size.unwrap_or(core), ..limited(0, 10_000) }
            }
            Kind::Tokio => limited(1024, 10_000),
            Kind::ThreadPerTask => limited(256, 10_000),
            Kind::Inline => limited(MAX_COUNT, UNBOUNDED),
            Kind::Adapter => {
                limited(std::thread::available_parallelism().map_or(1, usize::from), 10_000)
            }
        }
    }

    pub(crate) fn faults(&self) -> Vec<String> {
        let (pool, inline) = (self.kind == Kind::ThreadPool, self.kind == Kind::Inline);
        let foreign = [
            ("core_size", !pool && self.core_size.is_some()),
            ("max_size", !pool && self.max_size.is_some()),
            ("prestart", !pool && self.prestart),
            ("concurrency_limit", (pool || inline) && self.concurrency_limit.is_some()),
            ("queue_capacity", inline && self.queue_capacity.is_some()),
        ];
        let kind = self.kind.name();
        let bound = if pool { "`core_size` and `max_size`" } else { "`concurrency_limit`" };
        let hint = if inline { String::new() } else { format!(", which is sized by {bound}") };
        let mut faults: Vec<String> = (foreign.iter().filter(|(_, given)| *given))
            .map(|(option, _)| format!("`{option}` does not apply to `{kind}`{hint}"))
            .collect();
        faults.extend(check_bounds(self.kind, self.bounds()).err());
        if self.stack_size.is_some_and(|bytes| !(16 * 1024..=MAX_STACK).contains(&bytes)) {
            faults.push(format!("`stack_size` must be from 16384 to {MAX_STACK} bytes"));
        }
        if self.thread_name_prefix.as_ref().is_some_and(|prefix| prefix.contains('\0')) {
            faults.push("`thread_name_prefix` cannot hold a NUL character".to_owned());
        }
        faults
    }

    pub(crate) fn warning(&self) -> Option<String> {
        let Bounds { core, max, queue } = self.bounds();
        (queue == UNBOUNDED && self.usual_size() > core.max(1)).then(|| {
            format!("its queue is unbounded, so it will never grow from {core} to its `max_size` of {max}")
        })
    }

    /// Returns `max_size`, or the core size if neither that nor the queue has a limit, as under Boot's defaults.
    pub(super) fn usual_size(&self) -> usize {
        let Bounds { core, max, queue } = self.bounds();
        if (max, queue) == (MAX_THREADS, UNBOUNDED) { core } else { max }
    }
}

pub(super) fn check_bounds(kind: Kind, Bounds { core, max, queue }: Bounds) -> Result<(), String> {
    let option = if kind == Kind::ThreadPool { "max_size" } else { "concurrency_limit" };
    let threads = matches!(kind, Kind::ThreadPool | Kind::ThreadPerTask);
    let most = if threads { MAX_THREADS } else { MAX_COUNT };
    if !(1..=most).contains(&max) {
        Err(format!("`{option}` is {max}, but must be from 1 to {most}"))
    } else if core > max {
        Err(format!("`core_size` is {core}, which is more than its `max_size` of {max}"))
    } else if queue > MAX_COUNT && queue != UNBOUNDED {
        Err(format!(
            "`queue_capacity` is more than {MAX_COUNT}; for no bound, use `unbounded_queue()`"
        ))
    } else {
        Ok(())
    }
}

impl fmt::Debug for ExecutorConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Bounds { core, max, queue } = self.bounds();
        match self.kind {
            Kind::Inline => return f.write_str("inline"),
            Kind::ThreadPool => write!(f, "thread_pool(core {core}, max {max}")?,
            kind => write!(f, "{}(limit {max}", kind.name())?,
        }
        match queue {
            UNBOUNDED => write!(f, ", unbounded queue, {:?})", self.rejection),
            _ => write!(f, ", queue {queue}, {:?})", self.rejection),
        }
    }
}
