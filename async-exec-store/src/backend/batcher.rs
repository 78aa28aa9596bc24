//! Requests that come together share a round trip.
//!
//! Each caller lists its request and then waits for its answer, or for its turn to send. Whoever has
//! the turn sends all that is listed, and hands out the answers. If a sender is dropped, the others
//! list their requests again, so each must be safe to repeat unless no caller is ever dropped.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::oneshot;

use crate::model::{Result, StoreError};

/// A batch is small enough for the rows of its transaction to be free again soon.
const MOST_AT_ONCE: usize = 100;

type Caller<A> = oneshot::Sender<Result<A>>;

pub(crate) struct Batcher<Q, A> {
    listed: Mutex<VecDeque<(Q, Caller<A>)>>,
    turn: tokio::sync::Mutex<()>,
}

impl<Q, A> Default for Batcher<Q, A> {
    fn default() -> Self {
        Self { listed: Mutex::default(), turn: tokio::sync::Mutex::default() }
    }
}

impl<Q: Clone, A> Batcher<Q, A> {
    /// `send` answers a list of questions in their order.
    pub(crate) async fn ask<F: Future<Output = Result<Vec<A>>>>(
        &self,
        question: Q,
        send: impl Fn(Vec<Q>) -> F,
    ) -> Result<A> {
        loop {
            let (sender, mut answer) = oneshot::channel();
            self.listed().push_back((question.clone(), sender));
            let answered = loop {
                tokio::select! {
                    biased;
                    answered = &mut answer => break answered,
                    _turn = self.turn.lock() => self.send_next(&send).await,
                }
            };
            if let Ok(answer) = answered {
                return answer;
            }
        }
    }

    fn listed(&self) -> MutexGuard<'_, VecDeque<(Q, Caller<A>)>> {
        self.listed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn send_next<F: Future<Output = Result<Vec<A>>>>(&self, send: impl Fn(Vec<Q>) -> F) {
        let (questions, callers): (Vec<Q>, Vec<_>) = {
            let mut listed = self.listed();
            let wanted =
                std::iter::from_fn(|| listed.pop_front()).filter(|(_, caller)| !caller.is_closed());
            wanted.take(MOST_AT_ONCE).unzip()
        };
        let mut batches = vec![(questions, callers)];
        while let Some((mut questions, mut callers)) =
            batches.pop().filter(|(questions, _)| !questions.is_empty())
        {
            let answers = send(questions.clone()).await.and_then(|answers| match answers.len() {
                count if count == questions.len() => Ok(answers),
                _ => Err(StoreError::bad_reply("too few or too many answers").at_commit()),
            });
            match answers {
                Ok(answers) => {
                    for (caller, answer) in callers.into_iter().zip(answers) {
                        drop(caller.send(Ok(answer)));
                    }
                }
                // One request that the database refuses must not take the others with it.
                Err(error) if questions.len() > 1 && error.is_refused() => {
                    let half = questions.len() / 2;
                    batches.push((questions.split_off(half), callers.split_off(half)));
                    batches.push((questions, callers));
                }
                Err(error) => {
                    for caller in callers {
                        drop(caller.send(Err(error.clone())));
                    }
                }
            }
        }
    }
}
