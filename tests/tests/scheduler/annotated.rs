//! `#[scheduled]`, its state and its off switches.

use std::sync::Arc;

use async_exec_runtime::chrono::Timelike;
use async_exec_runtime::{
    Builder, Inject, Job, JobContext, TestKit, async_task, builder, current_task, scheduled,
};
use async_exec_tests::{Record, assert_mentions};

use crate::{START, cron, hours, only, seconds, time};

type Notes = Record<String>;

async fn notes_of_a_day(builder: Builder, name: &'static str) -> Vec<String> {
    let notes = Notes::default();
    let kit = TestKit::start(only(builder, name).state(notes.clone()), time(START)).unwrap();
    kit.advance(hours(24)).await;
    notes.all()
}

fn clock(job: &JobContext) -> String {
    format!("{}:{:02}", job.now().hour(), job.now().minute())
}

#[scheduled(cron = "${nightly.cron:0 0 3 * * *}", zone = "Europe/Berlin")]
#[scheduled(cron = "-", enabled = "${nightly.enabled:true}")]
async fn nightly(Inject(notes): Inject<Notes>, job: JobContext) -> anyhow::Result<()> {
    notes.push(format!("{} {}", job.name(), clock(&job)));
    Ok(())
}

#[scheduled(fixed_rate = "10h", initial_delay = "1h", name = "several")]
#[scheduled(cron = "0 30 12 * * *")]
#[scheduled(initial_delay = "PT5M")]
fn repeated(job: JobContext, notes: Inject<Notes>) {
    notes.push(clock(&job));
}

#[scheduled(fixed_delay = "20h", retries = 5, retry_delay = "1m", retry_if = is_temporary)]
fn retried(job: JobContext, notes: Inject<Notes>) -> Result<(), u32> {
    notes.push(clock(&job));
    Err(job.attempt())
}

fn is_temporary(attempt: &u32) -> bool {
    *attempt < 2
}

#[derive(Clone)]
struct Housekeeping(Notes);

#[scheduled]
impl Housekeeping {
    #[scheduled(cron = "0 0 1 * * *")]
    async fn by_reference(&self) {
        self.0.push(current_task().unwrap().name().to_owned());
        self.sibling().await.unwrap();
    }

    #[scheduled(cron = "0 0 2 * * *")]
    fn by_arc(self: Arc<Self>) {
        self.0.push("by_arc".into());
    }

    #[cfg_attr(test, scheduled(cron = "0 0 3 * * *"))]
    fn by_value(self) {
        self.0.push("by_value".into());
    }

    #[cfg(not(test))]
    #[scheduled(cron = "0 0 4 * * *")]
    fn compiled_out(&self) {}

