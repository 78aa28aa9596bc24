//! The connection to Redis.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::{Client, Cmd, FromRedisValue, RedisError, RedisResult};

use super::redis::Redis;
use crate::error::{Result, StoreError};
use crate::store::{Store, Tuning};

pub(super) struct Link {
    connection: Mutex<ConnectionManager>,
    /// To start afresh with, if the store was made from a URL.
    client: Option<Client>,
}

impl Link {
    fn into_store(self) -> Store {
        Store {
            ledger: Arc::new(Redis { link: Arc::new(self), prefix: "job-lock:default".to_owned() }),
            #[cfg(feature = "_sql")]
            database: None,
            tuning: Tuning::DEFAULT,
        }
    }

    fn connection(&self) -> MutexGuard<'_, ConnectionManager> {
        self.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The manager replaces a connection that breaks, but not one that goes silent. So one that
    /// leaves a request unanswered is replaced here, whoever gives up on it first.
    pub(super) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        struct Unanswered<'a>(Option<&'a Link>);
        impl Drop for Unanswered<'_> {
            fn drop(&mut self) {
                if let Some(link @ Link { client: Some(client), .. }) = self.0
                    && tokio::runtime::Handle::try_current().is_ok()
                    && let Ok(new) =
                        ConnectionManager::new_lazy_with_config(client.clone(), config())
                {
                    *link.connection() = new;
                }
            }
        }
        let (mut connection, mut unanswered) = (self.connection().clone(), Unanswered(Some(self)));
        let answer = command.query_async(&mut connection).await;
        unanswered.0.take_if(|_| !answer.as_ref().is_err_and(RedisError::is_timeout));
        answer
    }
}

impl From<ConnectionManager> for Store {
    fn from(connection: ConnectionManager) -> Self {
        Link { connection: Mutex::new(connection), client: None }.into_store()
    }
}

fn config() -> ConnectionManagerConfig {
    let patience = Some(Duration::from_secs(5));
    // Each request reconnects if it must, so a back-off here would only delay its error.
    let config = ConnectionManagerConfig::new().set_number_of_retries(0);
    config.set_connection_timeout(patience).set_response_timeout(patience)
}

pub(crate) async fn connect(url: &str) -> Result<Store> {
    let client = Client::open(url).map_err(StoreError::new)?;
    let connection = ConnectionManager::new_with_config(client.clone(), config()).await;
    let connection = Mutex::new(connection.map_err(StoreError::new)?);
    let store = Link { connection, client: Some(client) }.into_store();
    store.ledger.ping().await?;
    Ok(store)
}
