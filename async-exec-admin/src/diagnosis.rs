//! What is wrong with a store that answers.

use std::collections::BTreeMap;

use async_exec_store::{Store, StoreError, TaskQueue};

use crate::finding::{Finding, link};
use crate::words::span;
use crate::{Context, store};

const NAMED_BACKLOGS: usize = 5;

#[derive(Default)]
pub(crate) struct Diagnosis {
    /// This message says why nothing can be written to the store.
    pub(crate) unwritable: Option<String>,
    pub(crate) warnings: Vec<Finding>,
    pub(crate) queues: BTreeMap<String, TaskQueue>,
}

pub(crate) async fn diagnose(context: &Context) -> Diagnosis {
    let mut found = Diagnosis::default();
    let Some(store) = &context.store else { return found };
    // The checks run side by side, so that neither can use up the other's time.
    let writable = store::briefly(store.check_writable());
    let (writable, examined) =
        tokio::join!(writable, store::briefly(found.examine(context, store)));
    found.unwritable = writable.err().map(|why| why.to_string());
    if let Err(why) = examined {
        found
            .warnings
            .push(Finding::new(format!("the store could not be checked: {why}"), "?#durable"));
    }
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
            let text = format!(
                "no replica has ticked stored schedule `{name}`, which is {} late",
                span(wait)
            );
            self.warnings.push(Finding::new(text, link("schedule", &name) + "#schedules"));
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
            let text = format!("`{name}` tasks have waited for {}{cause}", span(wait));
            self.warnings.push(Finding::new(text, link("name", name) + "&state=ready#durable"));
        }
        if old.len() > NAMED_BACKLOGS {
            let text = format!("{} task names have an old backlog in all", old.len());
            self.warnings.push(Finding::new(text, "?state=due#durable"));
        }
        Ok(())
    }
}