    #[async_task]
    fn sibling(&self) {
        self.0.push(current_task().unwrap().executor().to_owned());
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_gets_its_state_and_context() {
    assert_eq!(notes_of_a_day(builder(), "nightly").await, ["nightly 2:00"]);
}

#[tokio::test(start_paused = true)]
async fn repeated_attributes_are_one_job() {
    assert_eq!(
        notes_of_a_day(builder(), "several").await,
        ["0:05", "1:00", "11:00", "12:30", "21:00"]
    );
}

#[tokio::test(start_paused = true)]
async fn retries_follow_their_predicate() {
    assert_eq!(notes_of_a_day(builder(), "retried").await, ["0:00", "0:01", "20:01", "20:02"]);
}

#[tokio::test(start_paused = true)]
async fn methods_run_on_the_instance_from_state_and_stay_callable() {
    let housekeeping = Arc::new(Housekeeping(Notes::default()));
    let builder = builder().filter_jobs(|job| job.starts_with("Housekeeping::"));
    let kit = TestKit::start(builder.state(housekeeping.clone()), time(START)).unwrap();
    kit.advance(hours(24)).await;
    housekeeping.clone().by_arc();
    let expected = ["Housekeeping::by_reference", "blocking", "by_arc", "by_value", "by_arc"];
    assert_eq!(housekeeping.0.all(), expected);
    assert_eq!(kit.jobs().len(), 3);
    assert!(kit.jobs()[0].status().location.file().ends_with("annotated.rs"));
}

#[tokio::test(start_paused = true)]
async fn settings_change_a_schedule() {
    let placeholder = builder().property("nightly.cron", "0 15 9 * * *");
    assert_eq!(notes_of_a_day(placeholder, "nightly").await, ["nightly 8:15"]);
    let section = builder().property("task.jobs.nightly.zone", "+05:30");
    assert_eq!(notes_of_a_day(section, "nightly").await, ["nightly 21:30"]);
    let cadence = builder().property("task.jobs.nightly.fixed-rate", "13h");
    assert_eq!(notes_of_a_day(cadence, "nightly").await, ["nightly 0:00", "nightly 13:00"]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_is_off_needs_no_state() {
    let switches = [
        ("nightly", "nightly.cron", "-"),
        ("nightly", "nightly.enabled", "false"),
        ("nightly", "task.jobs.nightly.enabled", "false"),
        ("nightly", "spring.task.scheduling.enabled", "false"),
        ("Housekeeping::by_arc", "task.jobs.Housekeeping-by_arc.enabled", "false"),
    ];
    for (job, key, value) in switches {
        let kit = TestKit::start(only(builder(), job).property(key, value), time(START)).unwrap();
        kit.advance(seconds(1)).await;
        assert!(kit.jobs().is_empty(), "{key}");
    }
}

#[test]
fn all_faults_fail_enable_in_one_message() {
    let builder = builder()
        .property("nightly.cron", "0 0 25 * * *")
        .property("task.jobs.retried.executor", "blokcing")
        .job(Job::blocking("several", cron("@daily"), |_| ()));
    assert_mentions!(
        builder.enable().unwrap_err(),
        "job `nightly` (tests/tests/scheduler/annotated.rs:",
        "25",
        "it needs a `scheduler::annotated::Housekeeping`",
        "there is no executor `blokcing`",
        "has the same name",
    );
}

#[tokio::test]
async fn the_test_kit_refuses_a_running_clock() {
    assert_mentions!(TestKit::start(builder(), time(START)).unwrap_err(), "start_paused");
}

#[scheduled(cron = "0 0 5 * * *")]
fn returns_a_future(notes: Inject<Notes>) -> impl Future<Output = ()> + Send {
    let notes = notes.0;
    async move { notes.push("awaited".into()) }
}

#[derive(Clone)]
struct Digest;

#[scheduled]
impl Digest {
    #[cfg_attr(any(), scheduled(cron = "@hourly", lock = "digest", retries = 9))]
    #[cfg_attr(test, scheduled(cron = "0 0 6 * * *", retries = 2, retry_if = Self::is_temporary))]
    fn send(_: Inject<Self>, notes: Inject<Notes>) -> Result<(), u8> {
        notes.push("tried".into());
        Err(1)
    }

    fn is_temporary(error: &u8) -> bool {
        *error == 1
    }
}

#[tokio::test(start_paused = true)]
async fn a_returned_future_is_awaited() {
    assert_eq!(notes_of_a_day(builder(), "returns_a_future").await, ["awaited"]);
}

#[tokio::test(start_paused = true)]
async fn options_in_a_false_cfg_attr_do_not_apply_and_self_can_be_named() {
    assert_eq!(notes_of_a_day(builder().state(Digest), "Digest::send").await, ["tried"; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_setting_that_would_switch_a_job_on_is_refused() {
    for (job, key, value) in [
        (Job::blocking("off", cron("-"), |_| ()), "task.jobs.off.cron", "0 3 * * *"),
        (
            Job::blocking("off", cron("@daily"), |_| ()).enabled(false),
            "task.jobs.off.enabled",
            "ture",
        ),
    ] {
        let builder = only(builder(), "off").job(job).property(key, value);
        assert_mentions!(TestKit::start(builder, time(START)).unwrap_err(), key, value);
    }
}

#[tokio::test(start_paused = true)]
async fn a_zone_setting_reaches_only_the_cron_among_several_triggers() {
    let builder = builder().property("task.jobs.several.zone", "+02:00");
    assert!(notes_of_a_day(builder, "several").await.contains(&"10:30".to_owned()));
}

#[tokio::test(start_paused = true)]
async fn settings_reach_a_job_made_in_code_and_suggest_its_name() {
    let job = |name| Job::blocking(name, cron("0 0 3 * * *"), |_| ());
    let both = || {
        builder()
            .filter_jobs(|name| name.starts_with("tenant"))
            .job(job("tenant-a"))
            .job(job("tenant-b"))
    };

    let misspelt = both().property("task.jobs.tenannt-b.enabled", "false");
    let error = TestKit::start(misspelt, time(START)).unwrap_err().to_string();
    assert!(error.contains("`task.jobs.tenant-b.enabled`"), "{error}");

    let moved = both().property("spring.task.jobs.tenantB.cron", "0 0 4 * * *");
    let kit = TestKit::start(moved, time(START)).unwrap();
    let next = |name| kit.job(name).unwrap().status().next_run().unwrap();
    assert_eq!(next("tenant-a"), time("2026-01-01T03:00:00Z"));
    assert_eq!(next("tenant-b"), time("2026-01-01T04:00:00Z"));
}
