//! A store in this process's memory. Each operation is one hold of one lock.

mod limits;
mod locks;
mod records;
mod row;
mod schedules;
mod service;
mod table;
mod tasks;

use std::collections::HashMap;
use std::future::ready;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::UNIX_EPOCH;

use async_exec_runtime::spi::WallClock;
use tokio::sync::watch;

use self::limits::Limits;
use self::locks::StoredLock;
use self::schedules::Schedules;
use self::service::Service;
use self::table::Table;
use super::{Answer, DatabaseDriver, Drivers, Migration, Options};
use crate::model::units::{Micros, micros};

#[derive(Clone, Default)]
pub(crate) struct Memory {
    contents: Arc<Mutex<Contents>>,
    /// Tells the workers that a task may have become due.
    changed: watch::Sender<()>,
    pauses_changed: watch::Sender<()>,
    schedules_changed: watch::Sender<()>,
}

#[derive(Default)]
struct Contents {
    /// The system's, until a test kit starts.
    clock: Option<WallClock>,
    locks: HashMap<String, StoredLock>,
    service: Service,
    schedules: Schedules,
    tasks: Table,
    limits: Limits,
}

impl Memory {
    pub(crate) fn drivers(&self) -> Drivers {
        let driver = Arc::new(self.clone());
        Drivers { database: driver.clone(), locks: driver.clone(), tasks: Some(driver) }
    }

    fn with_contents<T>(&self, operation: impl FnOnce(&mut Contents, Micros) -> T) -> T {
        let mut contents = self.contents.lock().unwrap_or_else(PoisonError::into_inner);
        let system = || UNIX_EPOCH.elapsed().unwrap_or_default();
        let now = micros(contents.clock.as_ref().map_or_else(system, |clock| clock()));
        let output = operation(&mut contents, now);
        if contents.tasks.take_changed() {
            self.changed.send_replace(());
        }
        output
    }

    fn answer<'a, T: Send + 'a>(
        &self,
        operation: impl FnOnce(&mut Contents, Micros) -> T,
    ) -> Answer<'a, T> {
        Box::pin(ready(Ok(self.with_contents(operation))))
    }
}

impl DatabaseDriver for Memory {
    fn with(&self, _: &Options) -> Drivers {
        self.drivers()
    }

    fn ping(&self) -> Answer<'_, ()> {
        Box::pin(ready(Ok(())))
    }

    fn check_writable(&self) -> Answer<'_, ()> {
        self.ping()
    }

    fn migrations(&self) -> &'static [Migration] {
        &[]
    }

    fn applied(&self) -> Answer<'_, usize> {
        Box::pin(ready(Ok(0)))
    }

    fn apply(&self, index: usize) -> Answer<'_, ()> {
        unreachable!("a store in memory has no migration {index}")
    }

    fn warnings(&self) -> Answer<'_, Vec<String>> {
        Box::pin(ready(Ok(Vec::new())))
    }

    /// What a test has stored before it starts the kit counts as stored at that start.
    fn follow(&self, clock: WallClock) {
        self.with_contents(|contents, before| {
            let now = micros(clock());
            if contents.clock.replace(clock).is_none() {
                contents.tasks.move_to_clock(before, now);
                contents.schedules.move_to_clock(now);
            }
        });
    }
}
