//! Locks in Redis. The lease is ShedLock's key, and the history a hash beside it.

mod link;
mod locks;
mod scripts;

use std::sync::{Arc, PoisonError, RwLock};

use async_trait::async_trait;
use chrono::SecondsFormat;
use redis::Pipeline;

pub(crate) use self::link::Link;
use crate::backend::{Backend, LockSession, Purpose, Setting, TaskSession};
use crate::model::units::date;
use crate::model::{Lock, Result, StoreError, new_token};

/// ShedLock's default prefix and environment.
const DEFAULT_PREFIX: &str = "job-lock:default";

#[derive(Clone)]
pub(crate) struct Redis {
    link: Arc<Link>,
    prefix: Arc<RwLock<String>>,
}

impl Redis {
    pub(crate) fn new(link: Link) -> Self {
        Self { link: link.into(), prefix: Arc::new(DEFAULT_PREFIX.to_owned().into()) }
    }

    fn prefix(&self) -> String {
        self.prefix.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn key(&self, kind: &str, name: impl std::fmt::Display) -> String {
        format!("async-exec:{kind}:{}:{name}", self.prefix())
    }
}

#[async_trait]
impl Backend for Redis {
    fn with(&self, setting: &Setting) -> Arc<dyn Backend> {
        let prefix = match setting {
            Setting::KeyPrefix(own) => Arc::new(own.clone().into()),
            Setting::Connections(_) => Arc::clone(&self.prefix),
        };
        Arc::new(Self { link: Arc::clone(&self.link), prefix })
    }

    fn set_key_prefix(&self, prefix: String) {
        *self.prefix.write().unwrap_or_else(PoisonError::into_inner) = prefix;
    }

    /// The ping names two keys that a cluster would keep apart, as a lock's scripts do.
    async fn ping(&self) -> Result<()> {
        self.link
            .send(
                Pipeline::new()
                    .cmd("EXISTS")
                    .arg(["{a}", "{b}"].map(|tag| self.key("unused", tag)).as_slice()),
            )
            .await
    }

    async fn check_writable(&self) -> Result<()> {
        self.link.send(Pipeline::new().cmd("DEL").arg(self.key("unused", ""))).await
    }

    /// Reading a lock migrates it too, since settings may give a replica another prefix than this.
    async fn migrate(&self) -> Result<()> {
        let (start, mut cursor) = (format!("async-exec:{}:", self.prefix()), 0_u64);
        loop {
            let scan = (cursor, "MATCH", "async-exec:*", "COUNT", 1000, "TYPE", "hash");
            let ((next, keys),): ((u64, Vec<String>),) =
                self.link.send(Pipeline::new().cmd("SCAN").arg(scan)).await?;
            let names = Vec::from_iter(
                keys.iter().filter_map(|key| key.strip_prefix(&start)).map(str::to_owned),
            );
            if !names.is_empty() {
                self.clone().read_locks(&names).await?;
            }
            cursor = next;
            if cursor == 0 {
                return Ok(());
            }
        }
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        self.ping().await.map(|()| Vec::new())
    }

    async fn locks(&self, _: Purpose) -> Result<Box<dyn LockSession>> {
        Ok(Box::new(self.clone()))
    }

    fn token(&self, seen: &Lock) -> String {
        format!(
            "ADDED:{}@{}",
            date(seen.now).to_rfc3339_opts(SecondsFormat::Millis, true),
            new_token()
        )
    }

    fn keeps_tasks(&self) -> bool {
        false
    }

    async fn tasks(&self, _: Purpose) -> Result<Box<dyn TaskSession>> {
        Err(StoreError::refused(
            "a Redis store keeps only locks; durable tasks need SQLite, PostgreSQL or MySQL",
        ))
    }
}
