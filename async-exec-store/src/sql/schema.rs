//! Numbered migrations, recorded in a table of our own. A released one is never edited.

use super::{Connection, Database, Dialect, sql};
use crate::error::{FORMAT, Result, StoreError, check_format};

pub(crate) const VERSION: &str = "SELECT MAX(version) FROM async_exec_schema";

/// Each records its own version, so that applying the files by hand comes to the same.
fn migrations(dialect: Dialect) -> [&'static str; FORMAT as usize] {
    match dialect {
        Dialect::Sqlite => [include_str!("../../migrations/sqlite/0001_locks_and_tasks.sql")],
        Dialect::Postgres => [include_str!("../../migrations/postgres/0001_locks_and_tasks.sql")],
        Dialect::MySql => [include_str!("../../migrations/mysql/0001_locks_and_tasks.sql")],
    }
}

async fn version(connection: &mut Connection<'_>) -> Result<i64> {
    connection.fetch(sql(VERSION)).await?[0].int(0)
}

pub(crate) async fn check(connection: &mut Connection<'_>) -> Result<()> {
    check_format(version(connection).await?)
}

/// False if migrations are due, and an error if the format is newer.
pub(crate) async fn is_current(database: &Database) -> Result<bool> {
    let mut loan = database.own().await?;
    let found = match version(&mut loan.connection()).await {
        Err(error) if error.is_missing_table() => 0,
        found => found?,
    };
    loan.give_back();
    if found < FORMAT { Ok(false) } else { check_format(found).map(|()| true) }
}

pub(crate) async fn migrate(database: &Database) -> Result<()> {
    if is_current(database).await? {
        return Ok(());
    }
    match database {
        #[cfg(feature = "sqlite")]
        Database::Sqlite(pools) => {
            let mut transaction = pools.own().begin_with("BEGIN IMMEDIATE").await?;
            apply(&mut (&mut *transaction).into()).await?;
            Ok(transaction.commit().await?)
        }
        #[cfg(any(feature = "mysql", feature = "postgres"))]
        #[allow(unreachable_patterns, reason = "depends on the features")]
        _ => migrate_server(database).await,
    }
}

/// The connection is never given back, so however this ends the server frees the lock.
#[cfg_attr(not(any(feature = "mysql", feature = "postgres")), expect(dead_code))]
async fn migrate_server(database: &Database) -> Result<()> {
    let mut loan = database.own().await?;
    let mut connection = loan.connection();
    if database.dialect() == Dialect::Postgres {
        // The key is "asyncexe" in ASCII.
        let lock = "BEGIN ISOLATION LEVEL READ COMMITTED; \
                    SELECT pg_advisory_xact_lock(7022090250143299685)";
        connection.script(lock).await?;
        apply(&mut connection).await?;
        return connection.script("COMMIT").await;
    }
    let lock = sql("SELECT GET_LOCK('async_exec_migrate', 600)");
    if connection.fetch(lock).await?[0].int(0)? != 1 {
        return Err(StoreError::new("another replica has been migrating for ten minutes"));
    }
    apply(&mut connection).await
}

/// Only one replica at a time gets here.
async fn apply(connection: &mut Connection<'_>) -> Result<()> {
    let create = match connection.dialect() {
        Dialect::Sqlite => {
            "CREATE TABLE IF NOT EXISTS async_exec_schema (version INTEGER PRIMARY KEY)"
        }
        _ => "CREATE TABLE IF NOT EXISTS async_exec_schema (version BIGINT PRIMARY KEY)",
    };
    connection.script(create).await?;
    let applied = usize::try_from(version(connection).await?).unwrap_or_default();
    for migration in migrations(connection.dialect()).into_iter().skip(applied) {
        connection.script(migration).await?;
    }
    check(connection).await
}
