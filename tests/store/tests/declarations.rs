//! In a program of its own, since no instance starts in it.

use async_exec_runtime::builder;
use async_exec_store::{Store, durable_task};

#[durable_task(name = "resize")]
fn declared(image: u64, width: u32) -> String;

#[durable_task]
async fn resize(image: u64, width: f32) -> String {
    format!("{image} {width}")
}

#[tokio::test]
async fn a_declaration_that_does_not_fit_its_body_fails_the_start() {
    let error = builder().with(Store::in_memory()).enable().unwrap_err().to_string();
    for part in
        ["it is `(image: u64, width: f32)", "as `(image: u64, width: u32)", "declarations.rs:7"]
    {
        assert!(error.contains(part), "{error}");
    }
    drop((declared(1, 1), resize(1, 1.0)));
}
