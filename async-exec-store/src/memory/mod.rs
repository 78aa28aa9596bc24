//! A store in this process's memory. A session holds its one lock, and never waits while it does.

mod activity;
mod inspection;
mod limit_rows;
mod limits;
mod lock_rows;
mod locks;
mod queue;
mod rows;
mod schedule_rows;
mod schedules;
mod search;
mod session;
mod steps;
mod table;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::UNIX_EPOCH;

use async_exec_runtime::spi::WallClock;
use async_trait::async_trait;

use self::session::{Contents, Session};
use crate::backend::{Backend, LockSession, Purpose, Setting, TaskSession, Watches};
use crate::model::Result;
use crate::model::units::{Micros, micros};

#[derive(Clone, Default)]
pub(crate) struct Memory {
    contents: Arc<tokio::sync::Mutex<Contents>>,
    clock: Arc<Mutex<Clock>>,
    watches: Watches,
}

#[derive(Default)]
struct Clock {
    /// The clock is the system's until a test kit starts.
    of_kit: Option<WallClock>,
    /// The two clocks read these times at that start. They are kept until the contents have moved to the new clock.
    exchanged_at: Option<[Micros; 2]>,
}

fn system_time() -> Micros {
    micros(UNIX_EPOCH.elapsed().unwrap_or_default())
}

impl Memory {
    async fn session(&self) -> Box<Session> {
        let mut contents = Arc::clone(&self.contents).lock_owned().await;
        let mut clock = self.clock.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some([before, after]) = clock.exchanged_at.take() {
            contents.tasks.move_to_clock(before, after);
            contents.schedules.move_to_clock(after);
        }
        let now = clock.of_kit.as_ref().map_or_else(system_time, |clock| micros(clock()));
        Box::new(Session { contents, now, watches: self.watches.clone() })
    }
}

#[async_trait]
impl Backend for Memory {
    fn with(&self, _: &Setting) -> Arc<dyn Backend> {
        Arc::new(self.clone())
    }

    async fn ping(&self) -> Result<()> {
        Ok(())
    }

    async fn check_writable(&self) -> Result<()> {
        Ok(())
    }

    async fn migrate(&self) -> Result<()> {
        Ok(())
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn locks(&self, _: Purpose) -> Result<Box<dyn LockSession>> {
        Ok(self.session().await)
    }

    async fn tasks(&self, _: Purpose) -> Result<Box<dyn TaskSession>> {
        Ok(self.session().await)
    }

    fn watches(&self) -> Option<&Watches> {
        Some(&self.watches)
    }

    /// What a test has stored before it starts the kit counts as stored at that start.
    fn follow(&self, of_kit: WallClock) -> bool {
        let mut clock = self.clock.lock().unwrap_or_else(PoisonError::into_inner);
        let readings = [system_time(), micros(of_kit())];
        if clock.of_kit.replace(of_kit).is_none() {
            clock.exchanged_at = Some(readings);
        }
        true
    }
}
