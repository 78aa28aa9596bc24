use sqlx::Postgres;

use crate::model::{
    MOST_SIGNALS, NewSignal, NewTask, Receipt, Recipient, Result, StoreError, check_format,
    statements,
};
use crate::sql::wire::{Wire, params};

pub(super) async fn insert(wire: &mut Wire<'_, Postgres>, tasks: &[&NewTask]) -> Result<Vec<i64>> {
    match tasks {
        [first, ..] if first.dedup_key.is_some() => {
            let sql = "SELECT task FROM async_exec_enqueue($1::json) WHERE (SELECT max(version) FROM async_exec_schema) = 3";
            wire.for_list(sql, tasks, &[]).await?.column("task")
        }
        // The application's commits pay for each expression in the statement, so the usual call has its own.
        [task] if task.delay == 0 && task.run_at.is_none() && task.parent_id.is_none() => {
            let sql = "
                INSERT INTO async_exec_task (name, payload, priority, limit_key, search_key, context)
                SELECT $1, $2, $3, $4, $5, $6 WHERE (SELECT max(version) FROM async_exec_schema) = 3
                RETURNING id";
            let params = params![
                &*task.name,
                &task.payload,
                task.priority,
                &task.limit_key,
                &task.search_key,
                &task.context
            ];
            wire.query(sql, params).await?.column("id")
        }
        _ => {
            let sql = format!(
                "{} WHERE (SELECT max(version) FROM async_exec_schema) = 3 RETURNING id",
                statements::POSTGRES
            );
            wire.for_list(sql, tasks, &[]).await?.column("id")
        }
    }
}

pub(super) async fn signal(wire: &mut Wire<'_, Postgres>, signal: &NewSignal) -> Result<Receipt> {
    let (id, name, key) = match &signal.to {
        Recipient::Id(id) => (Some(*id), None, None),
        Recipient::Key { name, dedup_key } => (None, Some(name.clone()), Some(dedup_key.clone())),
    };
    let sql = "
        SELECT version, CASE WHEN version = 3 THEN async_exec_send($1, $2, $3, $4, $5, $6) END AS receipt
        FROM (SELECT max(version)::bigint AS version FROM async_exec_schema) AS latest";
    let params = params![id, &name, &key, signal.name, &signal.value, i64::from(MOST_SIGNALS)];
    let reply = wire.query(sql, params).await?;
    check_format(reply.value("version")?.unwrap_or(0))?;
    reply.value("receipt")?.ok_or_else(|| StoreError::bad_reply("no receipt"))
}
