//! Whatever needs a person. The page's banner and title show it, and so does `GET attention`.

use std::time::Duration;

use async_exec_runtime::{JobHandle, JobStatus};
use async_exec_store::TaskStatus;
use chrono::Utc;

use crate::diagnosis::Diagnosis;
use crate::filter::{StateFilter, TaskFilter};
use crate::finding::{Finding, link};
use crate::jobs::{ListedJob, SharedJobs};
use crate::store::patiently;
use crate::words::{counted, relative, span};
use crate::{Context, health};

/// A replica's death or an executor's rejection is news for this long.
const RECENT: Duration = Duration::from_secs(3600);
/// Of each kind of finding, this many are named and the rest counted.
const MOST_NAMED: usize = 5;

/// What every view of the page begins by reading. A part is `None` if the store does not keep it.
pub(crate) struct Situation {
    pub(crate) ping: Result<(), String>,
    pub(crate) diagnosis: Diagnosis,
    here: Vec<JobStatus>,
    pub(crate) shared: Option<Result<SharedJobs, String>>,
    /// The dead tasks are counted by name.
    dead: Option<Result<Vec<(String, u64)>, String>>,
}

impl Situation {
    pub(crate) async fn read(context: &Context, opened_job: Option<&str>) -> Self {
        let (ping, diagnosis) = health::check_store(context).await;
        let here = Vec::from_iter(context.handle.jobs().iter().map(JobHandle::status));
        let shared = async {
            let store = context.store.as_ref()?;
            Some(match &ping {
                Ok(()) => patiently(SharedJobs::read(store, &here, opened_job)).await,
                Err(why) => Err(why.clone()),
            })
        };
        let dead = async {
            let store = context.task_store().filter(|_| ping.is_ok())?;
            let filter = TaskFilter {
                state: Some(StateFilter::Only(TaskStatus::Dead)),
                ..TaskFilter::default()
            };
            Some(context.counter.count(store, filter).await.map(|counts| {
                counts
                    .names
                    .iter()
                    .map(|(name, counts)| (name.clone(), counts.values().sum()))
                    .collect()
            }))
        };
        let (shared, dead) = tokio::join!(shared, dead);
        Self { ping, diagnosis, here, shared, dead }
    }

    pub(crate) fn shared_jobs(&self) -> Option<&SharedJobs> {
        self.shared.as_ref()?.as_ref().ok()
    }

    pub(crate) fn jobs(&self, context: &Context) -> Vec<ListedJob<'_>> {
        ListedJob::all(&self.here, self.shared_jobs(), context.overdue_after)
    }

    /// Returns the findings, the gravest first.
    pub(crate) fn findings(&self, context: &Context, jobs: &[ListedJob<'_>]) -> Vec<Finding> {
        let mut all = health::reasons(context, &self.here, self.ping.clone(), &self.diagnosis);
        all.extend(of_jobs(jobs));
        if let Some(Ok(dead)) = &self.dead {
            let named = dead.iter().map(|(name, count)| {
                let text = counted(*count, &format!("dead `{name}` task"));
                Finding::new(text, format!("{}&state=dead#durable", link("name", name)))
            });
            all.extend(some_of(named, "names have dead tasks", "?state=dead#durable"));
        }
        all.extend(health::warnings(context, &self.here, &self.diagnosis));
        let lost = self.shared_jobs().into_iter().flat_map(|shared| &shared.lost);
        let lost = lost.filter(|replica| replica.seen_at + RECENT > Utc::now()).map(|replica| {
            let when = relative(replica.seen_at, Utc::now());
            let is_back = self.shared_jobs().is_some_and(|shared| shared.is_up(&replica.name));
            let back = if is_back { ", and is up again" } else { "" };
            Finding::new(
                format!(
                    "replica `{}` fell silent {when} without shutting down{back}",
                    replica.name
                ),
                "?#replicas",
            )
        });
        all.extend(some_of(lost, "replicas fell silent", "?#replicas"));
        all.extend(rejections(context));
        let unread = self.shared.iter().filter_map(|it| it.as_ref().err());
        let mut unread = unread.chain(self.dead.iter().filter_map(|it| it.as_ref().err()));
        if let (Ok(()), Some(why)) = (&self.ping, unread.next()) {
            all.push(Finding::new(format!("the store could not be read: {why}"), "?#durable"));
        }
        all
    }
}

fn some_of(mut found: impl Iterator<Item = Finding>, others: &str, link: &str) -> Vec<Finding> {
    let mut named = Vec::from_iter(found.by_ref().take(MOST_NAMED));
    match found.count() {
        0 => {}
        more => named.push(Finding::new(format!("{} {others} in all", more + MOST_NAMED), link)),
    }
    named
}

fn of_jobs(jobs: &[ListedJob<'_>]) -> Vec<Finding> {
    let about = |job: &ListedJob<'_>, what: &str| {
        Finding::new(format!("job `{}` {what}", job.name), link("job", job.name))
    };
    let failed =
        jobs.iter().filter(|job| job.is_failing()).map(|job| about(job, "failed in its last run"));
    let missed = jobs.iter().filter(|job| job.has_missed() && !job.is_overdue).map(|job| match job
        .missed_tick
    {
        Some(tick) => about(job, &format!("missed its tick of {}", tick.format("%b %-d, %T UTC"))),
        None => about(job, "missed its last tick"),
    });
    let unserved =
        jobs.iter().filter(|job| job.is_unserved()).map(|job| about(job, "runs on no replica"));
    let mut all = some_of(failed, "jobs are failing", "?show=failing#jobs");
    all.extend(some_of(missed, "jobs missed a tick", "?show=missed#jobs"));
    all.extend(some_of(unserved, "jobs run on no replica", "?#jobs"));
    all
}

fn rejections(context: &Context) -> impl Iterator<Item = Finding> {
    context.handle.executors().into_iter().filter_map(|executor| {
        let ago =
            context.history.since_last_rejection(executor.name()).filter(|&ago| ago < RECENT)?;
        let (name, calls) = (executor.name(), counted(executor.stats().rejected, "call"));
        let ago = span(Duration::from_secs(ago.as_secs() + 1));
        let text =
            format!("executor `{name}` has rejected {calls} on this replica, the last {ago} ago");
        Some(Finding::new(text, "?#executors"))
    })
}
