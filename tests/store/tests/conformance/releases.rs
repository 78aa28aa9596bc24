//! Tasks that another release of the program has written.

use std::collections::{BTreeMap, HashSet};
use std::sync::Mutex;

use async_exec_runtime::Inject;
use async_exec_store::{Store, TaskState, durable_task};
use async_exec_store_tests::{Bed, Fleet, Kind, Line, until};
use serde::{Deserialize, Serialize};

use crate::kit::{DAY, start};
use crate::leases::HOUR;
use crate::probe::{Probe, until_state};

conformance!(tasks: a_task_that_does_not_decode_waits_for_a_release_that_fits);
conformance!(sql:
    arguments_can_be_renamed_removed_and_given_defaults,
    no_argument_or_field_is_dropped_in_silence,
    a_rolling_deploy_with_a_rollback_loses_misreads_and_doubles_nothing,
);

/// The secrets that this "release" cannot read.
static UNKNOWN: Mutex<Vec<String>> = Mutex::new(Vec::new());

#[derive(Serialize, Deserialize)]
#[serde(try_from = "String")]
struct Variant(String);

impl TryFrom<String> for Variant {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_unknown = UNKNOWN.lock().unwrap().contains(&text);
        if is_unknown { Err(format!("{text} is unknown")) } else { Ok(Self(text)) }
    }
}

#[durable_task(retries = 0)]
async fn pay(by: Variant, Inject(probe): Inject<Probe>) {
    probe.say(by.0);
}

async fn enqueue_unknown(store: &Store, secret: &str) -> i64 {
    let id = pay(Variant(secret.to_owned())).enqueue(store).await.unwrap();
    UNKNOWN.lock().unwrap().push(secret.to_owned());
    id
}

