//! How a call finds its instance.
//!
//! The table of instances changes only at `enable()`, at shutdown and when a Tokio runtime ends,
//! and each change bumps [`GENERATION`]. Each thread remembers its last answer, which stands while
//! the generation does, so a call takes no lock.
//!
//! An instance that has shut down stays listed until its runtime ends or enables another. Calls on
//! that runtime are then refused, and do not wander off to some other test's instance.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::runtime::{Handle, Id};

use super::Routes;
use crate::executor::{Env, frame};
use crate::report::EnableError;

const NONE: &str = "async-exec is not enabled; call `async_exec_runtime::enable()` first, and keep what it returns";
const SEVERAL: &str =
    "several async-exec instances are enabled, and this thread belongs to none of them";

struct Listed {
    runtime: Id,
    routes: Arc<Routes>,
    live: bool,
    on_runtime_end: Box<dyn FnOnce() + Send>,
}

static TABLE: Mutex<Vec<Listed>> = Mutex::new(Vec::new());
static GENERATION: AtomicU64 = AtomicU64::new(0);

struct Remembered {
    generation: u64,
    runtime: Option<Id>,
    /// This answer holds whatever runtime the caller is on.
    sole: bool,
    routes: Arc<Routes>,
}

thread_local! {
    static LAST: RefCell<Option<Remembered>> = const { RefCell::new(None) };
}

fn table() -> MutexGuard<'static, Vec<Listed>> {
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What `change` removes is dropped outside the lock.
fn change_table<R>(change: impl FnOnce(&mut Vec<Listed>) -> R) -> R {
    let mut table = table();
    let output = change(&mut table);
    GENERATION.fetch_add(1, Ordering::Release);
    output
}

/// `on_runtime_end` is called if the runtime ends while this is its latest instance.
pub(crate) fn list(
    tokio: &Handle,
    routes: &Arc<Routes>,
    on_runtime_end: Box<dyn FnOnce() + Send>,
) -> Result<(), EnableError> {
    let runtime = tokio.id();
    let replaced = change_table(|table| {
        let earlier = table.iter().position(|listed| listed.runtime == runtime);
        if earlier.is_some_and(|at| table[at].live) {
            return Err(EnableError::one(
                "it is already enabled on this Tokio runtime; call `enable()` once, and pass \
                 `handle()` to the code that needs it",
            ));
        }
        table.push(Listed { runtime, routes: Arc::clone(routes), live: true, on_runtime_end });
        Ok(earlier.map(|at| table.remove(at)))
    });
    if replaced?.is_none() {
        let watcher = RuntimeWatcher(runtime);
        tokio.spawn(async move {
            let _watcher = watcher;
            std::future::pending::<()>().await;
        });
    }
    Ok(())
}

pub(crate) fn retire(routes: &Arc<Routes>) {
    change_table(|table| {
        let listed = table.iter_mut().filter(|listed| Arc::ptr_eq(&listed.routes, routes));
        listed.for_each(|listed| listed.live = false);
    });
}

/// Lives in a Tokio task that never ends, to learn when its runtime does.
struct RuntimeWatcher(Id);

impl Drop for RuntimeWatcher {
    fn drop(&mut self) {
        let listed = change_table(|table| {
            let at = table.iter().position(|listed| listed.runtime == self.0);
            at.map(|at| table.remove(at))
        });
        if let Some(listed) = listed {
            (listed.on_runtime_end)();
        }
    }
}

/// `f` must not run user code.
#[inline]
pub(super) fn with_routes<R>(f: impl Fn(&Routes) -> R) -> Result<R, &'static str> {
    let own_env = frame::try_with(|frame| Arc::as_ptr(&frame.executor.env));
    let remembered = LAST.try_with(|last| {
        let last = last.borrow();
        let last = last.as_ref()?;
        let stands = match own_env {
            Some(env) => env == Arc::as_ptr(&last.routes.env),
            None => {
                last.generation == GENERATION.load(Ordering::Acquire)
                    && (last.sole || last.runtime == current_runtime())
            }
        };
        stands.then(|| f(&last.routes))
    });
    match remembered {
        Ok(Some(output)) => Ok(output),
        _ => look_up().map(|routes| f(&routes)),
    }
}

fn current_runtime() -> Option<Id> {
    Handle::try_current().ok().map(|handle| handle.id())
}

#[cold]
fn look_up() -> Result<Arc<Routes>, &'static str> {
    let own = |env: &Env| env.routes.get()?.upgrade()?.downcast().ok();
    let found = match frame::try_with(|frame| own(&frame.executor.env)) {
        // Generation 0 has passed, so this answer serves only calls from that instance's tasks.
        Some(routes) => {
            Remembered { generation: 0, runtime: None, sole: false, routes: routes.ok_or(NONE)? }
        }
        None => search_table()?,
    };
    let routes = Arc::clone(&found.routes);
    let _forgotten = LAST.try_with(|last| last.replace(Some(found)));
    Ok(routes)
}

fn search_table() -> Result<Remembered, &'static str> {
    let runtime = current_runtime();
    let table = table();
    let is_open_to_all = |listed: &Listed| listed.live && !listed.routes.env.is_threadless();
    let mut open = table.iter().filter(|listed| is_open_to_all(listed));
    let listed = match table.iter().find(|listed| Some(listed.runtime) == runtime) {
        Some(listed) => listed,
        None => match (open.next(), open.next()) {
            (Some(only), None) => only,
            (Some(_), Some(_)) => return Err(SEVERAL),
            (None, _) => return Err(NONE),
        },
    };
    Ok(Remembered {
        generation: GENERATION.load(Ordering::Acquire),
        runtime,
        sole: table.len() == 1 && is_open_to_all(listed),
        routes: Arc::clone(&listed.routes),
    })
}
