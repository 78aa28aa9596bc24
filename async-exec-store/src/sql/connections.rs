//! Which connection a session runs on.
//!
//! `enqueue` borrows from the application's pool. All else uses a small pool of our own with the
//! same options, since leases would run out if tasks held every connection. Of that pool, one
//! connection is kept for renewals and the health check, and on PostgreSQL one listens.
//!
//! The application's requests take turns on one connection, so no burst of them holds up a lock or
//! a claim. A request waits for its turn for as long as the store keeps answering others.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use sqlx::pool::PoolConnection;
use sqlx::{ConnectOptions, Connection as _, Pool};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::database::{Database, WriteCheck};
use super::wire::Wire;
use crate::backend::{DEADLINE, Purpose, within};
use crate::model::{Result, StoreError};

const TEST_AFTER_IDLE: Duration = Duration::from_millis(250);
/// A connection that does not answer a trivial request in this time is taken for dead.
pub(super) const TEST_DEADLINE: Duration = Duration::from_secs(1);

pub(super) struct Connections<DB: Database> {
    pub(super) application: Pool<DB>,
    /// The pool is made on first use, since that takes a Tokio runtime.
    own: OnceLock<Pool<DB>>,
    /// With zero, everything runs on the application's pool.
    pub(super) size: u32,
    unreserved: Arc<Semaphore>,
    /// The application's turn. On SQLite its writers have a second one, since no reader waits for them.
    turns: [Arc<Semaphore>; 2],
    signs: Arc<Signs>,
    write_check: WriteCheck,
}

/// How the server has been doing, on any connection.
struct Signs {
    last_answer: Mutex<Instant>,
    /// When a connection last went silent. Those that have been idle since are likely dead too.
    last_silence: Mutex<Option<Instant>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A connection on loan. Unless it is given back, it may be inside a transaction, or lead to a
/// server that will never answer, so it is closed. SQLite's is rolled back, since closing it would
/// end a database in memory.
pub(super) struct Loan<DB: Database> {
    connection: Option<PoolConnection<DB>>,
    permits: Vec<OwnedSemaphorePermit>,
    signs: Arc<Signs>,
}

impl<DB: Database> Loan<DB> {
    pub(super) fn wire(&mut self, patience: Duration) -> Wire<'_, DB> {
        let connection = self.connection.as_deref_mut().expect("it has not been given back");
        let may_cache = DB::may_cache(connection);
        Wire {
            may_cache,
            last_answer: Some(&self.signs.last_answer),
            ..Wire::new(connection, patience)
        }
    }

    pub(super) fn note(&self, error: &StoreError) {
        if !error.is_refused() {
            *lock(&self.signs.last_silence) = Some(Instant::now());
        }
    }

    pub(super) fn give_back(mut self) {
        let Some(mut connection) = self.connection.take() else { return };
        // The pool pings a connection that comes back, with no time limit. One that went silent just
        // then would keep its place in the pool.
        if let Ok(tokio) = tokio::runtime::Handle::try_current()
            && !DB::IS_EMBEDDED
        {
            tokio.spawn(tokio::time::timeout(DEADLINE, connection.return_to_pool()));
        }
    }
}

impl<DB: Database> Drop for Loan<DB> {
    fn drop(&mut self) {
        let Some(mut connection) = self.connection.take() else { return };
        match tokio::runtime::Handle::try_current() {
            Ok(tokio) if DB::IS_EMBEDDED => {
                // It may still be waiting for the write lock, so the next writer must not begin yet.
                let permits = std::mem::take(&mut self.permits);
                tokio.spawn(async move {
                    let _permits = permits;
                    Wire::<DB>::new(&mut connection, Duration::MAX).script("ROLLBACK").await.is_ok()
                });
            }
            _ => connection.close_on_drop(),
        }
    }
}

impl<DB: Database> Connections<DB> {
    pub(super) fn new(application: Pool<DB>, size: u32) -> Self {
        let reserved = 1 + u32::from(DB::CAN_LISTEN && size >= 3);
        let unreserved = if DB::IS_EMBEDDED { 1 } else { size.saturating_sub(reserved).max(1) };
        Self {
            write_check: DB::write_check(&application),
            application,
            own: OnceLock::new(),
            size,
            unreserved: Semaphore::new(unreserved as usize).into(),
            turns: [(); 2].map(|()| Semaphore::new(1).into()),
            signs: Signs { last_answer: Instant::now().into(), last_silence: None.into() }.into(),
        }
    }

