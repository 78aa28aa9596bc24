//! The state of the schema, and changing it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Value::Text;
use super::connections::Purpose;
use super::{Dialect, Script, SqlDriver, drivers};
use crate::driver::{Answer, DatabaseDriver, Drivers, Migration, Options, within};
use crate::model::{Result, StoreError, check_format};

pub(crate) const VERSION: &str = "SELECT MAX(version) FROM async_exec_schema;";
const WRITE_NOTHING: &str = "
    UPDATE async_exec_task SET due_at = due_at WHERE 1 = 0;
    UPDATE async_exec_lock SET revision = revision WHERE 1 = 0;
    UPDATE shedlock SET locked_by = locked_by WHERE 1 = 0;
    [[DELETE FROM async_exec_job_run WHERE 1 = 0;
      DELETE FROM async_exec_limit WHERE 1 = 0;
      DELETE FROM async_exec_pause WHERE 1 = 0;
      DELETE FROM async_exec_rate WHERE 1 = 0;
      DELETE FROM async_exec_replica WHERE 1 = 0;
      DELETE FROM async_exec_schedule WHERE 1 = 0;]]";
const LATEST_MIGRATION: &str = "SELECT MAX(version) FROM async_exec_migration;";

/// Building an index takes as long as the table is large.
const MIGRATION_DEADLINE: Duration = Duration::from_secs(3600);

async fn applied<DB: Dialect>(connection: &mut DB::Connection, around: [&str; 2]) -> Result<usize> {
    let mut latest = [0, 0];
    let tables = [("async_exec_schema", VERSION), ("async_exec_migration", LATEST_MIGRATION)];
    for ((table, version), latest) in tables.into_iter().zip(&mut latest) {
        // Asked first, since reading a table that is missing would end PostgreSQL's transaction.
        let has_table = Script::<DB>::new().then(DB::SQL.has_table, &[("name", Text(table))]);
        if has_table.run_between(around, connection).await?[0].int()? > 0 {
            let version = Script::<DB>::new().then(version, &[]);
            *latest = version.run_between(around, connection).await?[0].int()?;
        }
    }
    match latest {
        [0, _] => Ok(0),
        [format, migration] => check_format(format).map(|()| migration.max(1) as usize),
    }
}

impl<DB: Dialect> SqlDriver<DB> {
    /// Whether the second migration is there. Until it is, each call asks.
    pub(super) async fn has_second_migration(&self) -> Result<bool> {
        if !self.is_migrated.load(Relaxed) {
            let last_table = [("name", Text("async_exec_migration"))];
            let has_table = Script::new().then(DB::SQL.has_table, &last_table);
            let found = self.connections.request(Purpose::Read, &has_table).await?[0].int()?;
            self.is_migrated.fetch_or(found > 0, Relaxed);
        }
        Ok(self.is_migrated.load(Relaxed))
    }

    /// An empty script for the tables as they are.
    pub(super) async fn script(&self) -> Result<Script<DB>> {
        Ok(Script::on_tables(self.has_second_migration().await?))
    }
}

impl<DB: Dialect> DatabaseDriver for SqlDriver<DB> {
    fn with(&self, options: &Options) -> Drivers {
        let own = self.connections.size;
        let size = options.connections.filter(|_| own > 0 && !DB::IS_EMBEDDED).unwrap_or(own);
        drivers(self.connections.application.clone(), size)
    }

    fn ping(&self) -> Answer<'_, ()> {
        Box::pin(async {
            let version = Script::new().then(VERSION, &[]);
            check_format(self.connections.request(Purpose::Health, &version).await?[0].int()?)
        })
    }

    fn check_writable(&self) -> Answer<'_, ()> {
        Box::pin(async {
            let nothing = self.script().await?.then(WRITE_NOTHING, &[]);
            self.connections.request(Purpose::Control, &nothing).await.map(drop)
        })
    }

    fn migrations(&self) -> &'static [Migration] {
        DB::SQL.migrations
    }

    fn applied(&self) -> Answer<'_, usize> {
        Box::pin(within(crate::driver::DEADLINE, async {
            let mut loan = self.connections.borrow(Purpose::Read).await?;
            applied::<DB>(loan.connection(), DB::SQL.read).await.inspect(|_| loan.give_back())
        }))
    }

    /// The connection is never given back, so however this ends the server frees its lock.
    fn apply(&self, index: usize) -> Answer<'_, ()> {
        Box::pin(within(MIGRATION_DEADLINE, async move {
            let mut loan = self.connections.borrow(Purpose::Write).await?;
            let begin = Script::<DB>::new().then(DB::SQL.begin_migration, &[]);
            if begin.run(loan.connection()).await?[0].first_int()? == Some(0) {
                return Err(StoreError::refused(
                    "another replica has been migrating for ten minutes",
                ));
            }
            if applied::<DB>(loan.connection(), ["", ""]).await? <= index {
                DB::run(loan.connection(), DB::SQL.migrations[index].sql.to_owned()).await?;
            }
            DB::run(loan.connection(), DB::SQL.commit.to_owned()).await.map(drop)
        }))
    }

    fn warnings(&self) -> Answer<'_, Vec<String>> {
        Box::pin(async {
            let Some(warnings) = DB::SQL.warnings else { return Ok(Vec::new()) };
            let replies =
                self.connections.request(Purpose::Read, &Script::new().then(warnings, &[])).await?;
            replies[0].rows.iter().map(|row| row.text(0)).collect()
        })
    }
}
