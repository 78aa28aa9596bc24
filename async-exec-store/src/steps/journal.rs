//! A worker's way to the stored steps. Runs that write at the same time share a transaction.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_exec_runtime::spi::Host;

use crate::backend::{Backend, Batcher, Purpose, TaskSession, Writes, write_steps};
use crate::model::{ChildRow, ErrorKind, Result, StepRow, StepWrite, StoreError, Written};

/// A larger write has a transaction to itself, so that it holds up no other.
const MOST_SHARED_BYTES: usize = 16 << 10;
/// The pause between two tries doubles from the first to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(500)];

pub(crate) struct Journal {
    backend: Arc<dyn Backend>,
    pub(super) host: Host,
    writes: Writes,
    lease: Duration,
    batcher: Batcher<Arc<StepWrite>, Written>,
    pub(super) store_id: OnceLock<String>,
}

impl Journal {
    pub(crate) fn new(
        backend: Arc<dyn Backend>,
        host: Host,
        writes: Writes,
        lease: Duration,
    ) -> Arc<Self> {
        Arc::new(Self {
            backend,
            host,
            writes,
            lease,
            batcher: Batcher::default(),
            store_id: OnceLock::new(),
        })
    }

    /// Comes before a worker's first claim.
    pub(crate) async fn identify_store(&self, session: &mut dyn TaskSession) -> Result<()> {
        if self.store_id.get().is_none() {
            let id = session.store_id().await?;
            self.store_id.get_or_init(|| id);
        }
        Ok(())
    }

    /// Loads the task's steps and children, and waits out an outage.
    pub(super) async fn load(&self, task: i64) -> (Vec<StepRow>, Vec<ChildRow>) {
        let mut pauses = Pauses::default();
        loop {
            let loaded =
                async { self.backend.tasks(Purpose::Read).await?.steps_and_children(task).await };
            match loaded.await {
                Ok(loaded) => return loaded,
                Err(why) => pauses.after(Some(why), &self.host, task).await,
            }
        }
    }

    /// A write waits out an outage, since a step's work would else be done again. So it fails only
    /// for a write that the server will never take, and never answers [`Written::Locked`].
    pub(super) async fn write(self: &Arc<Self>, write: StepWrite) -> Result<Written> {
        let (write, mut pauses) = (Arc::new(write), Pauses::default());
        loop {
            // The send runs apart, since whoever sends a batch must go on even if its own run is dropped or held back.
            let sent = tokio::spawn(Arc::clone(self).send(Arc::clone(&write))).await;
            let sent = sent.map_err(StoreError::bad_reply).flatten();
            let why = match sent {
                Ok(Written::Locked) => None,
                Err(why) if why.kind() != ErrorKind::TooLarge => Some(why),
                answer => return answer,
            };
            pauses.after(why, &self.host, write.claim.id).await;
        }
    }

    async fn send(self: Arc<Self>, write: Arc<StepWrite>) -> Result<Written> {
        let send = |writes| async {
            let written = write_steps(&*self.backend, writes, self.lease).await;
            self.writes.note("steps", &written);
            written
        };
        if write.size() > MOST_SHARED_BYTES {
            return Ok(send(vec![write]).await?.remove(0));
        }
        self.batcher.ask(write, send).await
    }
}

#[derive(Default)]
struct Pauses {
    last: Duration,
    has_warned: bool,
}

impl Pauses {
    async fn after(&mut self, fault: Option<StoreError>, host: &Host, task: i64) {
        self.last = (self.last * 2).clamp(PAUSES[0], PAUSES[1]);
        if let Some(why) = fault.filter(|_| self.last == PAUSES[1] && !self.has_warned) {
            host.warn(format_args!("the steps of durable task {task} are held up: {why}"));
            self.has_warned = true;
        }
        tokio::time::sleep(self.last).await;
    }
}
