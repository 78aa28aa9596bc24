//! What the tests share.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use async_exec_runtime::{Builder, ExecutorConfig};
use tokio::sync::watch;

/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Holds threads and futures back until it is opened.
#[derive(Clone, Debug, Default)]
pub struct Gate(Arc<(Mutex<bool>, Condvar, watch::Sender<bool>)>);

impl Gate {
    /// Lets everyone through, from now on.
    pub fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
        self.0.2.send_replace(true);
    }

    /// Blocks until it is open.
    pub fn wait(&self) {
        let (open, opened, _) = &*self.0;
        let waited = opened.wait_timeout_while(open.lock().unwrap(), PATIENCE, |open| !*open);
        let timed_out = waited.unwrap().1.timed_out();
        assert!(!timed_out, "the gate was never opened");
    }

    /// Resolves once it is open.
    pub async fn opened(self) {
        self.0.2.subscribe().wait_for(|open| *open).await.unwrap();
    }
}

/// A list that threads share.
#[derive(Debug)]
pub struct Record<T>(Arc<Mutex<Vec<T>>>);

impl<T> Default for Record<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Record<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: Clone> Record<T> {
    /// Appends.
    pub fn push(&self, item: T) {
        self.0.lock().unwrap().push(item);
    }

    /// A copy of the list.
    pub fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }

    /// Its length.
    pub fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    /// Blocks until it has `count` items, and returns them.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<T> {
        eventually(|| self.count() >= count);
        self.all()
    }
}

impl Write for Record<String> {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        self.push(String::from_utf8_lossy(line).into_owned());
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Counts who is inside a stretch of code, and remembers the most at once.
#[derive(Clone, Debug, Default)]
pub struct Gauge(Arc<[AtomicUsize; 2]>);

/// Counts in its [`Gauge`] until it is dropped.
#[derive(Debug)]
pub struct Inside(Gauge);

impl Gauge {
    /// Counts one more.
    pub fn enter(&self) -> Inside {
        let [now, most] = &*self.0;
        most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
        Inside(self.clone())
    }

    /// The most that were inside at once.
    pub fn most(&self) -> usize {
        self.0[1].load(SeqCst)
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        self.0.0[0].fetch_sub(1, SeqCst);
    }
}

/// Blocks until other threads have made `condition` true.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "the condition never held");
        std::thread::yield_now();
    }
}

/// Lets Tokio's other tasks run until `condition` is true.
pub async fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "the condition never held");
        tokio::task::yield_now().await;
        std::thread::yield_now();
    }
}

/// A builder whose error handler writes to the returned record.
pub fn recording() -> (Builder, Record<String>) {
    let failures = Record::default();
    let writer = failures.clone();
    let builder = async_exec_runtime::builder();
    (builder.on_error(move |failure| writer.push(failure.to_string())), failures)
}

/// A subscriber that writes its lines to the returned record.
pub fn subscriber() -> (impl tracing::Subscriber + Send + Sync, Record<String>) {
    // While it knows only one subscriber, `tracing` lets a thread that has none switch an event off.
    static SECOND: std::sync::OnceLock<tracing::Dispatch> = std::sync::OnceLock::new();
    SECOND.get_or_init(|| tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new()));
    let lines = Record::default();
    let writer = lines.clone();
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(move || writer.clone());
    (subscriber.finish(), lines)
}

/// One executor of each bounded kind.
pub fn bounded_kinds(limit: usize, queue: usize) -> [ExecutorConfig; 4] {
    let adapter = ExecutorConfig::adapter(|work| drop(std::thread::spawn(work)));
    [
        ExecutorConfig::thread_pool().core_size(limit),
        ExecutorConfig::tokio().concurrency_limit(limit),
        ExecutorConfig::thread_per_task().concurrency_limit(limit),
        adapter.concurrency_limit(limit),
    ]
    .map(|config| config.queue_capacity(queue))
}

/// Asserts that the text of `$value` holds each part.
#[macro_export]
macro_rules! assert_mentions {
    ($value:expr, $($part:expr),+ $(,)?) => {{
        let text = $value.to_string();
        $(assert!(text.contains($part), "`{}` is not in: {text}", $part);)+
    }};
}

#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal),*) => { $(#[doc = include_str!($path)] mod $name {})* };
    }

    pages!(
        readme: "../../README.md",
        executors: "../../docs/executors.md",
        scheduling: "../../docs/scheduling.md",
        tasks: "../../docs/tasks.md",
        testing: "../../docs/testing.md"
    );
}
