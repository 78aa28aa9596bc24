//! Task-locals that cross the store.

use async_exec_runtime::{Inject, Schedule, TaskLocal, async_task, current_task};
use async_exec_store::{Dialect, Duplicate, DurableCall, Steps, Store, TaskState, durable_task};
use async_exec_store_tests::{Bed, Kind, soon, with_pool};

use crate::kit::{DAY, INSTANT, start};
use crate::leases::HOUR;
use crate::probe::{Probe, until_state};

conformance!(tasks:
    a_local_follows_retries_steps_children_undo_and_on_dead,
    each_way_to_enqueue_takes_its_own_callers_value,
);
conformance!(sql:
    the_outbox_carries_it_and_a_call_without_any_stores_none,
    a_context_that_does_not_fit_is_left_and_an_unknown_name_is_passed_on,
);

tokio::task_local! {
    pub(crate) static REQUEST: String;
    static TENANT: u32;
}

/// As a web tier does, which has no instance.
pub(crate) fn register() {
    TaskLocal(&REQUEST).stored_as("request");
    TaskLocal(&TENANT).stored_as("tenant");
}

pub(crate) fn under<T>(request: &str, call: impl FnOnce() -> T) -> T {
    register();
    REQUEST.sync_scope(request.to_owned(), call)
}

fn request() -> String {
    REQUEST.try_get().unwrap_or_else(|_| "nobody".to_owned())
}

#[durable_task]
fn whose(word: &str, Inject(probe): Inject<Probe>) {
    probe.say(format!("{word} {}", request()));
}

#[async_task]
async fn whose_in_memory() -> String {
    request()
}

#[durable_task(retries = 1, retry_delay = "1ms", retry_jitter = "0s", on_dead = grieve)]
async fn journey(steps: &mut Steps, Inject(probe): Inject<Probe>) -> Result<(), String> {
    let first = async || Ok(()).map(|()| probe.say(format!("step {}", TENANT.get())));
    steps.run::<_, String>("first", first).undo(|()| whose("undo")).await?;
    steps.sleep("nap", INSTANT).await;
    steps.call("child", whose("child")).await.unwrap();
    probe.say(format!("attempt {}", whose_in_memory().await.unwrap()));
    Err("no \0 luck".to_owned())
}

#[durable_task]
async fn grieve(Inject(probe): Inject<Probe>, Inject(store): Inject<Store>) {
    probe.say(format!("{:?} {}", current_task().unwrap().dead_task_error(), request()));
    assert_eq!(not_bereaved().submit(&store).await.unwrap().await.unwrap(), None);
    probe.say("mourned");
}

#[durable_task]
async fn not_bereaved() -> Option<String> {
    current_task().unwrap().dead_task_error().map(str::to_owned)
}

async fn a_local_follows_retries_steps_children_undo_and_on_dead(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let id = under("r'🦀", || TENANT.sync_scope(7, journey)).enqueue(&store).await.unwrap();
    let builder = probe.builder(&store).decorator(TaskLocal(&REQUEST).stored_as("request"));
    let _runtime = builder.on_error(|_| {}).enable().unwrap();
    let story = [
        "step 7",
        "child r'🦀",
        "attempt r'🦀",
        "attempt r'🦀",
        "undo r'🦀",
        "Some(\"no \\0 luck\") r'🦀",
        "mourned",
    ];
    assert_eq!(probe.next_few(7).await, story);
    assert!(store.retry_dead(id).await.unwrap());
    assert_eq!(probe.next_few(7).await, story);
}

async fn each_way_to_enqueue_takes_its_own_callers_value(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let call = |word| under(word, || whose(word));
    let replacing = |word| call(word).dedup_key("one").on_duplicate(Duplicate::Replace);
    call("alone").enqueue(&store).await.unwrap();
    store
        .enqueue_all([call("first"), whose("second"), call("keyed").dedup_key("k")])
        .await
        .unwrap();
    call("later").delay(INSTANT).enqueue(&store).await.unwrap();
    replacing("old").enqueue(&store).await.unwrap();
    replacing("new").enqueue(&store).await.unwrap();
    let soon_and_hourly = Schedule::fixed_rate(HOUR).initial_delay(INSTANT * 50);
    for word in ["before", "tick"] {
        store.schedule("hourly", soon_and_hourly.clone(), call(word)).await.unwrap();
    }

    let _runtime = probe.enable(&store);
    let mut heard = probe.next_few(7).await;
    heard.sort();
    let expected = [
        "alone alone",
        "first first",
        "keyed keyed",
        "later later",
        "new new",
        "second nobody",
        "tick tick",
    ];
    assert_eq!(heard, expected);
}

