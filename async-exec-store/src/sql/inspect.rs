//! What an operator asks of the tasks.

use async_exec_runtime::backend::{Backlog, DeadTask};
use chrono::DateTime;

use super::{Database, Row, Statement, schema, sql};
use crate::error::Result;
use crate::units::duration;

async fn fetch(database: &Database, statement: Statement<'_>) -> Result<Vec<Row>> {
    let mut loan = database.shared().await?;
    schema::check(&mut loan.connection()).await?;
    let rows = loan.connection().fetch(statement.uncached()).await?;
    loan.give_back();
    Ok(rows)
}

pub(crate) async fn backlog(database: &Database) -> Result<Backlog> {
    let now = database.dialect().now();
    let waiting = "FROM async_exec_task WHERE state IN ('ready', 'suspect')";
    let counts = sql(format!(
        "SELECT (SELECT COUNT(*) {waiting} AND due_at <= {now}), \
         (SELECT COUNT(*) {waiting} AND due_at > {now}), \
         (SELECT COUNT(*) FROM async_exec_task WHERE state = 'running'), \
         (SELECT COUNT(*) FROM async_exec_task WHERE state = 'dead'), \
         {now} - (SELECT MIN(due_at) {waiting})"
    ));
    let row = &fetch(database, counts).await?[0];
    let mut backlog = Backlog::default();
    backlog.ready = row.int(0)?.unsigned_abs();
    backlog.delayed = row.int(1)?.unsigned_abs();
    backlog.running = row.int(2)?.unsigned_abs();
    backlog.dead = row.int(3)?.unsigned_abs();
    backlog.oldest_ready = duration(row.int(4)?);
    Ok(backlog)
}

pub(crate) async fn dead_tasks(database: &Database, limit: usize) -> Result<Vec<DeadTask>> {
    let list = sql("SELECT id, name, attempts, error, due_at FROM async_exec_task \
                    WHERE state = 'dead' ORDER BY due_at DESC, id DESC LIMIT $1");
    let rows = fetch(database, list.bind(i64::try_from(limit).unwrap_or(i64::MAX))).await?;
    let tasks = rows.iter().map(|row| {
        let mut task = DeadTask::default();
        task.id = row.int(0)?;
        task.name = row.text(1)?;
        task.attempts = row.int(2)?.try_into().unwrap_or(u32::MAX);
        task.error = row.text(3)?;
        task.died = DateTime::from_timestamp_micros(row.int(4)?).unwrap_or_default();
        Ok(task)
    });
    tasks.collect()
}

pub(crate) async fn retry_dead(database: &Database, id: i64) -> Result<bool> {
    let (tasks, now) = (database.dialect().tasks_by_id(), database.dialect().now());
    let revive = sql(format!(
        "UPDATE {tasks} SET state = 'ready', due_at = {now}, attempts = 0, crashes = 0 \
         WHERE id = $1 AND state = 'dead'"
    ));
    let mut loan = database.shared().await?;
    schema::check(&mut loan.connection()).await?;
    let revived = loan.connection().change(revive.bind(id).uncached()).await?;
    loan.give_back();
    Ok(revived > 0)
}
