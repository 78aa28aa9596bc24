//! The attributes of async-exec. Use them through `async-exec-runtime` and `async-exec-store`.
//!
//! Each one parses, validates and emits. An error never replaces the function, so one mistake
//! gives one message and the editor keeps working.
#![forbid(unsafe_code)]

// The layers, lowest first. Each imports only from those before it.
mod parse;

mod model;

mod validate;

mod expand;

use proc_macro::TokenStream;

use crate::expand::{durable, executor, scheduled, task};
use crate::parse::grouping;

/// Makes each call of a `fn` or `async fn` submit it to an executor and return a `TaskHandle`.
///
/// The handle can be awaited for the declared return value, or dropped. An `Err` counts as a
/// failure. Borrowed arguments (`&str`, `&[T]`, `&self`) are copied for the task, and generic ones
/// must be `Send + 'static`.
///
#[doc = include_str!("../options/async_task.md")]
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
#[doc = include_str!("../options/scheduled.md")]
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
/// callers leave out. They take `#[serde(…)]`. A replica leaves a stored call that it cannot decode,
/// or would drop a part of, for another release; name removed arguments in `ignore_args`.
///
#[doc = include_str!("../options/durable_task.md")]
#[proc_macro_attribute]
pub fn durable_task(options: TokenStream, item: TokenStream) -> TokenStream {
    durable::expand(options.into(), grouping::make_visible(item.into())).into()
}