async fn a_task_that_does_not_decode_waits_for_a_release_that_fits(kind: Kind) {
    let (bed, probe, reports) = (Bed::new(kind).await, Probe::new(), Probe::new());
    let (store, secret, handler) =
        (bed.store().await, format!("hunter2-{kind:?}"), reports.clone());
    let id = enqueue_unknown(&store, &secret).await;
    let _runtime =
        probe.builder(&store).on_error(move |failure| handler.say(failure)).enable().unwrap();
    let report = reports.next().await;
    assert!(report.contains("argument `by`") && !report.contains("hunter2"), "{report}");
    let task = async || store.task(id).await.unwrap().unwrap();
    until("its error", async || task().await.error.is_some()).await;
    let first = task().await;
    assert!(first.state != TaskState::Dead && !first.error.unwrap().contains("hunter2"));
    until("another try", async || task().await.started_at > first.started_at).await;

    UNKNOWN.lock().unwrap().retain(|unknown| *unknown != secret);
    assert_eq!(probe.next().await, secret);
    assert_eq!(until_state(&store, id, TaskState::Done).await.attempts, 0);
    assert_eq!(reports.rest().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn it_dies_only_after_a_day_of_that() {
    let (store, probe) = (Store::in_memory(), Probe::new());
    let id = enqueue_unknown(&store, "never known").await;
    let kit = start(probe.builder(&store));
    kit.advance(DAY - HOUR / 60).await;
    assert_eq!(store.task(id).await.unwrap().unwrap().state, TaskState::Ready);
    kit.advance(HOUR).await;
    assert_eq!(store.task(id).await.unwrap().unwrap().state, TaskState::Dead);
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Change {
    Refund {
        #[serde(alias = "amount")]
        cents: u64,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        notes: Vec<String>,
    },
}

#[durable_task]
async fn amend(order: u64, changes: Vec<Change>, Inject(probe): Inject<Probe>) {
    probe.say(format!("{order} {}", changes.len()));
}

pub(crate) async fn insert(bed: &Bed, name: &str, payload: &str) {
    let sql = format!("INSERT INTO async_exec_task (name, payload) VALUES ('{name}', '{payload}')");
    bed.execute(sql).await;
}

async fn no_argument_or_field_is_dropped_in_silence(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    for payload in [
        r#"{"order":1,"changes":[],"only_cents":250}"#,
        r#"{"order":2,"changes":[{"kind":"Refund","cents":1},{"kind":"Refund","cents":1,"currency":"hunter2"}]}"#,
        r#"{"order":3,"changes":[{"kind":"hunter2"}]}"#,
        r#"{"order":"hunter2","changes":[]}"#,
        r#"{"order":5,"changes":[],"only_cents":null}"#,
        r#"{ "changes": [{"amount":1,"notes":[],"kind":"Refund","currency":null}], "order": 6 }"#,
    ] {
        insert(&bed, "amend", payload).await;
    }
    let store = bed.store().await.concurrency(1);
    let _runtime = probe.enable(&store);
    assert_eq!(probe.next_few(2).await, ["5 0", "6 1"]);
    for (id, place) in [(1, "`only_cents`"), (2, "`currency`"), (3, "`Refund`"), (4, "`order`")] {
        let error = async || store.task(id).await.unwrap().unwrap().error;
        until("its error", async || error().await.is_some()).await;
        let error = error().await.unwrap();
        assert!(error.contains(place) && !error.contains("hunter2"), "{error}");
    }
    assert_eq!(bed.count("state = 'dead' OR attempts > 0").await, 0);
}

const RELEASES: [&str; 2] =
    [env!("CARGO_BIN_EXE_refund-service"), env!("CARGO_BIN_EXE_refund_service")];

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_like_job_of_another_program_keeps_its_own_ticks() {
    let bed = Bed::new(Kind::Sqlite).await;
    let (mut fleet, mut ticks) = (Fleet::new(RELEASES[0], &bed.url), HashSet::new());
    fleet.spawn("0", 0.0);
    fleet.spawn_program(env!("CARGO_BIN_EXE_other_service"), "0", 0.0);
    let both_run_one = async { while ticks.insert(fleet.next_of("tick").await.number) {} };
    async_exec_store_tests::soon("both to run one tick", both_run_one).await;
}

/// Each replica numbers its orders from a multiple of this.
const ORDERS_EACH: i64 = 1_000_000;

async fn a_rolling_deploy_with_a_rollback_loses_misreads_and_doubles_nothing(kind: Kind) {
    let [old, new] = RELEASES;
    let programs = [old, old, new, old, new, new];
    let bed = Bed::new(kind).await;
    let (mut fleet, mut lines) = (Fleet::new(old, &bed.url), Vec::<Line>::new());
    for (replica, program) in programs.into_iter().enumerate() {
        fleet.spawn_program(program, &(replica as i64 * ORDERS_EACH).to_string(), 0.0);
        let (mut stored, mut ticks) = (0, 0);
        while stored < 60 || ticks < 3 {
            lines.push(fleet.next().await);
            let line = &lines[lines.len() - 1];
            stored += usize::from(line.from == replica && line.word == "stored");
            ticks += usize::from(stored > 0 && line.word == "tick");
        }
        // The third step takes the new release out again before the fourth brings it back.
        [&[][..], &[], &[0], &[2], &[1], &[3]][replica]
            .iter()
            .for_each(|&gone| fleet.dismiss(gone));
    }
    let last_of_the_rollout = bed.numbers("SELECT MAX(id) FROM async_exec_ended").await[0];
    bed.until_count(&format!("id <= {last_of_the_rollout} AND state IN ('ready', 'running')"), 0)
        .await;
    [4, 5].into_iter().for_each(|replica| fleet.dismiss(replica));
    while lines.iter().filter(|line| line.word == "exit").count() < programs.len() {
        lines.push(fleet.next().await);
    }

    let mut refunds = BTreeMap::new();
    for Line { word, number, .. } in lines.iter().filter(|line| line.word.ends_with(":ada")) {
        let is_partial = programs[(number / ORDERS_EACH) as usize] == new && number % 2 == 1;
        assert_eq!(word, if is_partial { "part:ada" } else { "full:ada" }, "order {number}");
        assert_eq!(refunds.insert(number, word), None, "order {number} ran twice");
    }
    let stored = lines.iter().filter(|line| line.word == "stored").count() as i64;
    assert_eq!(refunds.len() as i64 + bed.count("state = 'ready'").await, stored);
    assert_eq!(bed.count("state = 'dead' OR attempts > 0").await, 0);
    let ticks = Vec::from_iter(lines.iter().filter(|line| line.word == "tick"));
    let distinct = HashSet::<_>::from_iter(ticks.iter().map(|line| line.number));
    assert_eq!(distinct.len(), ticks.len(), "a tick ran twice");
}

#[durable_task(ignore_args = ["coupon", "changes.currency"], cluster_limit = 1, limit_by = email, search_by = email)]
async fn evolved(
    #[serde(default, alias = "mail")] email: &str,
    #[serde(rename = "n", default = "seven")] count: u8,
    changes: Option<Vec<Change>>,
    Inject(probe): Inject<Probe>,
) {
    probe.say_and_wait(format!("{email} {count} {}", changes.iter().flatten().count())).await;
}

fn seven() -> u8 {
    7
}

async fn arguments_can_be_renamed_removed_and_given_defaults(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let old =
        r#"{"mail":"ada","coupon":"x","changes":[{"kind":"Refund","cents":1,"currency":"EUR"}]}"#;
    insert(&bed, "evolved", old).await;
    let store = bed.store().await;
    let _runtime = probe.enable(&store);
    assert_eq!(probe.next().await, "ada 7 1");
    let id = evolved("ada", 2, None).enqueue(&store).await.unwrap();
    evolved("bob", 3, None).enqueue(&store).await.unwrap();
    assert_eq!(probe.next().await, "bob 3 0", "both of ada's count under one key");
    let stored = store.task(id).await.unwrap().unwrap();
    assert_eq!(stored.arguments, r#"{"email":"ada","n":2,"changes":null}"#);
    assert_eq!(stored.search_key.unwrap(), "ada");
    probe.let_through(3);
    assert_eq!(probe.next().await, "ada 2 0");
}
