use futures_util::FutureExt;
use sqlx::{AssertSqlSafe, Executor, MySql, MySqlConnection, SqlSafeStr};

use crate::backend::within;
use crate::model::{NewTask, Result, check_format, within_bytes};
use crate::sql::database::Database;
use crate::sql::rows::by_name;
use crate::sql::wire::{LIST_BYTES, Param, ResultSet, Wire, json_arrays, params};

/// A statement's row count is a power of two up to this, so that few statements are kept prepared.
const MOST_ROWS: usize = 256;

struct Facts {
    version: Option<i64>,
    now: i64,
    most_bytes: usize,
    id_step: i64,
}

by_name! { Facts { version, now, most_bytes, id_step } }

/// sqlx loses its place among the server's replies if it is dropped while it prepares a statement, and the
/// connection's next query would hang. So this then has the server close the connection.
struct Preparing<'c>(Option<&'c mut MySqlConnection>);

impl Drop for Preparing<'_> {
    fn drop(&mut self) {
        if let Some(connection) = self.0.take() {
            // One poll sends it.
            drop(connection.execute("KILL CONNECTION_ID()").now_or_never());
        }
    }
}

/// Runs a statement in a way that can be dropped at any point.
async fn run(
    wire: &mut Wire<'_, MySql>,
    sql: String,
    params: &[Param<'_>],
) -> Result<ResultSet<MySql>> {
    let mut preparing = Preparing(Some(wire.connection));
    if let Some(connection) = &mut preparing.0 {
        let prepare =
            async { Ok(connection.prepare(AssertSqlSafe(sql.clone()).into_sql_str()).await?) };
        let prepared = within(wire.patience, prepare).await;
        preparing.0 = None;
        prepared?;
    }
    drop(preparing);
    wire.query_prepared(sql, params).await
}

pub(super) async fn insert(wire: &mut Wire<'_, MySql>, mut tasks: &[&NewTask]) -> Result<Vec<i64>> {
    let facts = format!(
        "SELECT MAX(version) AS version, {} AS now, @@max_allowed_packet AS most_bytes,
                @@auto_increment_increment AS id_step
         FROM async_exec_schema",
        MySql::NOW
    );
    let Facts { version, now, most_bytes, id_step } = wire.ask(&facts).await?.one()?;
    check_format(version.unwrap_or(0))?;
    wire.most_bytes = most_bytes;
    let (bytes, mut ids) = (LIST_BYTES.min(most_bytes / 2), Vec::new());

    if tasks[0].dedup_key.is_some() {
        for calls in json_arrays(tasks, bytes) {
            run(wire, "CALL async_exec_enqueue(?)".to_owned(), params![&calls]).await?;
            let reply = wire.ask("SELECT @async_exec_ids AS ids").await?;
            let list: String = reply.value("ids")?.unwrap_or_default();
            ids.extend(list.split_whitespace().filter_map(|id| id.parse::<i64>().ok()));
        }
        return Ok(ids);
    }

    // An `INSERT` with a known number of rows takes its ids in one piece.
    const ONE: &str = "
        INSERT INTO async_exec_task (name, payload, priority, limit_key, search_key, parent_id, context, due_at, waits_for)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";
    let size = |task: &&NewTask| {
        let keys =
            task.limit_key.iter().chain(&task.search_key).chain(&task.context).map(String::len);
        task.name.len() + task.payload.len() + keys.sum::<usize>() + 9 * 16 + 4
    };
    while let Some(exponent) =
        within_bytes(tasks.iter().take(MOST_ROWS).map(size), bytes).checked_ilog2()
    {
        let rows = tasks.split_off(..1 << exponent).unwrap_or_default();
        let mut values = Vec::<Param<'_>>::new();
        for task in rows {
            let due_at = task.due_at(now);
            values.extend(params![
                &*task.name,
                &task.payload,
                task.priority,
                &task.limit_key,
                &task.search_key,
                task.parent_id,
                &task.context,
                due_at
            ]);
            values.push(Param::Text((due_at > now).then_some("time")));
        }
        let sql = ONE.to_owned() + &", (?, ?, ?, ?, ?, ?, ?, ?, ?)".repeat(rows.len() - 1);
        let first = run(wire, sql, &values).await?.first_id;
        ids.extend((0..rows.len() as i64).map(|index| first + index * id_step));
    }
    Ok(ids)
}
