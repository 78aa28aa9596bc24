//! Random programs of steps, as one durable task that tells of all that it does.

mod history;
mod world;

use std::sync::Arc;
use std::time::Duration;

use async_exec_runtime::current_task;
use async_exec_store::{DurableCall, Signal, Steps, Tx, durable_task, snooze};
use fastrand::Rng;
use serde::{Deserialize, Serialize};

pub use self::history::{Event, History, What};
pub use self::world::World;
use crate::Pool;

/// Tests send the numbers from 1 on.
pub const NUMBER: Signal<i64> = Signal::new("number");

/// The table that `Transaction` writes to.
pub const BOOKINGS: &str = "CREATE TABLE bookings (token BIGINT NOT NULL)";

/// One step. Times are in milliseconds.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "they are named after the methods of `Steps`")]
pub enum Op {
    Run {
        failures: u32,
        has_undo: bool,
    },
    Transaction {
        has_undo: bool,
    },
    Sleep(u64),
    Wait(u64),
    Call(Vec<Op>),
    All(Vec<Vec<Op>>),
    Cursor(i64),
    Changed,
    /// Once, unless its process changes.
    Snooze,
    /// Fails until [`World::pardon`].
    Die,
}

impl Op {
    /// A random program, with children down to this depth.
    pub fn program(random: &mut Rng, depth: u32, has_pool: bool) -> Vec<Self> {
        (0..random.usize(1..=2 + 2 * depth as usize))
            .map(|_| Self::random(random, depth, has_pool))
            .collect()
    }

    fn random(random: &mut Rng, depth: u32, has_pool: bool) -> Self {
        match random.u8(..20) {
            0..3 if has_pool => Self::Transaction { has_undo: random.bool() },
            3..5 => Self::Sleep(random.u64(..40)),
            5..8 => Self::Wait(random.u64(..40)),
            8..10 if depth > 0 => Self::Call(Self::program(random, depth - 1, has_pool)),
            10..12 if depth > 0 => Self::All(
                (0..random.u8(..4)).map(|_| Self::program(random, depth - 1, has_pool)).collect(),
            ),
            12 => Self::Cursor(random.i64(0..3)),
            13 => Self::Changed,
            14 => Self::Snooze,
            15 => Self::Die,
            _ => Self::Run { failures: random.u32(..5).saturating_sub(2), has_undo: random.bool() },
        }
    }
}

/// One step of one run.
#[derive(Clone)]
struct Place {
    world: Arc<World>,
    /// The idempotency key outside of any step, which is new when the task starts afresh.
    life: String,
    step: usize,
}

impl Place {
    fn tell(&self, what: What, value: i64) {
        let id = current_task().unwrap().id().unwrap();
        self.world.tell(Event::new(what, id, &self.life, self.step, value));
    }

    /// Stands for a side effect, and returns what no other has.
    async fn act(&self, what: What) -> i64 {
        self.world.point().await;
        let token = fastrand::i64(1..i64::MAX);
        self.tell(what, token);
        self.world.point().await;
        token
    }

    fn undo(&self, token: &i64) -> DurableCall {
        take_back(self.world.number, &self.life, self.step, *token)
    }

    async fn run(&self, steps: &mut Steps, failures: u32, has_undo: bool) -> Result<i64, String> {
        let step = steps.run(self.step.to_string(), async || {
            if current_task().unwrap().attempt() <= failures {
                return Err("not yet".to_owned());
            }
            Ok(self.act(if has_undo { What::Charged } else { What::Ran }).await)
        });
        if has_undo { step.undo(|token| self.undo(token)) } else { step }.await
    }

