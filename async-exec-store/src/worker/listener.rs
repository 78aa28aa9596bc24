//! Hears of new tasks: from this process, and on PostgreSQL from any.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::sync::broadcast;

use super::Worker;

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
        tokio::join!(self.listen_here(), self.listen_to_the_database());
    }

    async fn listen_here(&self) {
        let mut announcements = ANNOUNCEMENTS.subscribe();
        loop {
            self.hint(announcements.recv().await.unwrap_or(None));
        }
    }

    fn hint(&self, name: Option<&str>) {
        let task = self.tasks.iter().position(|(task, _)| Some(task.signature.name) == name);
        if task.is_some() || name.is_none() {
            self.claims.hint(task);
        }
    }

    async fn listen_to_the_database(&self) {
        loop {
            // The dispatcher reports an outage, and polling covers a server that cannot notify.
            let _ = self.driver.listen(&|name| self.hint(name)).await;
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}
