//! What is wrong with a store that answers.

use std::collections::BTreeMap;

use async_exec_store::{Store, StoreError, TaskQueue};

use crate::page::words::span;
use crate::{Context, store};

const NAMED_BACKLOGS: usize = 5;

#[derive(Default)]
pub(crate) struct Diagnosis {
    /// Why nothing can be written to it.
    pub(crate) unwritable: Option<String>,
    pub(crate) warnings: Vec<String>,
    pub(crate) queues: BTreeMap<String, TaskQueue>,
}

pub(crate) async fn diagnose(context: &Context) -> Diagnosis {
    let mut found = Diagnosis::default();
    let Some(store) = &context.store else { return found };
    // Side by side, so that neither can use up the other's time.
    let writable = store::briefly(store.check_writable());
    let (writable, examined) =
        tokio::join!(writable, store::briefly(found.examine(context, store)));
    found.unwritable = writable.err().map(|why| why.to_string());
    found
        .warnings
        .extend(examined.err().map(|why| format!("the store could not be checked: {why}")));
    found
}

impl Diagnosis {
    async fn examine(&mut self, context: &Context, store: &Store) -> Result<(), StoreError> {
        if store.keeps_tasks() {
            self.queues = store.queues().await?;
            self.warn_of_old_backlogs(context, store).await?;
        }
        if store.keeps_tasks()
            && let Some((name, wait)) = store.overdue_schedule().await?
            && wait > context.overdue_after
        {
            self.warnings.push(format!(
                "no replica has ticked stored schedule `{name}`, which is {} late",
                span(wait)
            ));
        }
        Ok(())
    }

    async fn warn_of_old_backlogs(
        &mut self,
        context: &Context,
        store: &Store,
    ) -> Result<(), StoreError> {
        let old = self.queues.iter().filter_map(|(name, queue)| {
            Some((
                queue.longest_wait.filter(|&wait| wait > context.overdue_after)?,
                name,
                queue.is_paused,
            ))
        });
        let mut old = Vec::from_iter(old);
        if old.is_empty() {
            return Ok(());
        }
        old.sort_by_key(|&(wait, ..)| std::cmp::Reverse(wait));
        let replicas = store.replicas().await?;
        for &(wait, name, is_paused) in old.iter().take(NAMED_BACKLOGS) {
            let is_served =
                replicas.is_empty() || replicas.iter().any(|replica| replica.tasks.contains(name));
            let cause = match (is_paused, is_served) {
                (true, _) => ", and they are paused",
                (false, false) => ", and no replica says that it runs them",
                (false, true) => "",
            };
            self.warnings.push(format!("`{name}` tasks have waited for {}{cause}", span(wait)));
        }
        if old.len() > NAMED_BACKLOGS {
            self.warnings.push(format!("{} task names have an old backlog in all", old.len()));
        }
        Ok(())
    }
}
