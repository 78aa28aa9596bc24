//! What a connection of the test kit's does as it opens, leaves the pool and comes back.
//!
//! Its temporary table and triggers are its own, so writing the time there takes no lock on the file.

use std::sync::{Mutex, PoisonError};

use async_exec_runtime::spi::WallClock;
use sqlx::{AssertSqlSafe, SqliteConnection};
use tempfile::TempDir;

use super::hold::Hold;
use crate::backend::Watches;
use crate::model::statements::sqlite_system_time;
use crate::model::units::micros;

/// The trigger replaces the times that a row has got by default.
const SET_UP: &str = concat!(
    "CREATE TEMP TABLE async_exec_schema AS
     SELECT version, NULL AS kit_time, 0 AS tasks, 0 AS pauses, 0 AS schedules FROM main.async_exec_schema;
     CREATE TEMP TRIGGER async_exec_kit_times AFTER INSERT ON main.async_exec_task BEGIN
         UPDATE async_exec_task
         SET stored_at = iif(stored_at = system_time, kit_time, stored_at),
             due_at = iif(due_at = system_time, kit_time, due_at)
         FROM (SELECT kit_time, ", sqlite_system_time!(), " AS system_time FROM async_exec_schema)
         WHERE id = NEW.id;
     END;"
);

/// Each table, with the updates that count and the watches that they concern. A renewal concerns nobody.
const WATCHED: [(&str, &str, &str); 4] = [
    ("task", "UPDATE OF state, waits_for, due_at", "tasks = 1"),
    ("start", "UPDATE", "tasks = 1"),
    ("pause", "UPDATE", "tasks = 1, pauses = 1"),
    ("schedule", "UPDATE", "schedules = 1"),
];

pub(super) struct Hooks {
    pub(super) clock: Mutex<WallClock>,
    pub(super) hold: Hold,
    pub(super) watches: Watches,
    pub(super) _folder: TempDir,
}

impl Hooks {
    pub(super) async fn opened(&self, connection: &mut SqliteConnection) -> sqlx::Result<()> {
        self.hold.renew();
        let mut sql = SET_UP.to_owned();
        for (table, update, flags) in WATCHED {
            for (number, event) in ["INSERT", update, "DELETE"].into_iter().enumerate() {
                sql += &format!(
                    "CREATE TEMP TRIGGER async_exec_kit_{table}_{number} AFTER {event} ON main.async_exec_{table}
                     BEGIN UPDATE async_exec_schema SET {flags}; END;"
                );
            }
        }
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut *connection).await?;
        self.taken(connection).await
    }

    pub(super) async fn taken(&self, connection: &mut SqliteConnection) -> sqlx::Result<()> {
        self.hold.renew();
        let now = micros(self.clock.lock().unwrap_or_else(PoisonError::into_inner)());
        let sql =
            "UPDATE temp.async_exec_schema SET kit_time = $1, tasks = 0, pauses = 0, schedules = 0";
        sqlx::query(sql).bind(now).execute(connection).await.map(drop)
    }

    pub(super) async fn returned(&self, connection: &mut SqliteConnection) -> sqlx::Result<()> {
        self.hold.renew();
        let sql = "SELECT tasks, pauses, schedules FROM temp.async_exec_schema";
        let changed: (bool, bool, bool) = sqlx::query_as(sql).fetch_one(connection).await?;
        let Watches { tasks, pauses, schedules } = &self.watches;
        for (watch, has_changed) in
            [(tasks, changed.0), (pauses, changed.1), (schedules, changed.2)]
        {
            watch.send_if_modified(|()| has_changed);
        }
        Ok(())
    }
}
