//! What every back end keeps: locks, the history of runs, heartbeats and pauses.

use std::time::Duration;

use async_exec_runtime::spi::Heartbeat;
use async_trait::async_trait;

use crate::model::units::Micros;
use crate::model::{Change, Lock, Pausable, Replica, Result, StoredRun};

/// Whoever declares a job notes the ends of replicas in its lock, so this is ample.
pub(crate) const HEARTBEAT_RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);

/// Each operation that writes also commits. Those that take a list answer in its order.
#[async_trait]
pub(crate) trait LockSession: Send {
    async fn read_locks(&mut self, names: &[String]) -> Result<Vec<Option<Lock>>>;

    /// Creates the named locks, and leaves those that exist as they are.
    async fn create_locks(&mut self, names: &[String]) -> Result<()>;

    /// Returns whether each change was made. No lock's row stays locked between two requests, where
    /// a frozen replica would block the rest.
    async fn change_locks(&mut self, changes: &[(String, Change)]) -> Result<Vec<bool>>;

    /// Replaces the replica's last heartbeat. It keeps the last `about` unless it is given a new one,
    /// and returns whether it has any. A goodbye removes it, and prunes old heartbeats.
    async fn beat(&mut self, heartbeat: Heartbeat, about: Option<&str>) -> Result<bool>;

    /// Returns the heartbeats of the given replicas that have left one, in any order.
    async fn heartbeats(&mut self, replicas: &[i64]) -> Result<Vec<Heartbeat>>;

    /// Returns the listed replicas or, with `are_lost`, those that have lately fallen silent without a goodbye.
    async fn replicas(&mut self, are_lost: bool) -> Result<Vec<Replica>>;

    /// Returns the runs of each job, the latest first.
    async fn runs(&mut self, jobs: &[&str], limit: usize) -> Result<Vec<Vec<StoredRun>>>;

    async fn set_paused(&mut self, kind: Pausable, name: &str, is_paused: bool) -> Result<()>;

    /// Returns each job that is or was paused, with the time at which its pause ended.
    async fn job_pauses(&mut self) -> Result<Vec<(String, Option<Micros>)>>;
}
