//! Which connection a request runs on.
//!
//! `enqueue` borrows from the application's pool. All else uses a small pool of our own with the
//! same options, since leases would run out if tasks held every connection. Of that pool, one
//! connection is kept for renewals and the health check, which never wait for a row, and on
//! PostgreSQL one listens.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use sqlx::pool::PoolConnection;
use sqlx::{ConnectOptions, Connection as _, Pool};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Dialect, Reply, Script};
use crate::driver::{DEADLINE, within};
use crate::model::{ErrorKind, Result, StoreError};

const TEST_AFTER_IDLE: Duration = Duration::from_millis(250);
/// A connection that does not answer a trivial request in this time is taken for dead.
const TEST_DEADLINE: Duration = Duration::from_secs(1);
const MAX_RACES: usize = 3;

/// What a request is for, which decides what it may have to wait behind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Health,
    Renewal,
    /// Locks, claims, endings and upkeep.
    Read,
    Write,
    /// An operator's, one at a time.
    Inspection,
    /// The same, and it writes.
    Control,
}

pub(super) struct Connections<DB: Dialect> {
    pub(super) application: Pool<DB>,
    /// Made on first use, since that takes a Tokio runtime.
    own: OnceLock<Pool<DB>>,
    pub(super) size: u32,
    unreserved: Arc<Semaphore>,
    /// The application's own requests take no more than one of those.
    for_callers: Arc<Semaphore>,
    /// When a connection last went silent. Those that have been idle since are likely dead too.
    last_silence: Arc<Mutex<Option<Instant>>>,
}

/// A connection on loan. Unless it is given back, it may be inside a transaction, or lead to a
/// server that will never answer, so it is closed. SQLite's is rolled back, since closing it would
/// end a database in memory.
pub(super) struct Loan<DB: Dialect> {
    connection: Option<PoolConnection<DB>>,
    permits: [Option<OwnedSemaphorePermit>; 2],
}

impl<DB: Dialect> Loan<DB> {
    fn of(connection: PoolConnection<DB>) -> Self {
        Self { connection: Some(connection), permits: [None, None] }
    }

    pub(super) fn connection(&mut self) -> &mut DB::Connection {
        self.connection.as_mut().expect("it has not been given back")
    }

    pub(super) fn give_back(mut self) {
        self.connection = None;
    }
}

impl<DB: Dialect> Drop for Loan<DB> {
    fn drop(&mut self) {
        let Some(mut connection) = self.connection.take() else { return };
        match tokio::runtime::Handle::try_current() {
            Ok(tokio) if DB::IS_EMBEDDED => {
                // It may still be waiting for the write lock, so the next writer must not begin yet.
                let permits = std::mem::take(&mut self.permits);
                tokio.spawn(async move {
                    let _permits = permits;
                    DB::run(&mut connection, "ROLLBACK".to_owned()).await.is_ok()
                });
            }
            _ => connection.close_on_drop(),
        }
    }
}

impl<DB: Dialect> Connections<DB> {
    pub(super) fn new(application: Pool<DB>, size: u32) -> Self {
        let reserved = 1 + u32::from(Self::listens_with(size));
        let unreserved = if DB::IS_EMBEDDED { 1 } else { size.saturating_sub(reserved).max(1) };
        Self {
            application,
            own: OnceLock::new(),
            size,
            unreserved: Semaphore::new(unreserved as usize).into(),
            for_callers: Semaphore::new(1).into(),
            last_silence: Arc::default(),
        }
    }

    pub(super) fn listens_with(size: u32) -> bool {
        DB::CAN_LISTEN && size >= 3
    }

