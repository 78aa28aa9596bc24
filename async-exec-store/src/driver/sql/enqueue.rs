//! Storing a task. No outcome but a database's own failure spoils the caller's transaction.

use std::time::{Duration, Instant};

use super::Value::Text;
use super::connections::despite_races;
use super::{Dialect, Script, SqlDriver, VERSION};
use crate::driver::within;
use crate::model::{Duplicate, ErrorKind, NewTask, Result, StoreError, check_format};

/// Long, since a transaction that has just stored the same key is waited for.
pub(super) const DEADLINE: Duration = Duration::from_secs(30);
/// That wait holds none of our own connections, which leases and locks need.
const BLOCKED_PAUSE: Duration = Duration::from_millis(500);
/// The task that has the key can end between the insert and the look-up.
pub(super) const MAX_RACES: usize = 16;

impl<DB: Dialect> SqlDriver<DB> {
    pub(super) async fn commit_task(&self, task: &NewTask) -> Result<i64> {
        let transaction = || async {
            let mut loan = self.connections.begin().await?;
            let id = insert::<DB>(loan.connection(), task, false).await?;
            DB::run(loan.connection(), DB::SQL.commit.to_owned()).await?;
            loan.give_back();
            Ok(id)
        };
        within(DEADLINE, until_unblocked::<DB, _, _>(transaction)).await
    }
}

/// Repeats a transaction that gave up waiting for another one's key, or deadlocked with it, for up to [`DEADLINE`].
pub(super) async fn until_unblocked<DB: Dialect, T, F: Future<Output = Result<T>>>(
    transaction: impl Fn() -> F,
) -> Result<T> {
    let began = Instant::now();
    loop {
        match despite_races(&transaction).await {
            Err(error)
                if matches!(error.kind(), ErrorKind::LockTimeout | ErrorKind::LostRace)
                    && !DB::IS_EMBEDDED
                    && began.elapsed() < DEADLINE => {}
            done => return done,
        }
        tokio::time::sleep(BLOCKED_PAUSE).await;
    }
}

/// Returns the id of the new task, or of the one that has its key.
pub(crate) async fn insert<DB: Dialect>(
    connection: &mut DB::Connection,
    task: &NewTask,
    may_cache: bool,
) -> Result<i64> {
    let is_skipped = task.dedup_key.is_some() && task.on_duplicate == Duplicate::Skip;
    for _ in 0..MAX_RACES {
        if let Some(id) = DB::insert(connection, task, may_cache).await? {
            return Ok(id);
        }
        let key = task.dedup_key.as_deref().unwrap_or_default();
        let find = Script::<DB>::new().then(VERSION, &[]);
        let find = find.then(DB::SQL.find_twin, &[("name", Text(task.name)), ("key", Text(key))]);
        let replies = find.run(connection).await?;
        check_format(replies[0].int()?)?;
        if let Some(id) = replies[1].first_int()?.filter(|_| is_skipped) {
            return Ok(id);
        }
    }
    Err(StoreError::refused(format_args!(
        "durable task `{}` was not enqueued: its `dedup_key` is taken by a task that cannot be read",
        task.name
    )))
}
