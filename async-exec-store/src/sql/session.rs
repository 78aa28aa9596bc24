//! One transaction on a borrowed connection.
//!
//! It begins together with its first script, and may commit with its last, so a request that binds
//! nothing takes one round trip. Otherwise its rows stay locked between round trips. The server then
//! ends it if this process stays silent for a deadline, so a frozen replica blocks nobody for longer.

use std::borrow::Cow;
use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;

use super::connections::Loan;
use super::database::{Database, Mode};
use super::insert::insert_all;
use super::rows::by_name;
use super::wire::{Param, ResultSet, Wire};
use crate::backend::{DEADLINE, Transaction};
use crate::model::units::Micros;
use crate::model::{NewSignal, NewTask, Receipt, Result, StoreError, check_format};

struct Beginning {
    now: Micros,
    version: Option<i64>,
    most_bytes: Option<usize>,
}

by_name! { Beginning { now, version, most_bytes } }

pub(crate) struct Session<DB: Database> {
    /// The loan is taken away for each statement, and stays away if that fails or is dropped.
    loan: Option<Loan<DB>>,
    mode: Mode,
    pub(super) patience: Duration,
    is_open: bool,
    /// The transaction began at this time, once it has begun.
    pub(super) now: Micros,
    most_bytes: usize,
}

/// Runs `$request` on the session's wire. The connection is kept only if that succeeds.
macro_rules! on_wire {
    ($session:ident, |$wire:ident| $request:expr) => {{
        let mut loan =
            $session.loan.take().ok_or_else(|| StoreError::bad_reply("an earlier one failed"))?;
        let mut $wire = loan.wire($session.patience);
        $wire.most_bytes = $session.most_bytes;
        let reply = $request.await.inspect_err(|error| loan.note(error))?;
        $session.loan = Some(loan);
        Result::<_>::Ok(reply)
    }};
}

impl<DB: Database> Session<DB> {
    pub(super) fn new(loan: Loan<DB>, mode: Mode) -> Self {
        Self {
            loan: Some(loan),
            mode,
            patience: DEADLINE,
            is_open: false,
            now: 0,
            most_bytes: usize::MAX,
        }
    }

    /// Sends statements that have no parameters in one round trip, and returns a reply for each.
    pub(super) async fn script<const N: usize>(
        &mut self,
        statements: [&str; N],
    ) -> Result<[ResultSet<DB>; N]> {
        self.send(&statements, false).await.map(as_array)
    }

    /// Runs the statements, and then commits.
    pub(super) async fn finish<const N: usize>(
        &mut self,
        statements: [&str; N],
    ) -> Result<[ResultSet<DB>; N]> {
        self.send(&statements, true).await.map(as_array)
    }

    pub(super) async fn send(
        &mut self,
        statements: &[impl AsRef<str>],
        commits: bool,
    ) -> Result<Vec<ResultSet<DB>>> {
        let begin = if self.is_open { &[] } else { DB::begin(self.mode) };
        let end = if commits { DB::end(self.mode, true) } else { &[] };
        let all = [begin, &Vec::from_iter(statements.iter().map(AsRef::as_ref)), end].concat();
        if all.is_empty() {
            return Ok(Vec::new());
        }
        if !self.is_open && self.mode != Mode::Read {
            on_wire!(self, |wire| DB::take_write_lock(&mut wire))?;
        }
        let sent = async { on_wire!(self, |wire| wire.script(&all.join(";\n"))) }.await;
        let is_change = commits && self.mode != Mode::Read;
        let mut replies =
            sent.map_err(|error| if is_change { error.at_commit() } else { error })?;
        self.is_open = !commits;
        if replies.len() != all.len() {
            let counts = format_args!("{} results for {} statements", replies.len(), all.len());
            return Err(StoreError::bad_reply(counts).at_commit());
        }
        replies.truncate(all.len() - end.len());
        if let Some(beginning) = replies.drain(..begin.len()).next_back() {
            let Beginning { now, version, most_bytes } = beginning.one()?;
            check_format(version.unwrap_or(0))?;
            self.now = now;
            self.most_bytes = most_bytes.unwrap_or(usize::MAX);
        }
        Ok(replies)
    }

    /// Stores the tasks and commits. One prepared statement needs no transaction around it, which
    /// halves the round trips of the usual call.
    pub(super) async fn enqueue_and_commit(&mut self, tasks: &[NewTask]) -> Result<Vec<i64>> {
        let is_prepared = self.loan.as_mut().is_some_and(|loan| loan.wire(DEADLINE).may_cache);
        let is_one_statement = matches!(tasks, [task] if task.dedup_key.is_none());
        if DB::ALWAYS_AUTOCOMMITS && !self.is_open && is_prepared && is_one_statement {
            let stored = async { on_wire!(self, |wire| insert_all(&mut wire, tasks)) };
            return stored.await.map_err(StoreError::at_commit);
        }
        let ids = self.enqueue(tasks).await?;
        self.commit().await.map(|()| ids)
    }

    /// See [`Wire::query`].
    pub(super) async fn query(
        &mut self,
        sql: impl Into<Cow<'static, str>>,
        params: &[Param<'_>],
    ) -> Result<ResultSet<DB>> {
        self.script([]).await?;
        on_wire!(self, |wire| wire.query(sql, params))
    }

    /// See [`Wire::for_list`].
    pub(super) async fn for_list(
        &mut self,
        sql: impl Into<Cow<'static, str>>,
        items: &[impl Serialize],
        more: &[Param<'_>],
    ) -> Result<ResultSet<DB>> {
        self.script([]).await?;
        on_wire!(self, |wire| wire.for_list(sql, items, more))
    }
}

fn as_array<T, const N: usize>(replies: Vec<T>) -> [T; N] {
    replies
        .try_into()
        .unwrap_or_else(|_| unreachable!("there is a reply for each of {N} statements"))
}

#[async_trait]
impl<DB: Database> Transaction for Session<DB> {
    async fn now(&mut self) -> Result<Micros> {
        if self.now == 0 {
            self.script([]).await?;
        }
        Ok(self.now)
    }

    async fn enqueue(&mut self, tasks: &[NewTask]) -> Result<Vec<i64>> {
        self.script([]).await?;
        on_wire!(self, |wire| insert_all(&mut wire, tasks))
    }

    async fn signal(&mut self, signal: &NewSignal) -> Result<Receipt> {
        self.script([]).await?;
        on_wire!(self, |wire| DB::signal(&mut wire, signal))
    }

    async fn commit(&mut self) -> Result<()> {
        self.finish([]).await.map(drop)
    }
}

impl<DB: Database> Drop for Session<DB> {
    fn drop(&mut self) {
        let Some(mut loan) = self.loan.take() else { return };
        if !self.is_open {
            return loan.give_back();
        }
        let rollback = DB::end(self.mode, false).join(";");
        if let Ok(tokio) = tokio::runtime::Handle::try_current() {
            tokio.spawn(async move {
                let mut wire: Wire<'_, DB> = loan.wire(DEADLINE);
                if wire.script(&rollback).await.is_ok() {
                    loan.give_back();
                }
            });
        }
    }
}