    pub(super) fn listens(&self) -> bool {
        DB::CAN_LISTEN && self.size >= 3
    }

    pub(super) fn own(&self) -> &Pool<DB> {
        if self.size == 0 || self.application.is_closed() {
            return &self.application;
        }
        // A worker's many statements would flood the application's log.
        let options = (*self.application.connect_options()).clone().disable_statement_logging();
        let options = DB::own_options(options);
        let own = self.own.get_or_init(|| {
            let size = self.size - u32::from(self.listens());
            let pool = self.application.options().clone().min_connections(0).max_connections(size);
            let signs = Arc::clone(&self.signs);
            let pool = pool.acquire_timeout(DEADLINE * 2).test_before_acquire(false);
            let pool = pool.before_acquire(move |connection, facts| {
                let signs = Arc::clone(&signs);
                Box::pin(async move {
                    let silence = *lock(&signs.last_silence);
                    if DB::IS_EMBEDDED || silence.is_some_and(|at| at.elapsed() < facts.idle_for) {
                        return Ok(DB::IS_EMBEDDED);
                    }
                    let ping = async { Ok(connection.ping().await?) };
                    let is_alive = facts.idle_for < TEST_AFTER_IDLE
                        || within(TEST_DEADLINE, ping).await.is_ok();
                    if !is_alive {
                        *lock(&signs.last_silence) = Some(Instant::now());
                    }
                    Ok(is_alive)
                })
            });
            pool.connect_lazy_with(options.clone())
        });
        // The application may have rotated its password.
        own.set_connect_options(options);
        own
    }

    pub(super) async fn borrow(&self, purpose: Purpose) -> Result<Loan<DB>> {
        let [turn, writers_turn] = &self.turns;
        let needed: &[&Arc<Semaphore>] = match (purpose, DB::IS_EMBEDDED) {
            (Purpose::Health, _) | (Purpose::Renewal, false) | (Purpose::Read, true) => &[],
            (Purpose::Read | Purpose::Write | Purpose::Renewal, _) => &[&self.unreserved],
            (Purpose::Inspection, true) => &[turn],
            (Purpose::Control, true) => &[writers_turn, &self.unreserved],
            (Purpose::Inspection | Purpose::Control, false) => &[turn, &self.unreserved],
        };
        let mut permits = Vec::new();
        for &semaphore in needed {
            permits.extend(self.while_answering(Arc::clone(semaphore).acquire_owned()).await?.ok());
        }
        if matches!(purpose, Purpose::Renewal | Purpose::Write | Purpose::Control) {
            (self.write_check)()?;
        }
        let connection = within(DEADLINE, async { Ok(self.own().acquire().await?) }).await?;
        Ok(Loan { connection: Some(connection), permits, signs: Arc::clone(&self.signs) })
    }

    /// A connection of the application's that has just answered, and is outside any transaction. They
    /// may all be busy or dead, or have been left inside a transaction that nobody will commit.
    pub(super) async fn borrow_from_application(&self) -> Option<Loan<DB>> {
        let connection = Some(self.application.acquire().await.ok()?);
        let mut loan = Loan { connection, permits: Vec::new(), signs: Arc::clone(&self.signs) };
        match DB::is_idle(&mut loan.wire(TEST_DEADLINE)).await {
            Ok(true) => return Some(loan),
            Err(error) if !error.is_refused() => {}
            // What is in that transaction is neither ours to commit nor ours to lose.
            _ => loan.give_back(),
        }
        None
    }

    async fn while_answering<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        let (mut wait, mut patience) = (std::pin::pin!(wait), DEADLINE);
        loop {
            if let Ok(done) = tokio::time::timeout(patience, &mut wait).await {
                return Ok(done);
            }
            let silence = lock(&self.signs.last_answer).elapsed();
            patience =
                DEADLINE.checked_sub(silence).ok_or_else(|| StoreError::no_answer(DEADLINE))?;
        }
    }
}
