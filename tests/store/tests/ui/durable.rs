use async_exec_store::durable_task;

#[durable_task(retrys = 3)]
async fn unknown_option() {}

#[durable_task(timeout = "soon")]
async fn bad_literal() {}

#[durable_task(name = "${task.name}")]
async fn placeholder_in_name() {}

#[durable_task]
async fn generic<T>(value: T) {}

#[durable_task]
async fn pattern((a, b): (u8, u8)) {}

#[durable_task]
async fn same_key(id: u8, _id: u8) {}

#[durable_task]
async fn mutable(list: &mut Vec<u8>) {}

#[durable_task(cluster_limit = 1, limit_by = acount)]
async fn no_such_argument(account: u8) {}

#[durable_task(limit_by = account)]
async fn key_without_a_limit(account: u8) {}

#[durable_task(rate_limit = "100 a minute")]
async fn bad_rate() {}

#[durable_task(rate_limit = "100/60", priority = 5000, cluster_limit = 0)]
async fn out_of_range() {}

#[durable_task(concurrency_limit = 2)]
async fn limit_of_an_executor() {}

#[durable_task(retries = 3)]
fn declaration(pool: async_exec_runtime::Inject<u8>);

struct Mailer;

impl Mailer {
    #[durable_task]
    async fn method(&self) {}
}

#[durable_task]
struct NotAFunction;

fn main() {
    let _ = (unknown_option(), bad_literal(), placeholder_in_name(), Mailer, NotAFunction);
}
