//! Sending a signal on a connection that is in a transaction. `backend::steps` has the protocol, and
//! PostgreSQL has the same as the function `async_exec_send`.

use super::database::Database;
use super::rows::TASK_ROW;
use super::wire::{Wire, params};
use crate::model::{
    KeyRow, MOST_SIGNALS, NewSignal, Receipt, Recipient, Result, StoreError, TaskRow, TaskState,
    check_format,
};

pub(super) async fn send<DB: Database>(
    wire: &mut Wire<'_, DB>,
    signal: &NewSignal,
) -> Result<Receipt> {
    let Some(id) = recipient(wire, &signal.to).await? else { return Ok(Receipt::NoTask) };
    let lock = format!(
        "UPDATE async_exec_task SET signals = signals + 1
         WHERE id = {id} AND fate IS NULL AND NOT is_cancel_requested AND signals < {MOST_SIGNALS};
         SELECT {TASK_ROW} FROM async_exec_task WHERE id = {id};
         SELECT MAX(version) AS version, {} AS now FROM async_exec_schema",
        DB::NOW
    );
    let [counted, task, facts] = &wire.script(&lock).await?[..] else {
        return Err(StoreError::bad_reply("too few or too many results"));
    };
    check_format(facts.value("version")?.unwrap_or(0))?;
    let now: i64 = facts.value("now")?.unwrap_or(0);
    let task = match task.first::<TaskRow>()? {
        Some(task) if counted.changed > 0 => task,
        Some(task) if task.signals >= MOST_SIGNALS => return Ok(Receipt::TooMany),
        _ => return Ok(Receipt::NoTask),
    };
    let [first, second, third, fourth, fifth] = [1, 2, 3, 4, 5].map(DB::parameter);
    if let Some(step) = task.wakes_step.filter(|_| task.wakes_on.as_deref() == Some(signal.name)) {
        let finish = format!(
            "UPDATE async_exec_step SET state = 'done', value = {first}, stored_at = {second}
             WHERE task_id = {third} AND number = {fourth} AND wake_at >= {fifth}"
        );
        if wire.query(finish, params![&signal.value, now, id, i64::from(step), now]).await?.changed
            > 0
        {
            let is_suspended = task.state() == TaskState::Waiting;
            let and_wake = if is_suspended {
                format!(", waits_for = NULL, due_at = {now}")
            } else {
                String::new()
            };
            let wake = format!(
                "UPDATE async_exec_task SET wakes_on = NULL, wakes_step = NULL{and_wake} WHERE id = {id}"
            );
            return wire.script(&wake).await.map(|_| Receipt::Stored);
        }
    }
    let keep = format!(
        "INSERT INTO async_exec_signal (task_id, number, name, value, sent_at)
         VALUES ({first}, {second}, {third}, {fourth}, {fifth})"
    );
    let params = params![id, i64::from(task.signals), signal.name, &signal.value, now];
    wire.query(keep, params).await.map(|_| Receipt::Stored)
}

/// A key is locked, so that it does not pass to another task meanwhile.
async fn recipient<DB: Database>(wire: &mut Wire<'_, DB>, to: &Recipient) -> Result<Option<i64>> {
    let (name, dedup_key) = match to {
        Recipient::Id(id) => return Ok(Some(*id)),
        Recipient::Key { name, dedup_key } => (name, dedup_key),
    };
    let sql = format!(
        "SELECT * FROM async_exec_key WHERE name = {} AND dedup_key = {} {}",
        DB::parameter(1),
        DB::parameter(2),
        DB::STEPS.keep_rows
    );
    let key = wire.query(sql, params![name, dedup_key]).await?.first::<KeyRow>()?;
    Ok(key.map(|key| key.recipient()))
}
