//! Numbered migrations. A released one is never edited.
//!
//! The first records itself in `async_exec_schema`, and the first release refuses any higher version
//! there. So later ones record themselves in `async_exec_migration`, and only add: a replica of any
//! release can work beside one of any other, on the latest tables.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::driver::DatabaseDriver;
use crate::model::{ErrorKind, Result, StoreError};

/// A migration does not queue behind a long transaction, since all others would queue behind it.
const LONGEST_WAIT_FOR_A_TABLE: Duration = Duration::from_secs(300);
const PAUSE: Duration = Duration::from_secs(1);

pub(crate) async fn migrate(database: &dyn DatabaseDriver) -> Result<()> {
    let began = Instant::now();
    for index in database.applied().await?..database.migrations().len() {
        while let Err(error) = database.apply(index).await {
            if !is_table_in_use(&error) || began.elapsed() > LONGEST_WAIT_FOR_A_TABLE {
                return Err(error);
            }
            sleep(PAUSE).await;
        }
    }
    Ok(())
}

fn is_table_in_use(error: &StoreError) -> bool {
    matches!(error.kind(), ErrorKind::LockTimeout | ErrorKind::LostRace)
}

/// What start-up should tell the operator.
pub(crate) async fn warnings(database: &dyn DatabaseDriver) -> Result<Vec<String>> {
    let missing = database.migrations().iter().skip(database.applied().await?);
    let missing =
        Vec::from_iter(missing.map(|migration| format!("`migrations/{}`", migration.file)));
    let mut warnings = database.warnings().await?;
    if !missing.is_empty() {
        let files = missing.join(" and ");
        warnings.push(format!(
            "the store is not migrated: call `Store::migrate`, or apply async-exec-store's {files}"
        ));
    }
    Ok(warnings)
}
