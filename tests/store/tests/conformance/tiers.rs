//! Replicas that run only some tasks, and programs that only enqueue them.

use async_exec_runtime::{Builder, Inject};
use async_exec_store::{Store, TaskQuery, durable_task, task_name};
use serde::{Deserialize, Serialize};

use crate::kit::{INSTANT, start};
use crate::probe::{Probe, say};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Upload {
    account_id: u32,
    title: String,
}

fn upload(account_id: u32, title: &str) -> Upload {
    Upload { account_id, title: title.to_owned() }
}

/// What a crate for callers would have.
mod api {
    use super::{Upload, durable_task};

    #[durable_task(name = "film-encode", limit_by = args.account_id, search_by = args.title)]
    pub(super) fn encode(args: Upload, preset: &str) -> usize;

    #[durable_task]
    pub(super) async fn built_elsewhere(order: u64);
}

#[durable_task(name = "film-encode", cluster_limit = 1, limit_by = args.account_id, search_by = args.title)]
async fn encode(
    args: Upload,
    preset: String,
    Inject(probe): Inject<Probe>,
) -> anyhow::Result<usize> {
    probe.say_and_wait(args.title).await;
    Ok(preset.len())
}

#[durable_task(name = "film-cut")]
async fn cut(Inject(probe): Inject<Probe>) {
    probe.say("cut");
}

async fn tasks_run_by(settings: impl FnOnce(Builder) -> Builder) -> Vec<String> {
    let (store, probe) = (Store::in_memory(), Probe::new());
    probe.let_through(1);
    store
        .enqueue_all([say("mail"), cut(), encode(upload(1, "encode"), "hd".into()).erase()])
        .await
        .unwrap();
    settings(probe.builder(&store)).run_due().await.unwrap();
    let mut ran = probe.rest().await;
    ran.sort();
    ran
}

#[tokio::test]
async fn settings_alone_pick_the_tasks_of_a_replica() {
    let (only, except) = ("task.store.only-tasks", "task.store.except-tasks");
    assert_eq!(tasks_run_by(|it| it.property(only, "film-*")).await, ["cut", "encode"]);
    assert_eq!(tasks_run_by(|it| it.property(only, " say, film-cut,")).await, ["cut", "mail"]);
    assert_eq!(tasks_run_by(|it| it.property(except, "film-*")).await, ["mail"]);
    assert_eq!(
        tasks_run_by(|it| it.property(only, "*").property(except, "say")).await,
        ["cut", "encode"]
    );
    let listed = |it: Builder| {
        it.property(format!("{only}[0]"), "say")
            .property(format!("spring.{only}[1]"), "film-encode")
    };
    assert_eq!(tasks_run_by(listed).await, ["encode", "mail"]);
    assert_eq!(tasks_run_by(|it| it.property("task.store.concurrency", 0)).await, [""; 0]);
}

#[tokio::test]
async fn a_misspelt_name_fails_the_start() {
    let builder =
        Probe::new().builder(&Store::in_memory()).property("task.store.except-tasks", "film-cat");
    let error = builder.enable().unwrap_err().to_string();
    assert!(
        error.contains("no durable task `film-cat`") && error.contains("`film-cut`"),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_declaration_calls_its_body_and_a_field_can_be_the_key() {
    let (store, probe) = (Store::in_memory(), Probe::new());
    let kit = start(probe.builder(&store).property("task.durable.built_elsewhere.retries", 1));
    let first = api::encode(upload(1, "first"), "4k").submit(&store).await.unwrap();
    store
        .enqueue_all([upload(1, "second"), upload(2, "other")].map(|it| api::encode(it, "")))
        .await
        .unwrap();
    api::built_elsewhere(7).enqueue(&store).await.unwrap();
    kit.advance(INSTANT).await;
    assert_eq!(probe.rest().await, ["first", "other"]);
    probe.let_through(3);
    assert_eq!(first.await.unwrap(), 2);
    kit.advance(INSTANT).await;
    assert_eq!(store.backlog().await.unwrap().ready, 1);
    assert_eq!(store.list_tasks(TaskQuery::default().search_key("other")).await.unwrap()[0].id, 3);
    assert_eq!(task_name(api::encode), "film-encode");
}
