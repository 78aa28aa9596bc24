//! From endings on the board to rows in the store.

use async_exec_runtime::backend::Ending;

use super::board::Ended;
use super::{PATIENCE, Worker, within};
use crate::error::Result;
use crate::sql::queue::{BATCH, Claim};

impl Worker {
    /// An ending is forgotten only once the store has it.
    pub(super) async fn record(&self, unrecorded: &mut Vec<Ended>) -> Result<()> {
        let database = &self.database;
        unrecorded.append(&mut self.board.notes().ended);
        unrecorded.sort_by_key(|ended| match ended.ending {
            Ending::Failed { .. } => 0,
            Ending::Interrupted => 1,
            Ending::Succeeded => 2,
        });
        while let Some(Ended { claim, attempts, ending }) = unrecorded.last() {
            let is_alike = |other: &&Ended| {
                std::mem::discriminant(&other.ending) == std::mem::discriminant(ending)
            };
            let alike = unrecorded.iter().rev().take(BATCH).take_while(is_alike);
            let mut claims: Vec<Claim> = alike.map(|ended| ended.claim).collect();
            match ending {
                Ending::Succeeded => within(PATIENCE, database.succeed(&claims)).await?,
                Ending::Interrupted => within(PATIENCE, database.hand_back(&claims)).await?,
                Ending::Failed { message, retry_in } => {
                    claims.truncate(1);
                    within(PATIENCE, database.fail(*claim, *attempts, message, *retry_in)).await?;
                }
            }
            self.board.recorded(&claims);
            if !matches!(ending, Ending::Succeeded) {
                self.board.hint(None);
            }
            unrecorded.truncate(unrecorded.len() - claims.len());
        }
        Ok(())
    }
}
