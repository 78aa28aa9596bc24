//! Requests that come together share a round trip.
//!
//! Each caller lists its request and then waits for its answer, or for its turn to send. Whoever has
//! the turn sends all that is listed, and hands out the answers. If a sender is dropped, the others
//! list their requests again, so each must be safe to repeat.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use tokio::sync::oneshot;

use crate::driver::Answer;
use crate::model::{ErrorKind, Result, StoreError};

/// Small enough for the rows of one transaction to be free again soon.
const MOST_AT_ONCE: usize = 100;

type Listed<Q, A> = (Q, oneshot::Sender<Result<A>>);

pub(crate) struct Batcher<Q, A> {
    listed: Mutex<VecDeque<Listed<Q, A>>>,
    turn: tokio::sync::Mutex<()>,
}

impl<Q, A> Default for Batcher<Q, A> {
    fn default() -> Self {
        Self { listed: Mutex::default(), turn: tokio::sync::Mutex::default() }
    }
}

impl<Q: Clone, A> Batcher<Q, A> {
    pub(crate) async fn ask<D: ?Sized>(
        &self,
        question: Q,
        driver: &D,
        send: for<'a> fn(&'a D, &'a [Q]) -> Answer<'a, Vec<A>>,
    ) -> Result<A> {
        loop {
            let (sender, mut answer) = oneshot::channel();
            self.listed
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push_back((question.clone(), sender));
            let answered = loop {
                tokio::select! {
                    biased;
                    answered = &mut answer => break answered,
                    _turn = self.turn.lock() => self.send_next(driver, send).await,
                }
            };
            if let Ok(answer) = answered {
                return answer;
            }
        }
    }

    async fn send_next<D: ?Sized>(
        &self,
        driver: &D,
        send: for<'a> fn(&'a D, &'a [Q]) -> Answer<'a, Vec<A>>,
    ) {
        let (questions, callers): (Vec<Q>, Vec<_>) = {
            let mut listed = self.listed.lock().unwrap_or_else(PoisonError::into_inner);
            let wanted =
                std::iter::from_fn(|| listed.pop_front()).filter(|(_, caller)| !caller.is_closed());
            wanted.take(MOST_AT_ONCE).unzip()
        };
        let mut batches = vec![(questions, callers)];
        while let Some((mut questions, mut callers)) =
            batches.pop().filter(|(questions, _)| !questions.is_empty())
        {
            let answers = send(driver, &questions).await.and_then(|answers| match answers.len() {
                count if count == questions.len() => Ok(answers),
                _ => Err(StoreError::bad_reply("too few or too many answers")),
            });
            match answers {
                Ok(answers) => callers
                    .into_iter()
                    .zip(answers)
                    .for_each(|(caller, answer)| drop(caller.send(Ok(answer)))),
                // One request that the database refuses must not take the others with it.
                Err(error) if questions.len() > 1 && error.kind() != ErrorKind::Unreachable => {
                    let half = questions.len() / 2;
                    batches.push((questions.split_off(half), callers.split_off(half)));
                    batches.push((questions, callers));
                }
                Err(error) => {
                    callers.into_iter().for_each(|caller| drop(caller.send(Err(error.clone()))))
                }
            }
        }
    }
}
