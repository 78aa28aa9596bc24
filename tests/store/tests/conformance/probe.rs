//! Lets a test see its tasks run, and hold them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use async_exec_runtime::{AsyncExec, Builder, Inject, builder, stop_requested};
use async_exec_store::{Store, TaskRecord, TaskState, durable_task};
use async_exec_store_tests::{Pool, soon, until};
use tokio::sync::{Mutex, mpsc, oneshot};

#[derive(Clone)]
pub(crate) struct Probe {
    sender: mpsc::UnboundedSender<String>,
    events: Arc<Mutex<mpsc::UnboundedReceiver<String>>>,
    gate: Arc<std::sync::Mutex<Gate>>,
    pub(crate) gauges: Arc<crate::waiting::Gauges>,
    /// For a task that plays several releases of itself.
    pub(crate) release: Arc<AtomicUsize>,
    pub(crate) pool: Option<Pool>,
}

/// Lets tasks through in the order in which they joined its line.
#[derive(Default)]
struct Gate {
    line: VecDeque<oneshot::Sender<()>>,
    permits: usize,
}

impl Gate {
    fn advance(&mut self) {
        while self.permits > 0
            && let Some(first) = self.line.pop_front()
        {
            // One that was cancelled while it waited uses no permit.
            self.permits -= usize::from(first.send(()).is_ok());
        }
    }
}

impl Probe {
    pub(crate) fn new() -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        Self {
            sender,
            events: Arc::new(Mutex::new(events)),
            gate: Arc::default(),
            gauges: Arc::default(),
            release: Arc::default(),
            pool: None,
        }
    }

    pub(crate) fn with_gauges(gauges: &Arc<crate::waiting::Gauges>) -> Self {
        Self { gauges: gauges.clone(), ..Self::new() }
    }

    pub(crate) fn with_pool(pool: Pool) -> Self {
        Self { pool: Some(pool), ..Self::new() }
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
        self.hear(tracing::Level::WARN)
    }

    /// The same for everything up to this level.
    pub(crate) fn hear(&self, level: tracing::Level) -> tracing::subscriber::DefaultGuard {
        // With only one subscriber, `tracing` lets a thread that has none switch an event off.
        std::mem::forget(tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new()));
        let probe = self.clone();
        let subscriber = tracing_subscriber::fmt().with_max_level(level);
        tracing::subscriber::set_default(subscriber.with_writer(move || probe.clone()).finish())
    }

    pub(crate) async fn wait_at_gate(&self) {
        self.join_line(None).await.unwrap();
    }

    /// Speaks and joins the line in one step, so tasks pass in the order in which they were heard.
    pub(crate) async fn say_and_wait(&self, event: impl ToString) {
        self.join_line(Some(event.to_string())).await.unwrap();
    }

    fn join_line(&self, event: Option<String>) -> oneshot::Receiver<()> {
        let ((place, turn), mut gate) = (oneshot::channel(), self.gate.lock().unwrap());
        gate.line.push_back(place);
        gate.advance();
        event.into_iter().for_each(|event| self.say(event));
        turn
    }

    pub(crate) fn let_through(&self, tasks: usize) {
        let mut gate = self.gate.lock().unwrap();
        gate.permits += tasks;
        gate.advance();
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
    probe.say_and_wait(text).await;
}

#[durable_task]
pub(crate) async fn until_stopped(Inject(probe): Inject<Probe>) {
    probe.say("began");
    stop_requested().await;
    probe.say("told to stop");
}
