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
//! | route | answer |
//! |---|---|
//! | `GET /` | The page |
//! | `GET health` | 200, or 503 with the reasons |
//! | `GET scheduledtasks` | The jobs, in the shape of Spring Boot's endpoint |
//! | `GET executors`, `jobs`, `jobs/<name>`, `failures`, `durable` | Fuller JSON |
//! | `POST jobs/<name>/run`, `pause`, `resume` | Controls a job on this replica |
//! | `GET service/replicas`, `service/jobs/<name>` | Who is up; a job's shared pause and history |
//! | `POST service/jobs/<name>/pause`, `resume` | Controls a job on every replica |
//! | `GET durable/tasks`, `durable/tasks/<id>`, `durable/names` | The stored tasks |
//! | `POST durable/tasks/<ids>/retry`, `start`, `cancel`, `delete` | Controls up to 100 of them |
//! | `POST durable/dead/<id>/retry`, `durable/dead/retry`, `delete` | One dead task, or all |
//! | `POST durable/names/<name>/pause`, `resume` | Controls the tasks of one name |
//! | `GET schedules`, `schedules/<name>` | The stored schedules |
//! | `POST schedules/<name>/run`, `pause`, `resume` | Controls one |
//!
//! Nothing but whether the instance is up can be read, and nothing controlled, until [`Admin::token`] or
//! [`Admin::authorize`] allows it. [`Admin::open_reads`] lets anyone read. A `POST` is always refused when
//! a page of another site sent it.
#![forbid(unsafe_code)]

mod access;
mod control;
mod diagnosis;
mod health;
mod history;
mod json;
mod page;
mod problem;
mod routes;
mod store;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_exec_runtime::ExecHandle;
use async_exec_store::Store;
pub use axum;
use axum::Router;
use axum::http::request::Parts;

use crate::access::Access;
use crate::history::History;

/// The configuration of the admin router. By default it only says whether the instance is up.
#[must_use = "nothing is served until `into_router()` is called"]
pub struct Admin {
    handle: ExecHandle,
    access: Access,
    overdue_after: Duration,
}

impl Admin {
    /// Begins a router for the instance behind `handle`.
    pub fn new(handle: ExecHandle) -> Self {
        Self { handle, access: Access::default(), overdue_after: Duration::from_secs(5 * 60) }
    }

    /// Allows reading and control to requests with `Authorization: Bearer <token>`, for which the page asks.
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

    /// How long a tick may be due with no run beginning before `health` fails, and a durable task
    /// may be due, or run without a `timeout`, before it warns. Defaults to five minutes.
    pub fn overdue_after(self, limit: Duration) -> Self {
        Self { overdue_after: limit, ..self }
    }

    /// Gives the router, and samples the executors for its charts for as long as it lives.
    ///
    /// Mount it with [`Router::nest_service`], which serves the page both with and without a
    /// trailing slash. [`Router::nest`] serves only the spelling that it is given.
    pub fn into_router(self) -> Router {
        let Self { handle, access, overdue_after } = self;
        let history = History::record(&handle);
        let store = handle.store().and_then(|store| store.downcast_ref().cloned());
        routes::router(Arc::new(Context { handle, store, access, overdue_after, history }))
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
    history: Arc<History>,
}

type Shared = axum::extract::State<Arc<Context>>;

/// The runtime's, so that one filter covers both crates.
const LOG_TARGET: &str = "async_exec";
