//! A SQL database as a back end.

use std::sync::Arc;

use async_trait::async_trait;
use sqlx::Pool;

use super::connections::Connections;
use super::database::{Database, Mode};
use super::session::Session;
use super::{enqueue, migrate};
use crate::backend::{Backend, Hint, LockSession, Purpose, Setting, TaskSession};
use crate::model::{NewSignal, NewTask, Receipt, Result};

pub(crate) struct SqlBackend<DB: Database>(Connections<DB>);

impl<DB: Database> SqlBackend<DB> {
    /// With no `own_connections`, everything runs on the application's pool.
    pub(crate) fn new(application: Pool<DB>, own_connections: u32) -> Self {
        Self(Connections::new(application, own_connections))
    }

    async fn session(&self, purpose: Purpose) -> Result<Session<DB>> {
        let mode = match purpose {
            Purpose::Health | Purpose::Read | Purpose::Inspection => Mode::Read,
            Purpose::Renewal | Purpose::Write | Purpose::Control => Mode::Write,
        };
        Ok(Session::new(self.0.borrow(purpose).await?, mode))
    }
}

#[async_trait]
impl<DB: Database> Backend for SqlBackend<DB>
where
    Session<DB>: LockSession + TaskSession,
{
    fn with(&self, setting: &Setting) -> Arc<dyn Backend> {
        let size = match *setting {
            Setting::Connections(count) if !DB::IS_EMBEDDED => count,
            _ => self.0.size,
        };
        Arc::new(Self::new(self.0.application.clone(), size))
    }

    async fn ping(&self) -> Result<()> {
        self.session(Purpose::Health).await?.finish([]).await.map(drop)
    }

    async fn check_writable(&self) -> Result<()> {
        let tables = [
            "task", "ended", "failure", "key", "limit", "start", "schedule", "job_run", "pause",
            "replica", "step", "child", "signal", "activity",
        ];
        let mut statements =
            Vec::from(tables.map(|table| format!("DELETE FROM async_exec_{table} WHERE 1 = 0")));
        statements.push("UPDATE async_exec_task SET state = state WHERE 1 = 0".to_owned());
        statements.push("UPDATE async_exec_lock SET revision = revision WHERE 1 = 0".to_owned());
        statements.push("UPDATE shedlock SET locked_by = locked_by WHERE 1 = 0".to_owned());
        statements.extend(DB::RIGHTS_CHECK.map(str::to_owned));
        self.session(Purpose::Control).await?.send(&statements, true).await.map(drop)
    }

    async fn migrate(&self) -> Result<()> {
        migrate::migrate(&self.0).await
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        migrate::warnings(&self.0).await
    }

    async fn locks(&self, purpose: Purpose) -> Result<Box<dyn LockSession>> {
        Ok(Box::new(self.session(purpose).await?))
    }

    async fn tasks(&self, purpose: Purpose) -> Result<Box<dyn TaskSession>> {
        Ok(Box::new(self.session(purpose).await?))
    }

    async fn enqueue(&self, tasks: &[NewTask]) -> Result<Vec<i64>> {
        enqueue::commit(&self.0, tasks).await
    }

    async fn signal(&self, signal: &NewSignal) -> Result<Receipt> {
        enqueue::commit_signal(&self.0, signal).await
    }

    async fn listen(&self, hint: Hint<'_>) -> Result<()> {
        if !self.0.listens() {
            return std::future::pending().await;
        }
        DB::listen(self.0.own(), hint).await
    }
}
