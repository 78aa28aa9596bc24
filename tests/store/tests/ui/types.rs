use async_exec_store::durable_task;

struct Pool;

#[durable_task]
async fn with_a_pool(order: u64, pool: Pool) {
    drop((order, pool));
}

#[durable_task]
fn future_in_a_result() -> std::io::Result<std::future::Ready<()>> {
    Ok(std::future::ready(()))
}

#[durable_task(retry_after = |_: &bool| None)]
async fn other_error_type() -> Result<(), u8> {
    Ok(())
}

#[durable_task]
async fn tell_support(_order: bool) {}

#[durable_task(on_dead = tell_support)]
async fn other_arguments(_order: u64) {}

#[durable_task]
async fn render() -> String {
    String::new()
}

async fn other_value_type(store: &async_exec_store::Store) {
    let _: u64 = render().submit(store).await.unwrap().await.unwrap();
    let _ = store.enqueue_all([render(), tell_support(true)]).await;
}

async fn awaited() {
    render().await;
}

type Db = async_exec_runtime::Inject<u8>;

#[durable_task]
async fn with_an_alias(_db: Db) {}

#[durable_task(search_by = span.middle)]
async fn no_such_field(span: std::ops::Range<u8>) {
    drop(span);
}

fn main() {}
