//! Keeping Tokio's paused clock still while SQLite works.
//!
//! That clock jumps to the next timer whenever the runtime is idle, as it is while it waits for one of
//! SQLite's threads. It does not while a blocking task runs. So whoever takes a connection makes sure that
//! one does, and that ends once the pool has every connection back. Both decide under one lock, and the
//! pool counts a connection as taken before its hook runs, so no connection is out without a hold.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use sqlx::SqlitePool;

/// A connection that stays out for this long is taken to be waiting for the clock, as in a transaction
/// that sleeps.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL_EVERY: Duration = Duration::from_micros(50);

#[derive(Clone, Default)]
pub(super) struct Hold(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    pool: Option<SqlitePool>,
    /// When a connection last came or went. There is a blocking task exactly while this is set.
    renewed: Option<Instant>,
}

impl Hold {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The pool's hooks own this, so neither is freed until it is given `None`.
    pub(super) fn watch(&self, pool: Option<SqlitePool>) {
        self.state().pool = pool;
    }

    pub(super) fn is_on(&self) -> bool {
        self.state().renewed.is_some()
    }

    pub(super) fn renew(&self) {
        if self.state().renewed.replace(Instant::now()).is_none() {
            let hold = self.clone();
            tokio::task::spawn_blocking(move || {
                while !hold.end_if_quiet() {
                    std::thread::sleep(POLL_EVERY);
                }
            });
        }
    }

    fn end_if_quiet(&self) -> bool {
        let State { pool, renewed } = &mut *self.state();
        let is_quiet = pool.as_ref().is_none_or(|pool| pool.num_idle() >= pool.size() as usize);
        renewed.take_if(|at| is_quiet || at.elapsed() > PATIENCE).is_some()
    }
}

/// Holds the clock for all of some work, such as opening the pool.
pub(super) async fn during<T>(work: impl Future<Output = T>) -> T {
    let (_open, closed) = std::sync::mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || closed.recv());
    work.await
}
