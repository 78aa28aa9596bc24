//! Hears of new tasks: from this process, and on PostgreSQL from any.

use std::sync::LazyLock;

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
        match &*self.database {
            #[cfg(feature = "postgres")]
            crate::sql::Database::Postgres(pools) => {
                tokio::join!(self.listen_here(), self.listen_to_postgres(pools));
            }
            #[allow(unreachable_patterns, reason = "depends on the features")]
            _ => self.listen_here().await,
        }
    }

    async fn listen_here(&self) {
        let mut announcements = ANNOUNCEMENTS.subscribe();
        loop {
            match announcements.recv().await {
                Ok(Some(name)) => self.hint(name),
                Ok(None) | Err(_) => self.board.hint(None),
            }
        }
    }

    fn hint(&self, name: &str) {
        if let Some(task) = self.tasks.iter().position(|(task, _)| task.signature.name == name) {
            self.board.hint(Some(task));
        }
    }

    #[cfg(feature = "postgres")]
    async fn listen_to_postgres(&self, pools: &crate::sql::Pools<sqlx::Postgres>) {
        use std::time::Duration;

        let session = async || -> Result<(), sqlx::Error> {
            let mut listener = sqlx::postgres::PgListener::connect_with(pools.own()).await?;
            listener.eager_reconnect(false);
            listener.listen("async_exec_task").await?;
            self.board.hint(None);
            loop {
                match tokio::time::timeout(Duration::from_secs(30), listener.try_recv()).await {
                    Ok(heard) => match heard? {
                        Some(notification) => self.hint(notification.payload()),
                        None => return Ok(()),
                    },
                    // Only writing keeps a firewall from dropping the connection, or finds it dead.
                    Err(_) => _ = sqlx::query("SELECT 1").execute(&mut listener).await?,
                }
            }
        };
        loop {
            // The dispatcher reports an outage, and polling covers a server that cannot notify.
            let _ = session().await;
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}