    async fn transaction(&self, steps: &mut Steps, has_undo: bool) -> Result<i64, String> {
        macro_rules! book {
            ($pool:ident: $database:ty, $may_freeze:literal) => {{
                let step = steps.transaction(
                    self.step.to_string(),
                    $pool,
                    async |tx: &mut Tx<$database>| {
                        let token = fastrand::i64(1..i64::MAX);
                        self.tell(if has_undo { What::Reserved } else { What::Booked }, token);
                        let insert =
                            sqlx::AssertSqlSafe(format!("INSERT INTO bookings VALUES ({token})"));
                        sqlx::raw_sql(insert)
                            .execute(&mut **tx)
                            .await
                            .map_err(|why| why.to_string())?;
                        if $may_freeze {
                            self.world.point().await;
                        }
                        Ok(token)
                    },
                );
                if has_undo { step.undo(|token| self.undo(token)) } else { step }.await
            }};
        }
        match self.world.pool.as_ref().unwrap() {
            // It would keep the one write lock.
            Pool::Sqlite(pool) => book!(pool: sqlx::Sqlite, false),
            #[cfg(feature = "servers")]
            Pool::Postgres(pool) => book!(pool: sqlx::Postgres, true),
            #[cfg(feature = "servers")]
            Pool::MySql(pool) => book!(pool: sqlx::MySql, true),
        }
    }

    /// Returns how many succeeded.
    async fn children(&self, steps: &mut Steps, programs: Vec<Vec<Op>>) -> i64 {
        let label = |index| format!("{}.{}.{index}", self.life, self.step);
        let calls = programs
            .into_iter()
            .enumerate()
            .map(|(index, ops)| program(self.world.number, &label(index), ops));
        let outcomes = steps.all(self.step.to_string(), calls).await;
        let labels =
            outcomes.into_iter().enumerate().filter_map(|(index, got)| Some((index, got.ok()?)));
        labels.map(|(index, got)| self.tell(What::Matched, i64::from(got == label(index)))).count()
            as i64
    }

    async fn play(&self, steps: &mut Steps, op: Op) -> Result<i64, String> {
        let name = self.step.to_string();
        Ok(match op {
            Op::Run { failures, has_undo } => self.run(steps, failures, has_undo).await?,
            Op::Transaction { has_undo } => self.transaction(steps, has_undo).await?,
            Op::Sleep(millis) => {
                steps.sleep(name, Duration::from_millis(millis)).await;
                0
            }
            Op::Wait(millis) => {
                self.tell(What::Awaits, 0);
                let number = steps.wait(name, NUMBER, Duration::from_millis(millis)).await;
                self.tell(What::Received, number.unwrap_or(0));
                number.unwrap_or(0)
            }
            Op::Call(ops) => self.children(steps, vec![ops]).await,
            Op::All(programs) => self.children(steps, programs).await,
            Op::Cursor(pages) => {
                let page = async |after: i64| {
                    self.tell(What::Paged, after);
                    self.world.point().await;
                    Ok::<_, String>((after < pages).then_some(after + 1))
                };
                let last = steps.cursor(name, 0, page).await?;
                self.tell(What::Matched, i64::from(last == pages));
                last
            }
            Op::Changed => i64::from(steps.changed(name).await),
            Op::Snooze if self.world.is_first(&self.life, self.step) => {
                snooze(Duration::from_millis(5)).await;
                unreachable!("it has been dropped")
            }
            Op::Die => {
                let is_pardoned = self.world.is_pardoned();
                steps.run(name, async || is_pardoned.then_some(0).ok_or("doomed")).await?
            }
            Op::Snooze => 0,
        })
    }
}

/// Returns its label.
#[durable_task(retries = 4, retry_delay = "2ms", retry_jitter = "0s")]
pub async fn program(
    world: u64,
    label: &str,
    ops: Vec<Op>,
    steps: &mut Steps,
) -> Result<String, String> {
    let (world, life) = (World::find(world), current_task().unwrap().idempotency_key().unwrap());
    let mut place = Place { world, life, step: 0 };
    if !label.is_empty() {
        let id = current_task().unwrap().id().unwrap();
        place.world.tell(Event::new(What::Child, id, label, 0, id));
    }
    place.tell(What::Began, 0);
    for op in ops {
        place.world.point().await;
        let value = place.play(steps, op).await?;
        place.tell(What::Got, value);
        place.step += 1;
    }
    place.world.point().await;
    Ok(label.to_owned())
}

#[durable_task]
async fn take_back(world: u64, life: &str, step: usize, token: i64) {
    let place = Place { world: World::find(world), life: life.to_owned(), step };
    place.tell(What::UndoBegan, token);
    place.world.point().await;
    tokio::time::sleep(Duration::from_millis(2)).await;
    place.tell(What::UndoEnded, token);
}
