//! Writing new tasks on a connection, in whatever transaction it has.

use super::database::Database;
use super::wire::Wire;
use crate::model::{NewTask, Result, StoreError, check_format};

async fn check_version<DB: Database>(wire: &mut Wire<'_, DB>) -> Result<()> {
    let latest = wire.ask("SELECT MAX(version) AS version FROM async_exec_schema").await?;
    check_format(latest.value("version")?.unwrap_or(0))
}

/// Stores the tasks, and returns for each its id, or that of the task that stands for it.
pub(super) async fn insert_all<DB: Database>(
    wire: &mut Wire<'_, DB>,
    tasks: &[NewTask],
) -> Result<Vec<i64>> {
    let mut ids = [Vec::new(), Vec::new()];
    for (has_key, ids) in [false, true].into_iter().zip(&mut ids) {
        let alike = Vec::from_iter(tasks.iter().filter(|task| task.dedup_key.is_some() == has_key));
        if !alike.is_empty() {
            *ids = DB::insert(wire, &alike).await?;
        }
        if ids.len() != alike.len() {
            check_version(wire).await?;
            return Err(StoreError::bad_reply("too few or too many ids"));
        }
    }
    let mut ids = ids.map(Vec::into_iter);
    Ok(tasks.iter().filter_map(|task| ids[usize::from(task.dedup_key.is_some())].next()).collect())
}
