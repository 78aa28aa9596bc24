//! The two ends of a `transaction` step.

use async_exec_runtime::should_stop;
use sqlx::Pool;

use super::{SqlDatabase, Tx};
use crate::model::{ErrorKind, StepChange, StepRow};
use crate::steps::Replay;

/// Waiting for SQLite's one writer uses no retry.
pub(super) async fn begin<DB: SqlDatabase>(
    replay: &Replay,
    step: &StepRow,
    pool: &Pool<DB>,
) -> Tx<DB> {
    loop {
        match Tx::begin(pool).await {
            Ok(tx) => return tx,
            Err(_) if should_stop() => return replay.hand_back().await,
            Err(why) if why.is_contention() => {}
            Err(why) => {
                return replay.fail(step, format!("could not begin its transaction: {why}")).await;
            }
        }
    }
}

/// Returns only if the step is committed.
pub(super) async fn commit<DB: SqlDatabase>(replay: &mut Replay, step: &StepRow, mut tx: Tx<DB>) {
    let why = match tx.store_step(replay.claim(), step).await {
        Ok(true) => match tx.commit().await {
            Ok(()) => return replay.committed(step).await,
            // The next run finds out whether the step was committed.
            Err(why) if why.is_outcome_unknown() => return replay.hand_back().await,
            Err(why) => why,
        },
        Err(why) if why.kind() != ErrorKind::NoTables => why,
        _ => {
            drop(tx.rollback().await);
            // If the claim holds in the store, the pool has searched for it somewhere else.
            replay.write(step, StepChange::Check).await;
            let why = "was rolled back, since its pool is of another database than the store";
            return replay.refuse(step, why.to_owned()).await;
        }
    };
    replay.fail(step, format!("could not commit its transaction: {why}")).await
}
