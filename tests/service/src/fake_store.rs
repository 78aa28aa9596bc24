use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_exec_runtime::chrono::Utc;
use async_exec_runtime::spi::{
    Backend, Declaration, Grant, Heartbeat, History, LockRequest, Locks, Reply, Setup, Tasks,
    Worker,
};
use async_exec_runtime::{Backlog, DeadTask, StoreFailure};

#[derive(Clone, Copy, Default)]
pub enum Link {
    #[default]
    Up,
    Refusing,
    Hanging,
}

#[derive(Default)]
struct Contents {
    link: Link,
    backlog: Backlog,
    backlog_reads: u32,
    dead: Vec<DeadTask>,
}

/// A store whose backlog and link are whatever a test says.
#[derive(Clone, Default)]
pub struct FakeStore(Arc<Mutex<Contents>>);

impl FakeStore {
    pub fn set_link(&self, link: Link) {
        self.0.lock().unwrap().link = link;
    }

    pub fn set_backlog(&self, ready: u64, running: u64, delayed: u64, oldest_ready: Duration) {
        let backlog = &mut self.0.lock().unwrap().backlog;
        (backlog.ready, backlog.running, backlog.delayed) = (ready, running, delayed);
        backlog.oldest_ready = oldest_ready;
    }

    pub fn backlog_reads(&self) -> u32 {
        self.0.lock().unwrap().backlog_reads
    }

    pub fn add_dead(&self, id: i64, name: &str, error: &str) {
        let mut task = DeadTask::default();
        (task.id, task.name, task.error) = (id, name.to_owned(), error.to_owned());
        (task.attempts, task.died) = (21, Utc::now());
        self.0.lock().unwrap().dead.push(task);
    }

    fn reply<T: Send + 'static>(&self, answer: impl FnOnce(&mut Contents) -> T) -> Reply<'_, T> {
        let mut contents = self.0.lock().unwrap();
        match contents.link {
            Link::Up => Box::pin(std::future::ready(Ok(answer(&mut contents)))),
            Link::Refusing => {
                Box::pin(std::future::ready(Err(StoreFailure::new("connection refused"))))
            }
            Link::Hanging => Box::pin(std::future::pending()),
        }
    }
}

impl Backend for FakeStore {
    fn prepare(&self, _: &Setup<'_>) -> Option<Worker> {
        None
    }

    fn ping(&self) -> Reply<'_, ()> {
        self.reply(|_| ())
    }

    fn locks(&self) -> &dyn Locks {
        self
    }

    fn tasks(&self) -> Option<&dyn Tasks> {
        Some(self)
    }
}

impl Locks for FakeStore {
    fn acquire<'a>(&'a self, _: &'a LockRequest) -> Reply<'a, Grant> {
        self.reply(|_| Grant::Held(String::new()))
    }

    fn renew<'a>(&'a self, _: &'a LockRequest, _: &'a str) -> Reply<'a, bool> {
        self.reply(|_| true)
    }

    fn release<'a>(&'a self, _: &'a LockRequest, _: &'a str) -> Reply<'a, ()> {
        self.reply(|_| ())
    }

    fn declare<'a>(&'a self, _: &'a Declaration) -> Reply<'a, History> {
        self.reply(|_| History::default())
    }

    fn heartbeat(&self, _: Heartbeat) -> Reply<'_, ()> {
        self.reply(|_| ())
    }
}

impl Tasks for FakeStore {
    fn backlog(&self) -> Reply<'_, Backlog> {
        self.reply(|contents| {
            contents.backlog_reads += 1;
            contents.backlog.dead = contents.dead.len() as u64;
            contents.backlog.clone()
        })
    }

    fn dead_tasks(&self, limit: usize) -> Reply<'_, Vec<DeadTask>> {
        self.reply(|contents| contents.dead.iter().take(limit).cloned().collect())
    }

    fn retry_dead(&self, _: i64) -> Reply<'_, bool> {
        unreachable!("the router changes only a real store")
    }
}
