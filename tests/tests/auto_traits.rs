//! Programs rely on which of our types can cross threads, so that must never change by accident.

use std::cell::Cell;

use async_exec_runtime::*;
use static_assertions::assert_impl_all;

macro_rules! assert_send_and_sync {
    ($($name:ty),*) => { $(assert_impl_all!($name: Send, Sync);)* };
}

assert_send_and_sync!(
    AsyncExec,
    CancelledTask,
    ControlError,
    Cron,
    CurrentTask,
    EnableError,
    ExecHandle,
    ExecutorConfig,
    ExecutorStats,
    Inject<u8>,
    Job,
    JobContext,
    JobHandle,
    JobStatus,
    Outcome,
    ParseError,
    RecentFailure,
    RejectedTask,
    Rejection,
    Retry,
    Run,
    Schedule,
    ShutdownReport,
    StoreFailure,
    StoreHandle,
    TaskError,
    TaskExecutor,
    TaskHandle<Cell<u8>>,
    TaskLocal<u8>,
    TestKit,
    ThreadLocal<u8>,
    TriggerContext,
    Zone
);
assert_impl_all!(AfterCommit: Send);
assert_impl_all!(Builder: Send);
assert_impl_all!(TaskFailure: Send);
assert_impl_all!(TaskHandle<std::marker::PhantomPinned>: Unpin);

#[tokio::test(flavor = "multi_thread")]
async fn the_futures_can_be_spawned() {
    let job = Job::blocking("job", Schedule::cron("-").unwrap(), |_| ());
    let run = tokio::spawn(builder().job(job).run_job("job")).await.unwrap().unwrap();
    assert_eq!(run.outcome, Outcome::Succeeded);
    let runtime = enable().unwrap();
    let handle = runtime.executor("tokio").unwrap().spawn(async {
        stop_requested().await;
        anyhow::Ok(())
    });
    let handle = tokio::spawn(handle.admitted()).await.unwrap().unwrap();
    assert!(tokio::spawn(runtime.shutdown()).await.unwrap().is_clean());
    tokio::spawn(handle.flatten()).await.unwrap().unwrap();
}
