//! Hears of new tasks: from this process, and on PostgreSQL from any.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::sync::{Notify, broadcast};
use tokio::time::{sleep, timeout};

use super::shared::Worker;

/// After a notification. Transactions that commit beside the one that sent it send none of their own,
/// and end soon after it: the second wait is for a slow disk.
const FURTHER_LOOKS: [Duration; 2] = [Duration::from_millis(15), Duration::from_millis(150)];

/// The name of a task that is in its usual queue, or `None` for anything else.
pub(crate) type Announcement = Option<Cow<'static, str>>;

/// There is one for the process, since a transaction does not know which store it writes to.
static ANNOUNCEMENTS: LazyLock<broadcast::Sender<Announcement>> =
    LazyLock::new(|| broadcast::Sender::new(256));

/// Tells this process's workers of a commit.
pub(crate) fn announce(name: Announcement) {
    // This fails only if no worker is running.
    let _ = ANNOUNCEMENTS.send(name);
}

pub(super) async fn listen(worker: &Worker) {
    if let Some(watches) = worker.backend.watches() {
        let (mut changes, mut clock_changes) =
            (watches.tasks.subscribe(), worker.host.clock_changes());
        loop {
            tokio::select! {
                Ok(()) = changes.changed() => hint(worker, None),
                Ok(()) = clock_changes.changed() => hint(worker, None),
            }
        }
    }
    let heard = Notify::new();
    tokio::join!(
        listen_to_the_store(worker, &heard),
        listen_here(worker),
        look_again(worker, &heard)
    );
}

fn hint(worker: &Worker, name: Option<&str>) {
    if name.is_none() {
        worker.claims.hint(|hints| hints.wants_poll = true);
    } else if let Some(task) = worker.tasks.iter().position(|task| Some(task.name()) == name) {
        worker.claims.hint(|hints| hints.enqueued.extend([task]));
    }
}

async fn look_again(worker: &Worker, heard: &Notify) {
    let mut is_heard = false;
    loop {
        if !is_heard {
            heard.notified().await;
        }
        sleep(FURTHER_LOOKS[0]).await;
        hint(worker, None);
        is_heard = timeout(FURTHER_LOOKS[1], heard.notified()).await.is_ok();
        if !is_heard {
            hint(worker, None);
        }
    }
}

async fn listen_here(worker: &Worker) {
    let mut announcements = ANNOUNCEMENTS.subscribe();
    loop {
        hint(worker, announcements.recv().await.unwrap_or(None).as_deref());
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
