//! Writing new tasks and signals on a connection, in whatever transaction it has.

use super::database::Database;
use super::wire::Wire;
use crate::model::{NewSignal, NewTask, Receipt, Result, StoreError, check_format};

/// What an application can add to a transaction of its own.
pub(crate) trait Addition: Sync {
    type Answer: Send;

    fn needs_no_savepoint(&self) -> bool;

    fn write<DB: Database>(
        &self,
        wire: &mut Wire<'_, DB>,
    ) -> impl Future<Output = Result<Self::Answer>> + Send;
}

impl Addition for [NewTask] {
    type Answer = Vec<i64>;

    fn needs_no_savepoint(&self) -> bool {
        self.len() <= 1
    }

    async fn write<DB: Database>(&self, wire: &mut Wire<'_, DB>) -> Result<Vec<i64>> {
        insert_all(wire, self).await
    }
}

impl Addition for NewSignal {
    type Answer = Receipt;

    fn needs_no_savepoint(&self) -> bool {
        false
    }

    async fn write<DB: Database>(&self, wire: &mut Wire<'_, DB>) -> Result<Receipt> {
        DB::signal(wire, self).await
    }
}

async fn check_version<DB: Database>(wire: &mut Wire<'_, DB>) -> Result<()> {
    let latest = wire.ask("SELECT MAX(version) AS version FROM async_exec_schema").await?;
    check_format(latest.value("version")?.unwrap_or(0))
}

/// Stores the tasks, and returns for each its id, or that of the task that stands for it.
async fn insert_all<DB: Database>(wire: &mut Wire<'_, DB>, tasks: &[NewTask]) -> Result<Vec<i64>> {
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
