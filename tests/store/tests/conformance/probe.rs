//! Lets a test see its tasks run, and hold them.

use std::sync::Arc;

use async_exec_runtime::{AsyncExec, Builder, Inject, builder, stop_requested};
use async_exec_store::{Store, TaskRecord, TaskState, durable_task};
use async_exec_store_tests::{soon, until};
use tokio::sync::{Mutex, Semaphore, mpsc};

#[derive(Clone)]
pub(crate) struct Probe {
    sender: mpsc::UnboundedSender<String>,
    events: Arc<Mutex<mpsc::UnboundedReceiver<String>>>,
    gate: Arc<Semaphore>,
}

impl Probe {
    pub(crate) fn new() -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        Self { sender, events: Arc::new(Mutex::new(events)), gate: Arc::new(Semaphore::new(0)) }
    }

    pub(crate) fn say(&self, event: impl ToString) {
        self.sender.send(event.to_string()).unwrap();
    }

    pub(crate) async fn next(&self) -> String {
        soon("an event", self.events.lock().await.recv()).await.unwrap()
    }

    pub(crate) async fn next_few(&self, count: usize) -> Vec<String> {
        let mut events = Vec::new();
        for _ in 0..count {
            events.push(self.next().await);
        }
        events
    }

    /// The events so far.
    pub(crate) async fn rest(&self) -> Vec<String> {
        let mut events = self.events.lock().await;
        std::iter::from_fn(|| events.try_recv().ok()).collect()
    }

    /// Makes an event of each warning that this thread logs.
    pub(crate) fn hear_warnings(&self) -> tracing::subscriber::DefaultGuard {
        // With only one subscriber, `tracing` lets a thread that has none switch an event off.
        std::mem::forget(tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new()));
        let probe = self.clone();
        let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
        tracing::subscriber::set_default(subscriber.with_writer(move || probe.clone()).finish())
    }

    pub(crate) async fn wait_at_gate(&self) {
        self.gate.acquire().await.unwrap().forget();
    }

    pub(crate) fn let_through(&self, tasks: usize) {
        self.gate.add_permits(tasks);
    }

    pub(crate) fn builder(&self, store: &Store) -> Builder {
        builder()
            .state(self.clone())
            .state(crate::limit_histories::Log::default())
            .with(store.clone())
    }

    pub(crate) fn enable(&self, store: &Store) -> AsyncExec {
        self.builder(store).on_error(|_| {}).enable().unwrap()
    }
}

impl std::io::Write for Probe {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        self.say(String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Enables an instance on a Tokio runtime of its own.
pub(crate) fn replica(builder: Builder) -> AsyncExec {
    std::thread::spawn(|| builder.enable().unwrap()).join().unwrap()
}

pub(crate) async fn until_state(store: &Store, id: i64, state: TaskState) -> TaskRecord {
    let task = async || store.task(id).await.unwrap().unwrap();
    until(&format!("task {id} to be {state:?}"), async || task().await.state == state).await;
    task().await
}

#[durable_task]
pub(crate) async fn say(text: &str, Inject(probe): Inject<Probe>) {
    probe.say(text);
}

#[durable_task]
pub(crate) async fn gated(text: &str, Inject(probe): Inject<Probe>) {
    probe.say(text);
    probe.wait_at_gate().await;
}

#[durable_task]
pub(crate) async fn until_stopped(Inject(probe): Inject<Probe>) {
    probe.say("began");
    stop_requested().await;
    probe.say("told to stop");
}
