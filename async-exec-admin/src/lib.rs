//! Status JSON, a health check and a web page for async-exec, as an axum router.
//!
//! ```
//! use async_exec_admin::Admin;
//!
//! # fn main() -> Result<(), async_exec_runtime::EnableError> {
//! let runtime = async_exec_runtime::enable()?;
//! let admin = Admin::new(runtime.handle()).token("a long random secret").into_router();
//! let app: axum::Router = axum::Router::new().nest_service("/admin", admin);
//! # Ok(()) }
//! ```
//!
//! The manual's "Admin routes" lists the JSON routes, which can do all that the page can.
//!
//! Nothing but whether the instance is up can be read, and nothing controlled, until [`Admin::token`] or
//! [`Admin::authorize`] allows it. [`Admin::open_reads`] lets anyone read. A `POST` is always refused when
//! a page of another site sent it.
#![forbid(unsafe_code)]

mod access;
mod attention;
mod control;
mod counts;
mod diagnosis;
mod filter;
mod finding;
mod health;
mod history;
mod jobs;
mod json;
mod page;
mod problem;
mod routes;
mod signals;
mod store;
mod words;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_exec_runtime::ExecHandle;
use async_exec_store::{Signal, StepValue, Store};
pub use axum;
use axum::Router;
use axum::http::request::Parts;

use crate::access::Access;
use crate::counts::Counter;
use crate::history::History;
use crate::signals::Signals;

/// The configuration of the admin router. By default it only says whether the instance is up.
#[must_use = "nothing is served until `into_router()` is called"]
pub struct Admin {
    handle: ExecHandle,
    access: Access,
    signals: Signals,
    overdue_after: Duration,
}

impl Admin {
    /// Begins a router for the instance behind `handle`.
    pub fn new(handle: ExecHandle) -> Self {
        let overdue_after = Duration::from_secs(5 * 60);
        Self { handle, access: Access::default(), signals: Signals::default(), overdue_after }
    }

    /// Allows reading and control to requests with `Authorization: Bearer <token>`, for which the page asks once.
    ///
    /// White space around the token is dropped. One that is empty or not printable ASCII allows
    /// nothing and logs a warning, so an unset variable leaves the router closed.
    pub fn token(mut self, token: impl AsRef<str>) -> Self {
        self.access.set_token(token.as_ref());
        self
    }

    /// Allows reading and control to requests for which `allow` is true. With a [`token`](Self::token) as well,
    /// either is enough. A check that must await belongs in a middleware, which leaves its verdict
    /// in the request's extensions:
    ///
    /// ```
    /// # let runtime = async_exec_runtime::enable().unwrap();
    /// #[derive(Clone)]
    /// struct Operator;
    ///
    /// let admin = async_exec_admin::Admin::new(runtime.handle())
    ///     .authorize(|request| request.extensions.get::<Operator>().is_some());
    /// ```
    pub fn authorize(mut self, allow: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.access.set_rule(Box::new(allow));
        self
    }

    /// Lets whoever can reach the router read it, error messages and reported arguments included. It is
    /// for a private port, or behind a sign-in of your own. Control still needs its authority.
    pub fn open_reads(mut self) -> Self {
        self.access.has_open_reads = true;
        self
    }

    /// Lets operators send this signal to a task. They write its value as JSON, and one that is no `T` is
    /// refused, since the task could not go on with it.
    ///
    /// ```
    /// # use async_exec_store::Signal;
    /// # let runtime = async_exec_runtime::enable().unwrap();
    /// const REVIEW: Signal<bool> = Signal::new("review");
    ///
    /// let admin = async_exec_admin::Admin::new(runtime.handle()).signal(REVIEW);
    /// ```
    pub fn signal<T: StepValue + 'static>(mut self, signal: Signal<T>) -> Self {
        self.signals.allow(signal);
        self
    }

    /// Sets how long a tick may be due with no run beginning before `health` fails, and a durable
    /// task may be due, or run without a `timeout`, before it warns. Defaults to five minutes.
    pub fn overdue_after(self, limit: Duration) -> Self {
        Self { overdue_after: limit, ..self }
    }

    /// Gives the router, and samples the executors for its charts for as long as it lives.
    ///
    /// Mount the router with [`Router::nest_service`], which serves the page both with and without
    /// a trailing slash. [`Router::nest`] serves only the spelling that it is given.
    pub fn into_router(self) -> Router {
        let Self { handle, access, signals, overdue_after } = self;
        let history = History::record(&handle);
        let store = handle.store().and_then(|store| store.downcast_ref().cloned());
        routes::router(Arc::new(Context {
            handle,
            store,
            access,
            signals,
            overdue_after,
            history,
            counter: Counter::default(),
        }))
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("overdue_after", &self.overdue_after).finish_non_exhaustive()
    }
}

/// What every route works from.
struct Context {
    handle: ExecHandle,
    store: Option<Store>,
    access: Access,
    overdue_after: Duration,
    signals: Signals,
    history: Arc<History>,
    counter: Counter,
}

type Shared = axum::extract::State<Arc<Context>>;

/// The target is the runtime's, so that one filter covers both crates.
const LOG_TARGET: &str = "async_exec";
