//! What an application or an operator changes. These statements are the same on every database.
//!
//! Each says which states it leaves alone. Naming the others would offer PostgreSQL their indexes.

use super::Value::{Int, Ints, Sql};
use super::connections::Purpose;
use super::script::literal;
use super::{Dialect, SqlDriver};
use crate::driver::DatabaseDriver;
use crate::model::{Edit, Result, StoreError};

/// MySQL assigns from left to right, so `state` is last.
const CANCEL: &str = "
    UPDATE async_exec_task
    SET cancelled_at = {now}, dedup_key = NULL, next_payload = NULL, next_due_at = NULL,
        due_at = CASE WHEN state = 'running' THEN due_at ELSE {now} END,
        state = CASE WHEN state = 'running' THEN state ELSE 'done' END
    WHERE {which} AND state NOT IN ('done', 'dead') AND cancelled_at IS NULL;";
/// Naming `state` has PostgreSQL's trigger wake the workers.
const RESCHEDULE: &str = "
    UPDATE async_exec_task SET due_at = CASE WHEN {time} > {now} THEN {time} ELSE {now} END, state = state
    WHERE id = {id} AND state NOT IN ('running', 'done', 'dead');";
const DELETE: &str = "DELETE FROM async_exec_task WHERE id = {id} AND state <> 'running';";
const DELETE_DEAD: &str = "
    DELETE FROM async_exec_task WHERE id IN ({ids}) AND state NOT IN ('ready', 'suspect', 'running', 'done');";
const RETRY_DEAD: &str = "
    UPDATE async_exec_task
    SET state = 'ready', due_at = {now}, attempts = 0, crashes = 0
        [[, cancelled_at = NULL, dedup_key = former_key, former_key = NULL]]
    WHERE id IN ({ids}) AND state NOT IN ('ready', 'suspect', 'running', 'done');";

impl<DB: Dialect> SqlDriver<DB> {
    pub(super) async fn apply_edit(&self, edit: Edit<'_>) -> Result<u64> {
        self.ping().await?;
        let script = self.script().await?;
        let script = match edit {
            Edit::Cancel(_) | Edit::CancelByKey { .. } if !script.is_migrated => {
                return Err(StoreError::not_migrated("cancelling"));
            }
            Edit::Cancel(id) => script.then(CANCEL, &[("which", Sql(&format!("id = {id}")))]),
            Edit::CancelByKey { name, key } => {
                let which = format!(
                    "name = {} AND dedup_key = {}",
                    literal::<DB>(name),
                    literal::<DB>(key)
                );
                script.then(CANCEL, &[("which", Sql(&which))])
            }
            Edit::Reschedule(id, time) => {
                script.then(RESCHEDULE, &[("id", Int(id)), ("time", Int(time))])
            }
            Edit::Delete(id) => script.then(DELETE, &[("id", Int(id))]),
            Edit::DeleteDead(ids) => script.then(DELETE_DEAD, &[("ids", Ints(ids))]),
            Edit::RetryDead(ids) => script.then(RETRY_DEAD, &[("ids", Ints(ids))]),
        };
        Ok(self.connections.request(Purpose::Control, &script).await?[0].changed)
    }
}