    pub(super) fn own(&self) -> &Pool<DB> {
        if self.size == 0 || self.application.is_closed() {
            return &self.application;
        }
        // Our statements hold keys and error messages, which are not for the application's log.
        let options = (*self.application.connect_options()).clone().disable_statement_logging();
        let own = self.own.get_or_init(|| {
            let size = self.size - u32::from(Self::listens_with(self.size));
            let pool = self.application.options().clone().min_connections(0).max_connections(size);
            let last_silence = Arc::clone(&self.last_silence);
            let pool = pool.acquire_timeout(DEADLINE * 2).test_before_acquire(false);
            let pool = pool.before_acquire(move |connection, facts| {
                let last_silence = Arc::clone(&last_silence);
                Box::pin(async move {
                    let silence = *last_silence.lock().unwrap_or_else(PoisonError::into_inner);
                    if DB::IS_EMBEDDED || silence.is_some_and(|at| at.elapsed() < facts.idle_for) {
                        return Ok(DB::IS_EMBEDDED);
                    }
                    let ping = async { Ok(connection.ping().await?) };
                    let is_alive = facts.idle_for < TEST_AFTER_IDLE
                        || within(TEST_DEADLINE, ping).await.is_ok();
                    if !is_alive {
                        note_silence(&last_silence);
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
        let (is_callers, is_unreserved) = match purpose {
            Purpose::Health => (false, false),
            // SQLite has one writer at a time, and no reader waits for it.
            Purpose::Renewal | Purpose::Write | Purpose::Control if DB::IS_EMBEDDED => {
                (false, true)
            }
            _ if DB::IS_EMBEDDED => (false, false),
            Purpose::Renewal => (false, false),
            Purpose::Read | Purpose::Write => (false, true),
            Purpose::Inspection | Purpose::Control => (true, true),
        };
        let mut permits = [None, None];
        if is_callers {
            permits[0] = Arc::clone(&self.for_callers).acquire_owned().await.ok();
        }
        if is_unreserved {
            permits[1] = Arc::clone(&self.unreserved).acquire_owned().await.ok();
        }
        let mut loan = Loan::of(self.own().acquire().await?);
        loan.permits = permits;
        Ok(loan)
    }

    /// Runs the script as one transaction, and returns a reply for each of its parts.
    pub(super) async fn request(
        &self,
        purpose: Purpose,
        script: &Script<DB>,
    ) -> Result<Vec<Reply>> {
        let writes = matches!(purpose, Purpose::Renewal | Purpose::Write | Purpose::Control);
        let once = || async move {
            let mut loan = self.borrow(purpose).await?;
            let around = if writes { DB::SQL.write } else { DB::SQL.read };
            script.run_between(around, loan.connection()).await.inspect(|_| loan.give_back())
        };
        let replies = within(DEADLINE, despite_races(once)).await;
        if replies.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unreachable) {
            note_silence(&self.last_silence);
        }
        replies
    }

    /// The same for a script whose parts are known.
    pub(super) async fn request_parts<const N: usize>(
        &self,
        purpose: Purpose,
        script: &Script<DB>,
    ) -> Result<[Reply; N]> {
        let replies = self.request(purpose, script).await?;
        Ok(replies.try_into().unwrap_or_else(|_| unreachable!("our own script has {N} parts")))
    }

    /// A connection that has just answered, and is in a new transaction of ours. The application's
    /// may all be busy or dead, or have been left inside a transaction that nobody will commit.
    pub(super) async fn begin(&self) -> Result<Loan<DB>> {
        let ours = async {
            let mut has_failed = false;
            loop {
                match Self::begin_on(self.borrow(Purpose::Control).await?, DB::SQL.wait_briefly)
                    .await
                {
                    Err(error)
                        if error.kind() == ErrorKind::Unreachable
                            && !std::mem::replace(&mut has_failed, true) =>
                    {
                        note_silence(&self.last_silence);
                    }
                    began => return began,
                }
            }
        };
        if DB::IS_EMBEDDED {
            return ours.await;
        }
        let mut theirs = std::pin::pin!(async {
            Self::begin_on(Loan::of(self.application.acquire().await?), "").await
        });
        match tokio::time::timeout(TEST_DEADLINE, &mut theirs).await {
            Ok(Ok(loan)) => Ok(loan),
            Ok(Err(_)) => ours.await,
            Err(_) => tokio::select! {
                Ok(loan) = theirs => Ok(loan),
                began = ours => began,
            },
        }
    }

    async fn begin_on(mut loan: Loan<DB>, settings: &str) -> Result<Loan<DB>> {
        if !DB::IS_EMBEDDED {
            let is_idle =
                within(TEST_DEADLINE, DB::run(loan.connection(), DB::SQL.is_idle.to_owned())).await;
            let is_idle =
                is_idle.and_then(|replies| replies.first().map_or(Ok(None), Reply::first_int));
            match is_idle {
                Ok(None | Some(1)) => {}
                Err(error) if error.kind() == ErrorKind::Unreachable => return Err(error),
                // What is in that transaction is neither ours to commit nor ours to lose.
                unusable => {
                    loan.give_back();
                    return Err(unusable.err().unwrap_or_else(|| {
                        StoreError::refused("the connection is inside a transaction")
                    }));
                }
            }
        }
        DB::run(loan.connection(), [DB::SQL.begin, settings].concat()).await?;
        Ok(loan)
    }
}

fn note_silence(last_silence: &Mutex<Option<Instant>>) {
    *last_silence.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
}

/// Repeats a transaction that the database ended as a deadlock's victim.
pub(super) async fn despite_races<T, F: Future<Output = Result<T>>>(
    transaction: impl Fn() -> F,
) -> Result<T> {
    for _ in 0..MAX_RACES {
        match transaction().await {
            Err(error) if error.kind() == ErrorKind::LostRace => {}
            done => return done,
        }
    }
    transaction().await
}