async fn the_outbox_carries_it_and_a_call_without_any_stores_none(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    let call = |word| under(word, || whose(word));
    let dialect = match kind {
        Kind::Postgres => Dialect::Postgres,
        Kind::MySql => Dialect::MySql,
        _ => Dialect::Sqlite,
    };
    with_pool!(bed, 1, |pool| {
        let mut tx = pool.begin().await.unwrap();
        call("in").enqueue_in(&mut tx).await.unwrap();
        whose("bare").enqueue_in(&mut tx).await.unwrap();
        for call in [call("text"), call("unique").dedup_key("k")] {
            let statement = call.statement(dialect).unwrap();
            let query = sqlx::query(statement.sql()).persistent(false).bind(statement.parameter());
            query.execute(&mut *tx).await.unwrap();
        }
        tx.commit().await.unwrap();
    });
    assert_eq!(bed.numbers("SELECT id FROM async_exec_task WHERE context IS NULL").await, [2]);
    let _runtime = probe.enable(&store);
    let mut heard = probe.next_few(4).await;
    heard.sort();
    assert_eq!(heard, ["bare nobody", "in in", "text text", "unique unique"]);
}

#[durable_task]
async fn relay(Inject(store): Inject<Store>) -> i64 {
    whose("far off").delay(DAY).enqueue(&store).await.unwrap()
}

async fn a_context_that_does_not_fit_is_left_and_an_unknown_name_is_passed_on(kind: Kind) {
    let (bed, probe) = (Bed::new(kind).await, Probe::new());
    let store = bed.store().await;
    register();
    bed.execute(
        r#"INSERT INTO async_exec_task (name, payload, context) VALUES ('relay', '{}', '{"tenant":"hunter2"}'),
           ('relay', '{}', '["hunter2"]'), ('relay', '{}', '{"region":"eu"}')"#,
    )
    .await;
    let _runtime = probe.enable(&store);
    let next: i64 = soon("the relay", store.handle(3)).await.unwrap();
    let inherits = r#"SELECT id FROM async_exec_task WHERE context = '{"region":"eu"}'"#;
    assert_eq!(bed.numbers(inherits).await, [next]);
    for (id, why) in [(1, "task-local `tenant` does not parse"), (2, "no JSON object")] {
        let error = async || store.task(id).await.unwrap().unwrap().error;
        async_exec_store_tests::until("its report", async || error().await.is_some()).await;
        let error = error().await.unwrap();
        assert!(error.contains(why) && !error.contains("hunter2"), "{error}");
        assert_eq!(until_state(&store, id, TaskState::Ready).await.attempts, 0);
    }
}

#[tokio::test]
async fn locals_past_their_limit_are_refused() {
    let (store, most) = (Store::in_memory(), 4096 - "request".len());
    let call = |bytes| -> DurableCall { under(&"x".repeat(bytes), || whose("")) };
    call(most).enqueue(&store).await.unwrap();
    let error = call(most + 1).enqueue(&store).await.unwrap_err().to_string();
    assert!(error.contains("4097 bytes") && error.contains("`request`"), "{error}");
}

#[test]
#[should_panic = "two task-locals are stored as `request`"]
fn a_name_is_for_one_local() {
    register();
    TaskLocal(&TENANT).stored_as("request");
}

#[tokio::test(start_paused = true)]
async fn a_decorator_that_cannot_cross_the_store_says_so_at_start_up() {
    let probe = Probe::new();
    let _hearing = probe.hear_warnings();
    let builder = probe.builder(&Store::in_memory()).decorator(TaskLocal(&TENANT));
    let _kit = start(builder.decorator(TaskLocal(&REQUEST).stored_as("request")));
    let [warning] = &probe.rest().await[..] else { panic!("there is not one warning") };
    assert!(warning.contains("TaskLocal<u32>` does not reach durable tasks"), "{warning}");
}
