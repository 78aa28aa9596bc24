use std::collections::BTreeMap;

use async_trait::async_trait;

use super::session::Session;
use crate::backend::Activities;
use crate::model::units::Micros;
use crate::model::{ActivityRow, Result};

#[async_trait]
impl Activities for Session {
    async fn put_activity(
        &mut self,
        worker: i64,
        since: Micros,
        rows: &[&ActivityRow],
    ) -> Result<()> {
        self.activity.insert((since, worker), rows.iter().copied().cloned().collect());
        Ok(())
    }

    async fn prune_activity(&mut self, until: Micros) -> Result<()> {
        self.activity.retain(|&(since, _), _| since >= until);
        Ok(())
    }

    async fn activity(&mut self, from: Micros) -> Result<Vec<ActivityRow>> {
        let mut sums = BTreeMap::<_, ActivityRow>::new();
        for row in self.activity.range((from, i64::MIN)..).flat_map(|(_, rows)| rows) {
            sums.entry((row.since, &row.name))
                .and_modify(|sum| sum.add(row))
                .or_insert_with(|| row.clone());
        }
        Ok(sums.into_values().collect())
    }
}
