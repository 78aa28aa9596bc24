//! What the attributes make of constants, of futures, and of errors with causes.

use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use async_exec_runtime::chrono::{DateTime, Utc};
use async_exec_runtime::chrono_tz::Tz;
use async_exec_runtime::{
    Builder, Inject, Job, JobContext, Misfire, Outcome, Retry, Schedule, TaskHandle, TestKit,
    async_task, builder, scheduled,
};
use async_exec_tests::{Record, assert_mentions, recording};
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(86_400);

fn start(builder: Builder, job: &'static str) -> TestKit {
    let builder = builder.filter_jobs(move |name| name.starts_with(job));
    TestKit::start(builder, DateTime::<Utc>::UNIX_EPOCH).unwrap()
}

const NIGHTLY: &str = "0 0 3 * * *";
const MAX_TRIES: u32 = 2;
const POLICY: Misfire = Misfire::CatchUp;

mod limits {
    pub(crate) const PARTNER: usize = 1;
    pub(crate) const IS_VERBOSE: bool = true;
}

#[scheduled(cron = NIGHTLY, zone = Tz::Asia__Tokyo, retries = MAX_TRIES, retry_delay = DAY.checked_div(24).unwrap(), misfire = POLICY)]
fn with_constants(job: JobContext, Inject(hours): Inject<Record<i64>>) -> Result<(), u8> {
    hours.push(job.now().timestamp() / 3600);
    Err(0)
}

#[async_task(concurrency_limit = limits::PARTNER, report_args = limits::IS_VERBOSE)]
async fn call_partner(order: u8) -> Result<(), u8> {
    sleep(SECOND).await;
    Err(order)
}

#[tokio::test(start_paused = true)]
async fn options_take_constants() {
    let ((builder, failures), hours) = (recording(), Record::<i64>::default());
    let kit = start(builder.state(hours.clone()), "with_constants");
    drop([call_partner(1), call_partner(2)]);
    kit.advance(SECOND).await;
    assert_eq!(failures.count(), 1);
    assert_mentions!(failures.all()[0], "order = 1");
    kit.advance(DAY).await;
    assert_eq!(hours.all(), [18, 19, 20]);
}

const NEVER: &str = "0 0 5 31 2 ?";

#[scheduled(cron = NEVER, timeout = Duration::ZERO)]
fn bad_constants() {}

#[tokio::test]
async fn a_bad_constant_fails_enable() {
    let error = builder().filter_jobs(|job| job == "bad_constants").enable().unwrap_err();
    assert_mentions!(error, "bad_constants", "never fires", "`timeout = \"0s\"`");
}

type Work<'a> = Pin<Box<dyn Future<Output = Result<(), &'static str>> + Send + 'a>>;

fn work<'a>() -> Work<'a> {
    Box::pin(async {
        sleep(SECOND).await;
        Err("it was polled")
    })
}

trait Chore: Future<Output = Result<(), &'static str>> + Send {}
impl Chore for Work<'_> {}

#[scheduled(initial_delay = "0s", retries = 1, retry_if = |error| error.is_empty())]
fn future_alias() -> Work<'static> {
    work()
}

#[scheduled(initial_delay = "0s")]
fn future_behind_a_trait() -> impl Chore {
    work()
}

#[scheduled(initial_delay = "0s")]
async fn future_of_a_future() -> Work<'static> {
    work()
}

#[async_task]
async fn detached() -> Result<(), &'static str> {
    work().await
}

#[scheduled(initial_delay = "0s")]
fn future_handle() -> TaskHandle<Result<(), &'static str>> {
    detached()
}

struct Sweeper;

#[scheduled]
impl Sweeper {
    #[scheduled(name = "future_that_borrows", initial_delay = "0s")]
    fn sweep(&self) -> Work<'_> {
        work()
    }
}

trait Sweep {
    type Later;

    fn sweep_later(&self) -> Self::Later;
}

#[scheduled]
impl Sweep for Sweeper {
    type Later = Work<'static>;

    #[scheduled(name = "future_of_an_associated_type", initial_delay = "0s")]
    fn sweep_later(&self) -> Self::Later {
        work()
    }
}

#[deny(deprecated)]
mod strict {
    #[deprecated]
    type Old = super::Work<'static>;

    #[expect(deprecated)]
    #[async_exec_runtime::scheduled(initial_delay = "0s")]
    fn future_of_an_old_type() -> Old {
        super::work()
    }
}

/// On real threads, where a plain `fn` and an `async fn` run in different ways.
#[tokio::test]
async fn a_returned_future_is_awaited() {
    let (builder, failures) = recording();
    let builder = builder.state(Sweeper).filter_jobs(|job| job.starts_with("future_"));
    let runtime = builder.enable().unwrap();
    async_exec_tests::until(|| runtime.jobs().iter().all(|job| job.status().runs == 1)).await;
    runtime.shutdown().await;
    assert_eq!(failures.count(), 7, "{:?}", failures.all());
    failures.all().iter().for_each(|failure| assert_mentions!(failure, "it was polled"));
}

#[derive(Debug)]
struct RequestFailed(io::Error);

impl RequestFailed {
    fn new() -> Self {
        Self(io::Error::other("connection refused"))
    }
}

impl fmt::Display for RequestFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("request failed")
    }
}

impl Error for RequestFailed {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.0)
    }
}

#[async_task]
fn fail_plainly() -> Result<(), RequestFailed> {
    Err(RequestFailed::new())
}

