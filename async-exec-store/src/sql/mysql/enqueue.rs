use sqlx::MySql;

use crate::model::{NewTask, Result, check_format, within_bytes};
use crate::sql::database::Database;
use crate::sql::rows::by_name;
use crate::sql::wire::{LIST_BYTES, Param, Wire, json_arrays, params};

/// A statement binds up to 65,535 values.
const MOST_ROWS: usize = 5000;

struct Facts {
    version: Option<i64>,
    now: i64,
    most_bytes: usize,
    id_step: i64,
}

by_name! { Facts { version, now, most_bytes, id_step } }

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
            wire.query("CALL async_exec_enqueue(?)", params![&calls]).await?;
            let reply = wire.ask("SELECT @async_exec_ids AS ids").await?;
            let list: String = reply.value("ids")?.unwrap_or_default();
            ids.extend(list.split_whitespace().filter_map(|id| id.parse::<i64>().ok()));
        }
        return Ok(ids);
    }

    // An `INSERT` with a known number of rows takes its ids in one piece.
    const ONE: &str = "
        INSERT INTO async_exec_task (name, payload, priority, limit_key, search_key, due_at, waits_for)
        VALUES (?, ?, ?, ?, ?, ?, ?)";
    let size = |task: &&NewTask| {
        let keys = task.limit_key.iter().chain(&task.search_key).map(String::len);
        task.name.len() + task.payload.len() + keys.sum::<usize>() + 7 * 16 + 4
    };
    while let Some(rows @ [_, more @ ..]) =
        tasks.split_off(..within_bytes(tasks.iter().take(MOST_ROWS).map(size), bytes))
    {
        let mut values = Vec::<Param<'_>>::new();
        for task in rows {
            let due_at = task.due_at(now);
            values.extend(params![
                &*task.name,
                &task.payload,
                task.priority,
                &task.limit_key,
                &task.search_key,
                due_at
            ]);
            values.push(Param::Text((due_at > now).then_some("time")));
        }
        let first = match more.len() {
            0 => wire.query(ONE, &values).await?.first_id,
            count => {
                wire.query(ONE.to_owned() + &", (?, ?, ?, ?, ?, ?, ?)".repeat(count), &values)
                    .await?
                    .first_id
            }
        };
        ids.extend((0..rows.len() as i64).map(|index| first + index * id_step));
    }
    Ok(ids)
}
