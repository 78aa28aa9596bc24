//! Storing tasks and signals: in a transaction of the caller's, or in one of their own.

use std::time::{Duration, Instant};

use sqlx::{Connection, SqlStr};

use super::connections::{Connections, TEST_DEADLINE};
use super::database::{Database, Mode};
use super::insert::insert_all;
use super::session::Session;
use super::wire::Wire;
use crate::backend::{Purpose, Transaction};
use crate::model::{ErrorKind, NewSignal, NewTask, Receipt, Result, StoreError};

/// The wait is long, since a transaction that has just stored the same key is waited for.
const PATIENCE: Duration = Duration::from_secs(30);
/// That wait holds none of our own connections, which leases and locks need.
const BLOCKED_PAUSE: Duration = Duration::from_millis(500);

/// What an application can add to a transaction of its own.
pub(crate) trait Addition: Sync {
    type Answer: Send;

    fn is_one_statement(&self) -> bool;

    fn write<DB: Database>(
        &self,
        wire: &mut Wire<'_, DB>,
    ) -> impl Future<Output = Result<Self::Answer>> + Send;
}

impl Addition for [NewTask] {
    type Answer = Vec<i64>;

    fn is_one_statement(&self) -> bool {
        self.len() <= 1
    }

    async fn write<DB: Database>(&self, wire: &mut Wire<'_, DB>) -> Result<Vec<i64>> {
        insert_all(wire, self).await
    }
}

impl Addition for NewSignal {
    type Answer = Receipt;

    fn is_one_statement(&self) -> bool {
        false
    }

    async fn write<DB: Database>(&self, wire: &mut Wire<'_, DB>) -> Result<Receipt> {
        DB::signal(wire, self).await
    }
}

/// Stores all or none in the connection's transaction, or commits it if that has none.
pub(crate) async fn add_in<DB: Database, A: Addition + ?Sized>(
    connection: &mut DB::Connection,
    addition: &A,
) -> Result<A::Answer> {
    let (may_cache, is_known_open) = (DB::may_cache(connection), connection.is_in_transaction());
    // The caller's own timeouts apply.
    let mut wire = Wire::<DB>::new(connection, Duration::MAX).caching(may_cache);
    // A statement that is not kept prepared is safe behind a pooler only inside a transaction.
    if addition.is_one_statement() && (is_known_open || may_cache) {
        let inserted = addition.write(&mut wire).await;
        return inserted.map_err(|error| if is_known_open { error } else { error.at_commit() });
    }
    if is_known_open || !DB::is_idle(&mut wire).await? {
        wire.script("SAVEPOINT async_exec_batch").await?;
        let inserted = addition.write(&mut wire).await;
        if inserted.is_err() {
            // This fails if the database has ended the whole transaction.
            drop(wire.script("ROLLBACK TO SAVEPOINT async_exec_batch").await);
            return inserted;
        }
        return wire.script("RELEASE SAVEPOINT async_exec_batch").await.and(inserted);
    }
    let mut transaction = connection.begin_with(SqlStr::from_static(DB::BEGIN)).await?;
    let mut wire = Wire::<DB>::new(&mut transaction, Duration::MAX).caching(may_cache);
    let answer = addition.write(&mut wire).await?;
    transaction.commit().await.map_err(|error| StoreError::from(error).at_commit())?;
    Ok(answer)
}

/// Commits all or none, and tries again while another transaction has one of their keys.
///
/// Two batches that take the same keys in opposite orders deadlock. So one that has lost a race takes
/// them in sorted order from then on, though its calls then come due in that order too.
pub(super) async fn commit<DB: Database>(
    connections: &Connections<DB>,
    tasks: &[NewTask],
) -> Result<Vec<i64>> {
    let (mut first_refusal, mut sorted) = (None, None::<(Vec<usize>, Vec<NewTask>)>);
    loop {
        let in_order = sorted.as_ref().map_or(tasks, |(_, tasks)| tasks);
        let stored = async { begin(connections).await?.enqueue_and_commit(in_order).await };
        let error = match stored.await {
            Ok(ids) => {
                let Some((places, _)) = sorted else { return Ok(ids) };
                let mut ids = Vec::from_iter(places.into_iter().zip(ids));
                ids.sort_unstable();
                return Ok(ids.into_iter().map(|(_, id)| id).collect());
            }
            Err(error) => error,
        };
        let is_in_time = first_refusal.get_or_insert_with(Instant::now).elapsed() < PATIENCE;
        match error.kind() {
            // SQLite has waited for its write lock already.
            ErrorKind::LockTimeout if is_in_time && DB::IS_EMBEDDED => continue,
            ErrorKind::LostRace | ErrorKind::LockTimeout if is_in_time => {}
            _ => return Err(error),
        }
        if sorted.is_some() || error.kind() == ErrorKind::LockTimeout {
            tokio::time::sleep(BLOCKED_PAUSE).await;
        }
        if sorted.is_none() && error.kind() == ErrorKind::LostRace {
            let mut places = Vec::from_iter(0..tasks.len());
            places
                .sort_by_key(|&at| tasks[at].dedup_key.as_ref().map(|key| (&tasks[at].name, key)));
            let tasks = places.iter().map(|&at| tasks[at].clone()).collect();
            sorted = Some((places, tasks));
        }
    }
}

/// Commits the signal, and tries again while another transaction has its task locked.
///
/// The commit is a request of its own. A lone statement that waits for that lock would be committed
/// after its caller has given up, and perhaps sent the signal again.
pub(super) async fn commit_signal<DB: Database>(
    connections: &Connections<DB>,
    signal: &NewSignal,
) -> Result<Receipt> {
    let began = Instant::now();
    loop {
        let sent = async {
            let mut session = begin(connections).await?;
            let receipt = session.signal(signal).await?;
            session.commit().await.map(|()| receipt)
        };
        match sent.await {
            Err(error) if error.is_contention() && began.elapsed() < PATIENCE => {
                tokio::time::sleep(BLOCKED_PAUSE.min(began.elapsed())).await;
            }
            sent => return sent,
        }
    }
}

/// Begins on a connection of the application's, or on one of ours if that does not come soon.
async fn begin<DB: Database>(connections: &Connections<DB>) -> Result<Session<DB>> {
    let on_ours = || async {
        let mut session = Session::new(connections.borrow(Purpose::Control).await?, Mode::Write);
        session.send(DB::WAIT_BRIEFLY.as_slice(), false).await.map(|_| session)
    };
    let ours = async {
        match on_ours().await {
            // The first try has shown that the idle connections are dead.
            Err(error) if error.is_unreachable() => on_ours().await,
            began => began,
        }
    };
    let mut theirs = std::pin::pin!(async {
        let loan = if DB::IS_EMBEDDED { None } else { connections.borrow_from_application().await };
        loan.map(|loan| Session::new(loan, Mode::Borrowed))
    });
    let mut session = match tokio::time::timeout(TEST_DEADLINE, &mut theirs).await {
        Ok(Some(session)) => session,
        Ok(None) => ours.await?,
        Err(_) => tokio::select! {
            Some(session) = theirs => session,
            began = ours => began?,
        },
    };
    session.patience = PATIENCE;
    Ok(session)
}
