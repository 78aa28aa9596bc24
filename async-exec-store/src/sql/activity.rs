//! What workers have done in the last hours. These statements are the same on every database.

use async_trait::async_trait;

use super::database::Database;
use super::session::Session;
use super::wire::Param;
use crate::backend::{Activities, Transaction};
use crate::model::units::Micros;
use crate::model::{ActivityRow, BATCH, Result};

#[async_trait]
impl<DB: Database> Activities for Session<DB> {
    async fn put_activity(
        &mut self,
        worker: i64,
        since: Micros,
        rows: &[&ActivityRow],
    ) -> Result<()> {
        let clear =
            format!("DELETE FROM async_exec_activity WHERE since = {since} AND worker = {worker}");
        self.script([&clear]).await?;
        for rows in rows.chunks(BATCH) {
            let values = rows.iter().zip(1..).map(
                |(ActivityRow { done, failed, longest_wait, .. }, number)| {
                    format!(
                        "({since}, {worker}, {}, {done}, {failed}, {longest_wait})",
                        DB::parameter(number)
                    )
                },
            );
            let insert = format!(
                "INSERT INTO async_exec_activity (since, worker, name, done, failed, longest_wait) VALUES {}",
                Vec::from_iter(values).join(", ")
            );
            self.query(insert, &Vec::from_iter(rows.iter().map(|row| Param::from(&row.name))))
                .await?;
        }
        self.commit().await
    }

    async fn prune_activity(&mut self, until: Micros) -> Result<()> {
        let prune = format!("DELETE FROM async_exec_activity WHERE since < {until}");
        self.finish([&prune]).await.map(drop)
    }

    async fn activity(&mut self, from: Micros) -> Result<Vec<ActivityRow>> {
        let sql = format!(
            "SELECT since, name, CAST(SUM(done) AS {0}) AS done, CAST(SUM(failed) AS {0}) AS failed,
                    MAX(longest_wait) AS longest_wait
             FROM async_exec_activity WHERE since >= {from} GROUP BY since, name",
            DB::INTEGER
        );
        let [sums] = self.finish([&sql]).await?;
        sums.all()
    }
}