#[async_task]
fn fail_boxed() -> Result<(), Box<dyn Error + Send + Sync>> {
    Err(RequestFailed::new().into())
}

#[async_task]
fn fail_shared() -> Result<(), Arc<RequestFailed>> {
    Err(RequestFailed::new().into())
}

#[async_task]
fn fail_anyhow() -> anyhow::Result<()> {
    Err(RequestFailed::new().into())
}

#[scheduled(initial_delay = "0s")]
async fn cause_not_send() -> Result<(), Box<dyn Error>> {
    Err(RequestFailed::new().into())
}

#[tokio::test(start_paused = true)]
async fn an_error_takes_its_causes_along() {
    let (builder, failures) = recording();
    let in_code = Job::blocking("cause_in_code", Schedule::once_after(Duration::ZERO), |_| {
        Err::<(), Box<dyn Error + Send + Sync>>(RequestFailed::new().into())
    });
    let kit = start(builder.job(in_code), "cause_");
    drop((fail_plainly(), fail_boxed(), fail_shared(), fail_anyhow()));
    kit.advance(SECOND).await;
    let outcomes = kit.jobs().into_iter().map(|job| job.status().recent[0].outcome.to_string());
    let remembered = kit.recent_failures().into_iter().map(|failure| failure.message);
    let shown = Vec::from_iter(failures.all().into_iter().chain(outcomes).chain(remembered));
    assert_eq!(shown.len(), 6 + 2 + 6);
    for text in shown {
        assert!(text.ends_with("failed: request failed: connection refused"), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cause_is_not_taken_for_a_part_of_a_word() {
    let job = Job::blocking("digits", Schedule::once_after(Duration::ZERO), |_| {
        Err::<(), _>(io::Error::other(RequestFailed(io::Error::other("fail"))))
    });
    let (builder, failures) = recording();
    start(builder.job(job), "digits").advance(SECOND).await;
    assert_mentions!(failures.all()[0], "request failed: fail");
}

#[tokio::test(start_paused = true)]
async fn a_long_message_keeps_its_root_cause() {
    let job = Job::blocking("long", Schedule::once_after(Duration::ZERO), |_| {
        Err::<(), _>(anyhow::anyhow!("connection refused").context("é".repeat(5000)))
    });
    let kit = start(recording().0.job(job), "long");
    kit.advance(SECOND).await;
    let Outcome::Failed { message, .. } = &kit.jobs()[0].status().recent[0].outcome else {
        panic!()
    };
    assert!(message.len() <= 2000 && message.ends_with("é: connection refused"), "{message}");
}

/// The error is a partner's `Retry-After`, in seconds. Zero is none.
fn wait_asked_for(seconds: &u32) -> Option<Duration> {
    (*seconds > 0).then(|| SECOND * *seconds)
}

fn throttled(attempts: &Record<Instant>) -> Result<(), u32> {
    attempts.push(Instant::now());
    Err([30, 0, 7, 9][attempts.count() - 1])
}

#[async_task(retries = 9, retry_max_delay = "2s", retry_after = wait_asked_for, retry_if = |&error| error != 9)]
fn throttled_task(attempts: Record<Instant>) -> Result<(), u32> {
    throttled(&attempts)
}

#[scheduled(initial_delay = "0s", retries = 3, retry_after = |&error| wait_asked_for(&error))]
fn throttled_job(Inject(attempts): Inject<Record<Instant>>) -> Result<(), u32> {
    throttled(&attempts)
}

#[tokio::test(start_paused = true)]
async fn retry_after_replaces_the_back_off() {
    let records = [(); 3].map(|()| Record::<Instant>::default());
    let [of_task, of_job, in_code] = records.clone();
    let job = Job::blocking("throttled", Schedule::once_after(Duration::ZERO), move |_| {
        throttled(&in_code)
    });
    let job = job.retry(Retry::times(3)).retry_after(wait_asked_for);
    let kit = start(recording().0.state(of_job).job(job), "throttled");
    throttled_task(of_task);
    kit.advance(DAY).await;
    for attempts in records {
        let gaps =
            attempts.all().windows(2).map(|pair| (pair[1] - pair[0]).as_secs()).collect::<Vec<_>>();
        assert_eq!(gaps, [30, 1, 7]);
    }
}

#[async_task(retries = 1, retry_delay = "1s", retry_jitter = "500ms", retry_max_delay = "1s")]
fn at_the_cap(attempts: Record<Instant>) -> Result<(), u8> {
    attempts.push(Instant::now());
    Err(0)
}

#[tokio::test(start_paused = true)]
async fn jitter_spreads_retries_at_the_cap_too() {
    let (kit, attempts, began) = (start(recording().0, "-"), Record::default(), Instant::now());
    (0..100).for_each(|_| drop(at_the_cap(attempts.clone())));
    kit.advance(DAY).await;
    let retries = &attempts.all()[100..];
    let (first, last) = (retries[0] - began, retries[99] - began);
    assert!(
        SECOND / 2 <= first && last <= SECOND && last - first > SECOND / 3,
        "{first:?} {last:?}"
    );
}

#[tokio::test]
async fn two_jobs_of_one_name_are_shown_how_to_differ() {
    let duplicate = Job::blocking("bad_constants", Schedule::cron(NIGHTLY).unwrap(), |_| ());
    let error = builder().filter_jobs(|_| false).job(duplicate).enable().unwrap_err();
    assert_mentions!(error, "has the same name", "#[scheduled(name = \"");
}
