//! Hears of new tasks: from this process, and on PostgreSQL from any.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{Notify, broadcast, watch};
use tokio::task::coop::unconstrained;
use tokio::time::{sleep, timeout};

use super::shared::Worker;

/// These polls follow a notification. Transactions that commit beside the one that sent it send
/// none of their own, and end soon after it: the second wait is for a slow disk.
const FURTHER_POLLS: [Duration; 2] = [Duration::from_millis(15), Duration::from_millis(150)];

/// A worker that falls further behind than this many announcements polls instead.
const BUFFERED: usize = 256;

/// The name of a task that is in its usual queue, or `None` for anything else.
pub(crate) type Announcement = Option<Cow<'static, str>>;

/// There is one channel for the process, since a transaction does not know which store it writes to.
static ANNOUNCEMENTS: LazyLock<broadcast::Sender<Announcement>> =
    LazyLock::new(|| broadcast::Sender::new(BUFFERED));

/// Tells this process's workers of a commit.
pub(crate) fn announce(name: Announcement) {
    // This fails only if no worker is running.
    let _ = ANNOUNCEMENTS.send(name);
}

/// The commits of this process. The dispatcher reads them itself, so that one which came before a slot
/// was freed is never heard of after it.
pub(super) enum LocalCommits {
    /// A store in memory tells of each change, and so does the test kit's clock.
    Watched([watch::Receiver<()>; 2]),
    Announced(broadcast::Receiver<Announcement>),
}

impl LocalCommits {
    pub(super) fn new(worker: &Worker) -> Self {
        match worker.backend.watches() {
            Some(watches) => {
                Self::Watched([watches.tasks.subscribe(), worker.host.clock_changes()])
            }
            None => Self::Announced(ANNOUNCEMENTS.subscribe()),
        }
    }

    /// Waits for the next commit, and makes a hint of it.
    pub(super) async fn hear(&mut self, worker: &Worker) {
        match self {
            Self::Watched([changes, clock_changes]) => tokio::select! {
                Ok(()) = changes.changed() => hint(worker, None),
                Ok(()) = clock_changes.changed() => hint(worker, None),
            },
            Self::Announced(all) => hint(worker, all.recv().await.unwrap_or(None).as_deref()),
        }
    }

    /// Makes hints of the commits that have come, and returns whether there were any.
    pub(super) fn catch_up(&mut self, worker: &Worker) -> bool {
        let mut count = 0;
        // Tokio's budget must not hide one, and a stream of them must not keep it here.
        while count <= BUFFERED && unconstrained(self.hear(worker)).now_or_never().is_some() {
            count += 1;
        }
        count > 0
    }
}

pub(super) async fn listen(worker: &Worker) {
    let heard = Notify::new();
    tokio::join!(listen_to_the_store(worker, &heard), poll_again(worker, &heard));
}

fn hint(worker: &Worker, name: Option<&str>) {
    if name.is_none() {
        worker.claims.hint(|hints| hints.wants_poll = true);
    } else if let Some(task) = worker.tasks.iter().position(|task| Some(task.name()) == name) {
        worker.claims.hint(|hints| hints.enqueued.extend([task]));
    }
}

async fn poll_again(worker: &Worker, heard: &Notify) {
    let mut is_heard = false;
    loop {
        if !is_heard {
            heard.notified().await;
        }
        sleep(FURTHER_POLLS[0]).await;
        hint(worker, None);
        is_heard = timeout(FURTHER_POLLS[1], heard.notified()).await.is_ok();
        if !is_heard {
            hint(worker, None);
        }
    }
}

async fn listen_to_the_store(worker: &Worker, heard: &Notify) {
    let hear = |name: Option<&str>| {
        hint(worker, name);
        heard.notify_one();
    };
    loop {
        // The dispatcher reports an outage, and polling covers a server that cannot notify.
        let _ = worker.backend.listen(&hear).await;
        sleep(Duration::from_millis(500)).await;
    }
}
