use async_exec_runtime::async_task;

#[async_task]
fn mutable(list: &mut Vec<u8>) -> usize {
    list.len()
}

#[async_task]
async fn nested_borrow(name: Option<&str>) -> bool {
    name.is_some()
}

#[async_task]
fn borrowed_result(text: &str) -> &str {
    text
}

#[async_task(executer = "reports")]
async fn unknown_option() {}

#[async_task(concurrency_limit = 0)]
async fn zero_limit() {}

#[async_task(retry_delay = "1s")]
async fn delay_without_retries() {}

const LIMIT: &str = "1s";

#[async_task(retries = -1)]
async fn negative() {}

struct Mailer;

impl Mailer {
    #[async_task]
    fn send(&mut self) {}

    #[async_task(retries = Self::TRIES)]
    fn through_self() {}
}

#[async_task]
struct NotAFunction;

async fn callers() {
    let _: usize = mutable(&mut vec![]).await.unwrap();
    let _: bool = nested_borrow(None).await.unwrap();
    borrowed_result(LIMIT);
    unknown_option().await.unwrap();
    zero_limit();
    delay_without_retries();
    negative();
    Mailer.send();
    let _ = NotAFunction;
}

fn main() {
    drop(callers());
}

#[async_exec_runtime::async_task]
fn only_makes_a_future() -> impl Future<Output = ()> {
    async {}
}

#[async_trait::async_trait]
trait Notify {
    async fn notify(&self);
}

#[async_trait::async_trait]
impl Notify for Mailer {
    #[async_task]
    async fn notify(&self) {}
}
