//! The attributes of async-exec. Use them through `async-exec-runtime` and `async-exec-store`.
//!
//! Each one parses, validates and emits. An error never replaces the function, so one mistake
//! gives one message and the editor keeps working.
#![forbid(unsafe_code)]

mod arguments;
mod durable;
mod executor;
mod function;
mod grouping;
mod options;
mod receiver;
mod scheduled;
mod task;

use proc_macro::TokenStream;

/// Makes each call of a `fn` or `async fn` submit it to an executor and return a `TaskHandle`.
///
/// The handle can be awaited for the declared return value, or dropped. An `Err` counts as a
/// failure. Borrowed arguments (`&str`, `&[T]`, `&self`) are copied for the task, and generic ones
/// must be `Send + 'static`.
///
/// | option | meaning |
/// |---|---|
/// | `executor = "name"` | Where it runs. Default: `tokio` for `async fn`, `blocking` for `fn`. |
/// | `concurrency_limit = 4` | How many of its calls run at once. |
/// | `timeout = "30s"` | The limit of each attempt. |
/// | `retries = 3` | Further attempts after an `Err` or a timeout. Arguments must be `Clone`. |
/// | `retry_delay`, `retry_multiplier`, `retry_jitter`, `retry_max_delay` | The back-off. Default: one second each time. |
/// | `retry_if = path` | A `fn(&E) -> bool` that picks the errors to retry. |
/// | `report_args` | Gives the arguments' `Debug` text to the error handler. |
/// | `crate = "path"` | Where `async_exec_runtime` is, if it was renamed. |
///
/// Every value but the last three may hold `${key:default}` placeholders.
#[proc_macro_attribute]
pub fn async_task(options: TokenStream, item: TokenStream) -> TokenStream {
    task::expand(options.into(), grouping::make_visible(item.into())).into()
}

/// Runs a function on a schedule. It stays callable as written.
///
/// It may take `Inject<T>` and `JobContext` arguments. For methods, also put a bare `#[scheduled]`
/// on the impl block, and give the instance to `builder().state(…)`. Repeat the attribute for one
/// job with several schedules.
///
/// | option | meaning |
/// |---|---|
/// | `cron = "0 0 3 * * *"` | Six fields, seconds first. `-` is off. |
/// | `zone`, `dst` | For `cron`. Default: UTC, and `once`; or `wall_clock`. |
/// | `fixed_rate = "30s"` | From start to start. |
/// | `fixed_delay = "30s"` | From end to start. |
/// | `initial_delay` | Before the first run. Alone, it means one run. |
/// | `overlap` | `skip` (default for `cron`), `queue` (default otherwise) or `allow`. |
/// | `misfire` | `run_once` (default), `skip` or `catch_up`. |
/// | `jitter` | A random wait of up to this long after each tick. |
/// | `name`, `executor`, `enabled`, `run_on_start` | For the whole job. |
/// | `timeout`, `retries`, `retry_…`, `crate` | As for `#[async_task]`. |
/// | `lock`, `lock_at_most`, `lock_at_least` | One replica runs each tick. Needs a store. |
///
/// Values may hold `${key:default}` placeholders.
#[proc_macro_attribute]
pub fn scheduled(options: TokenStream, item: TokenStream) -> TokenStream {
    scheduled::expand(options.into(), grouping::make_visible(item.into())).into()
}

/// Defines an executor, named after this `fn() -> ExecutorConfig` unless it has `name = "…"`.
/// It also takes `crate = "path"`.
#[proc_macro_attribute]
pub fn executor(options: TokenStream, item: TokenStream) -> TokenStream {
    executor::expand(options.into(), grouping::make_visible(item.into())).into()
}

/// Makes each call of a function return a `DurableCall`, which is enqueued in a store and then
/// runs at least once, on any replica.
///
/// Arguments are serde values, stored as a JSON object under their names, or `Inject<T>`, which
/// callers leave out. An `Option` argument can be added later without breaking stored tasks.
///
/// | option | meaning |
/// |---|---|
/// | `name = "…"` | The stored name. Default: the function's. Set it before renaming the function. |
/// | `executor`, `timeout`, `retry_if` | As for `#[async_task]`. |
/// | `retries`, `retry_delay`, `retry_multiplier`, `retry_jitter`, `retry_max_delay` | Default: 20 retries, doubling from one second to an hour, with a second of jitter. |
/// | `crate = "path"` | Where `async_exec_store` is, if it was renamed. |
#[proc_macro_attribute]
pub fn durable_task(options: TokenStream, item: TokenStream) -> TokenStream {
    durable::expand(options.into(), grouping::make_visible(item.into())).into()
}
