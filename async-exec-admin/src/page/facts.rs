//! What one rendering reads from the store. Each part can fail by itself.

use std::collections::{BTreeMap, BTreeSet};

use async_exec_runtime::{Backlog, JobStatus};
use async_exec_store::{JobRun, Replica, ScheduleRecord, Store, StoreError, TaskRecord};

use super::{PER_PAGE, PageQuery};
use crate::Context;
use crate::json::tasks::Filter;
use crate::store::{checked_name, patiently};

const RUNS_SHOWN: usize = 10;

pub(super) struct SharedJobs {
    pub(super) replicas: Vec<Replica>,
    pub(super) paused: BTreeSet<String>,
    /// For each job that has a lock here, or is known only from the store.
    pub(super) runs: BTreeMap<String, Vec<JobRun>>,
}

pub(super) struct Tasks {
    pub(super) backlog: Backlog,
    /// One more than a page, if there is a next.
    pub(super) listed: Vec<TaskRecord>,
    pub(super) opened: Option<TaskRecord>,
}

/// A part is `None` if the store does not keep it.
pub(super) struct Facts {
    pub(super) jobs: Option<Result<SharedJobs, String>>,
    pub(super) tasks: Option<Result<Tasks, String>>,
    /// One more than a page, if there is a next.
    pub(super) schedules: Option<Result<Vec<ScheduleRecord>, String>>,
}

impl Facts {
    pub(super) async fn read(
        context: &Context,
        ping: &Result<(), String>,
        query: &PageQuery,
        here: &[JobStatus],
    ) -> Self {
        let (jobs, tasks, schedules) = tokio::join!(
            part(ping, context.store.as_ref().map(|store| shared_jobs(store, here))),
            part(ping, context.task_store().map(|store| tasks(store, query))),
            part(ping, context.task_store().map(|store| schedules(store, query))),
        );
        Self { jobs, tasks, schedules }
    }
}

async fn part<T>(
    ping: &Result<(), String>,
    read: Option<impl Future<Output = Result<T, StoreError>>>,
) -> Option<Result<T, String>> {
    let read = read?;
    Some(match ping {
        Ok(()) => patiently(read).await,
        Err(why) => Err(why.clone()),
    })
}

async fn shared_jobs(store: &Store, here: &[JobStatus]) -> Result<SharedJobs, StoreError> {
    let (replicas, paused) =
        (store.replicas().await?, BTreeSet::from_iter(store.paused_jobs().await?));
    let mut names =
        BTreeSet::from_iter(replicas.iter().flat_map(|replica| &replica.jobs).chain(&paused));
    for job in here {
        match job.lock {
            Some(_) => names.insert(&job.name),
            None => names.remove(&job.name),
        };
    }
    let names = names.into_iter().map(String::as_str);
    let names = Vec::from_iter(names.filter(|name| checked_name(name).is_ok()));
    let runs = store.runs_of_jobs(&names, RUNS_SHOWN).await?;
    let runs = names.into_iter().map(str::to_owned).zip(runs).collect();
    Ok(SharedJobs { replicas, paused, runs })
}

async fn tasks(store: &Store, query: &PageQuery) -> Result<Tasks, StoreError> {
    let (mut listed, mut opened) = (Vec::new(), None);
    // Other text is part of no name.
    if checked_name(&query.name).is_ok() {
        let search =
            query.state.unwrap_or(Filter::Dead).query(&query.name, query.before, PER_PAGE + 1);
        listed = store.list_tasks(search).await?;
    }
    if let Some(id) = query.task {
        opened = store.task(id).await?;
    }
    Ok(Tasks { backlog: store.backlog().await?, listed, opened })
}

async fn schedules(store: &Store, query: &PageQuery) -> Result<Vec<ScheduleRecord>, StoreError> {
    let prefix = query.schedule.trim();
    let from = query.from.as_deref().unwrap_or_default().max(prefix);
    if checked_name(from).is_err() {
        return Ok(Vec::new());
    }
    let mut found = Vec::from_iter(store.stored_schedule(from).await?);
    found.extend(store.list_schedules(Some(from), PER_PAGE + 1 - found.len()).await?);
    found.retain(|schedule| schedule.name.starts_with(prefix));
    Ok(found)
}
