//! Awkward uses of `#[durable_task]`, in a program of their own since two share a name.
#![deny(unused)]
#![forbid(non_snake_case)]

use async_exec_runtime::builder;
use async_exec_store::{Store, durable_task, sqlx};

mod billing {
    #[async_exec_store::durable_task]
    pub(crate) async fn send() {}
}

#[durable_task]
fn send() {}

#[durable_task]
async fn r#match(r#type: &str, _unused: u8, mut left: u32) -> Result<(), String> {
    left -= 1;
    drop(r#match(r#type, 0, left));
    Ok(())
}

async fn run_export(_: u8) {}

#[durable_task]
async fn export(id: u8, #[cfg(any())] Inject(absent): Inject<Absent>) {
    run_export(id).await;
}

macro_rules! task_of {
    ($text:ty, $state:ty) => {
        #[durable_task]
        fn generated(_text: $text, _state: $state) {}
    };
}
task_of!(&str, async_exec_runtime::Inject<u8>);

#[tokio::test]
async fn two_tasks_with_one_name_fail_enable() {
    let store = Store::connect("sqlite::memory:").await.unwrap();
    drop((send(), billing::send(), export(1), generated("")));
    let error = builder().state(0_u8).with(store).enable().unwrap_err().to_string();
    assert!(error.contains("`send`") && error.contains("same name"), "{error}");
    assert_eq!(error.matches("signatures.rs").count(), 2, "{error}");
}

#[tokio::test]
async fn names_are_stored_without_their_prefixes() {
    let pool = sqlx::SqlitePool::connect("sqlite::memory:").await.unwrap();
    let store = Store::from(pool.clone());
    store.migrate().await.unwrap();
    r#match("a", 1, 2).enqueue(&store).await.unwrap();
    let stored = sqlx::query_scalar("SELECT name || payload FROM async_exec_task");
    let stored: String = stored.fetch_one(&pool).await.unwrap();
    assert_eq!(stored, r#"match{"type":"a","unused":1,"left":2}"#);
}
