//! Numbered migrations. A released one is never edited, and only this file knows the older formats.
//!
//! Formats 1 and 2 both say 1 in `async_exec_schema`, and their replicas refuse any other number. So
//! the way to format 3 begins by writing a 2 there. A replica that was left running then claims
//! nothing more, but can still record what it has. The tables change once it has done so.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::connections::Connections;
use super::database::Database;
use super::wire::Wire;
use crate::backend::{DEADLINE, Purpose};
use crate::model::{ErrorKind, FORMAT, Result, StoreError, check_format};

/// A migration does not queue behind a long transaction, since all others would queue behind it.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const PAUSE: Duration = Duration::from_secs(1);
/// By then a replica of an earlier release has seen the new version.
const NOTICED_WITHIN: Duration = Duration::from_secs(2);
/// Copying the tasks takes as long as there are many.
const LONGEST_STATEMENT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Empty,
    Format1,
    Format2,
    /// The store has format 2, or a part of the third migration, and earlier releases refuse it.
    Fenced,
    /// The store has format 3, but has been restored without the procedure that MySQL needs.
    LacksProcedure,
    Current,
}

async fn latest_version<DB: Database>(
    wire: &mut Wire<'_, DB>,
    names: &[String],
    table: &str,
) -> Result<i64> {
    // Reading a table that is missing would end PostgreSQL's transaction.
    if !names.iter().any(|name| name == table) {
        return Ok(0);
    }
    let latest = wire.ask(&format!("SELECT MAX(version) AS version FROM {table}")).await?;
    Ok(latest.value("version")?.unwrap_or(0))
}

async fn stage<DB: Database>(wire: &mut Wire<'_, DB>) -> Result<Stage> {
    let names: Vec<String> = wire.ask(DB::CATALOGUE).await?.column("name")?;
    Ok(match latest_version(wire, &names, "async_exec_schema").await? {
        0 => Stage::Empty,
        1 => match latest_version(wire, &names, "async_exec_migration").await {
            Ok(0) => Stage::Format1,
            // The table is gone if another replica has just finished.
            Err(error) if !error.is_refused() => return Err(error),
            _ => Stage::Format2,
        },
        2 => Stage::Fenced,
        FORMAT
            if DB::procedure().is_some()
                && !names.iter().any(|name| name == "async_exec_enqueue") =>
        {
            Stage::LacksProcedure
        }
        version => check_format(version).map(|()| Stage::Current)?,
    })
}

async fn read_stage<DB: Database>(connections: &Connections<DB>) -> Result<Stage> {
    let mut loan = connections.borrow(Purpose::Read).await?;
    let stage = stage(&mut loan.wire(DEADLINE)).await;
    stage.inspect(|_| loan.give_back())
}

pub(super) async fn migrate<DB: Database>(connections: &Connections<DB>) -> Result<()> {
    let began = Instant::now();
    loop {
        let error = match next_step(connections).await {
            Ok(Stage::Current) => return Ok(()),
            Ok(_) => continue,
            Err(error) => error,
        };
        let is_in_use = matches!(error.kind(), ErrorKind::LockTimeout | ErrorKind::LostRace);
        if !is_in_use || began.elapsed() > LONGEST_WAIT {
            return Err(error);
        }
        sleep(PAUSE).await;
    }
}

/// Takes the next step of the migration, and returns the stage that it found.
async fn next_step<DB: Database>(connections: &Connections<DB>) -> Result<Stage> {
    let mut loan = connections.borrow(Purpose::Write).await?;
    // Another replica's migration may keep the tables locked for that long.
    let mut wire = loan.wire(LONGEST_STATEMENT);
    DB::prepare(&mut wire).await?;
    let found = stage(&mut wire).await?;
    let [first, second, third] = DB::MIGRATIONS.map(|migration| migration.sql);
    let step = match found {
        Stage::Empty => first,
        Stage::Format1 => second,
        Stage::Format2 => "INSERT INTO async_exec_schema (version) VALUES (2)",
        Stage::Fenced => wait_for_old_replicas(&mut wire).await.map(|()| third)?,
        Stage::LacksProcedure => DB::procedure().unwrap_or_default(),
        Stage::Current => {
            loan.give_back();
            return Ok(found);
        }
    };
    // The connection is not given back, so however this ends the server frees its lock.
    if wire.ask(DB::BEGIN_MIGRATION).await?.value("is_ours")? == Some(0_i64) {
        return Err(StoreError::refused("another replica has been migrating for an hour"));
    }
    if stage(&mut wire).await? == found {
        wire.script(step).await?;
    }
    wire.script("COMMIT").await.map(|_| found)
}

async fn count<DB: Database>(wire: &mut Wire<'_, DB>, what: String) -> Result<i64> {
    match wire.ask(&format!("SELECT COUNT(*) AS count FROM {what}")).await {
        // A migration that has come further has taken these tables away.
        Err(error) if error.is_refused() => Ok(0),
        counted => Ok(counted?.value("count")?.unwrap_or(0)),
    }
}

async fn wait_for_old_replicas<DB: Database>(wire: &mut Wire<'_, DB>) -> Result<()> {
    let now = DB::NOW;
    if count(wire, format!("async_exec_replica WHERE listed_until > {now}")).await? == 0 {
        return Ok(());
    }
    sleep(NOTICED_WITHIN).await;
    match count(wire, format!("async_exec_task WHERE state = 'running' AND due_at > {now}")).await?
    {
        0 => Ok(()),
        running => Err(StoreError::new(
            ErrorKind::LockTimeout,
            format_args!(
                "a replica of an earlier release is still running {running} tasks; stop it, and migrate again"
            ),
        )),
    }
}

/// Returns what start-up should tell the operator.
pub(super) async fn warnings<DB: Database>(connections: &Connections<DB>) -> Result<Vec<String>> {
    let applied = match read_stage(connections).await? {
        Stage::Empty => 0,
        Stage::Format1 => 1,
        Stage::Format2 | Stage::Fenced | Stage::LacksProcedure => 2,
        Stage::Current => 3,
    };
    let mut warnings = Vec::new();
    if let Some(sql) = DB::WARNINGS {
        let mut loan = connections.borrow(Purpose::Read).await?;
        warnings = loan.wire(DEADLINE).ask(sql).await?.column("warning")?;
        loan.give_back();
    }
    let files = DB::MIGRATIONS.map(|migration| format!("`migrations/{}`", migration.file));
    if applied < files.len() {
        let files = files[applied..].join(" and ");
        warnings.push(format!(
            "the store is not migrated: call `Store::migrate`, or apply async-exec-store's {files}"
        ));
    }
    Ok(warnings)
}
