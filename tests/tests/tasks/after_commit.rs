use async_exec_runtime::{AfterCommit, async_task, enable};
use async_exec_tests::Record;

#[async_task]
async fn notify(order: u8, sent: Record<u8>) {
    sent.push(order);
}

fn deferred(order: u8, sent: &Record<u8>) -> AfterCommit {
    let (mut after, sent) = (AfterCommit::new(), sent.clone());
    after.defer(|| panic!("one bad call"));
    after.defer(move || notify(order, sent));
    after
}

#[tokio::test]
async fn calls_start_only_after_a_successful_commit() {
    let runtime = enable().unwrap();
    let sent = Record::default();
    drop(deferred(1, &sent));
    deferred(2, &sent).commit(async { Err::<(), _>("conflict") }).await.unwrap_err();
    deferred(3, &sent).commit(async { Ok::<_, ()>(()) }).await.unwrap();
    runtime.shutdown().await;
    assert_eq!(sent.all(), [3]);
}
