use sqlx::Sqlite;

use crate::model::{Duplicate, NewTask, Result, statements};
use crate::sql::wire::{Wire, params};

pub(super) async fn insert(wire: &mut Wire<'_, Sqlite>, tasks: &[&NewTask]) -> Result<Vec<i64>> {
    const FIND_DUPLICATE: &str = "
        SELECT CASE WHEN $3 AND NOT is_stopping THEN task_id ELSE coalesce(next_id, task_id) END AS id FROM async_exec_key
        WHERE name = $1 AND dedup_key = $2 AND (SELECT max(version) FROM async_exec_schema) = 3";

    if tasks[0].dedup_key.is_none() {
        let mut ids: Vec<i64> =
            wire.for_list(statements::SQLITE_IF_CURRENT, tasks, &[]).await?.column("id")?;
        // Rows get their ids in the order that they are given.
        ids.sort_unstable();
        return Ok(ids);
    }
    // Each task must see the keys that those before it have taken.
    let mut ids = Vec::new();
    for task in tasks {
        let mut id =
            wire.for_list(statements::SQLITE_IF_CURRENT, &[task], &[]).await?.value::<i64>("id")?;
        if id.is_none() {
            let is_skipped = i64::from(task.on_duplicate == Duplicate::Skip);
            id = wire
                .query(FIND_DUPLICATE, params![&*task.name, &task.dedup_key, is_skipped])
                .await?
                .value("id")?;
        }
        ids.extend(id);
    }
    Ok(ids)
}
