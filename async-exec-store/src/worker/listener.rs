//! Hears of new tasks: from this process, and on PostgreSQL from any.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::sync::{Notify, broadcast};
use tokio::time::{sleep, timeout};

use super::Worker;

/// After a notification. Transactions that commit beside the one that sent it send none of their own,
/// and end soon after it: the second wait is for a slow disk.
const FURTHER_LOOKS: [Duration; 2] = [Duration::from_millis(15), Duration::from_millis(150)];

/// One for the process, since a transaction does not know which store it writes to.
static ANNOUNCEMENTS: LazyLock<broadcast::Sender<Option<&'static str>>> =
    LazyLock::new(|| broadcast::Sender::new(256));

/// Tells this process's workers that a task of this name, or of any, has been committed.
pub(crate) fn announce(name: Option<&'static str>) {
    // Fails only if no worker is running.
    let _ = ANNOUNCEMENTS.send(name);
}

impl Worker {
    pub(super) async fn listen(&self) {
        let heard = Notify::new();
        let from_the_store = self.listen_to_the_store(&heard);
        if self.driver.announces_everything() {
            tokio::join!(from_the_store, self.follow_the_clock());
        } else {
            tokio::join!(from_the_store, self.listen_here(), self.look_again(&heard));
        }
    }

    async fn follow_the_clock(&self) {
        let mut changes = self.host.clock_changes();
        while changes.changed().await.is_ok() {
            self.hint(None);
        }
    }

    async fn look_again(&self, heard: &Notify) {
        let mut is_heard = false;
        loop {
            if !is_heard {
                heard.notified().await;
            }
            sleep(FURTHER_LOOKS[0]).await;
            self.hint(None);
            is_heard = timeout(FURTHER_LOOKS[1], heard.notified()).await.is_ok();
            if !is_heard {
                self.hint(None);
            }
        }
    }

    async fn listen_here(&self) {
        let mut announcements = ANNOUNCEMENTS.subscribe();
        loop {
            self.hint(announcements.recv().await.unwrap_or(None));
        }
    }

    fn hint(&self, name: Option<&str>) {
        let task = self.tasks.iter().position(|task| Some(task.name()) == name);
        if task.is_some() || name.is_none() {
            self.claims.hint(task);
        }
    }

    async fn listen_to_the_store(&self, heard: &Notify) {
        let hear = |name: Option<&str>| {
            self.hint(name);
            heard.notify_one();
        };
        loop {
            // The dispatcher reports an outage, and polling covers a server that cannot notify.
            let _ = self.driver.listen(&hear).await;
            sleep(Duration::from_millis(500)).await;
        }
    }
}
