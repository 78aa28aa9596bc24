//! The connection to Redis.

use std::sync::{Mutex, MutexGuard, PoisonError};

use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::{Client, FromRedisValue, Pipeline, RedisError, RedisResult};

use crate::backend::{DEADLINE, within};
use crate::model::{ErrorKind, Result, StoreError};

pub(crate) struct Link {
    connection: Mutex<ConnectionManager>,
    /// The link reconnects with this client, if the store was made from a URL.
    client: Option<Client>,
}

impl Link {
    pub(crate) fn new(connection: ConnectionManager) -> Self {
        Self { connection: Mutex::new(connection), client: None }
    }

    pub(crate) async fn connect(url: &str) -> Result<Self> {
        let client = Client::open(url).map_err(failure)?;
        // rustls panics if two crates have each turned on a provider, and the program has chosen none.
        #[cfg(feature = "tls-rustls")]
        #[allow(deprecated, reason = "it is the provider that this feature gives sqlx")]
        if matches!(client.get_connection_info().addr(), redis::ConnectionAddr::TcpTls { .. }) {
            drop(rustls::crypto::ring::default_provider().install_default());
        }
        let connection = ConnectionManager::new_with_config(client.clone(), config()).await;
        Ok(Self { client: Some(client), ..Self::new(connection.map_err(failure)?) })
    }

    /// Every request is safe to repeat. The first after an outage only finds the connection
    /// broken, and that must not cost a daily job its tick.
    pub(super) async fn send<T: FromRedisValue>(&self, request: &Pipeline) -> Result<T> {
        let once = || within(DEADLINE, async { self.query(request).await.map_err(failure) });
        match once().await {
            Err(error) if error.is_unreachable() => {}
            // After a fail-over the old primary may stay up. A new connection finds the new one.
            Err(error) if error.to_string().contains(READ_ONLY) => {
                drop(self.query::<()>(Pipeline::new().cmd("QUIT")).await);
                drop(self.query::<()>(Pipeline::new().cmd("PING")).await);
            }
            answer => return answer,
        }
        once().await
    }

    fn connection(&self) -> MutexGuard<'_, ConnectionManager> {
        self.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The manager replaces a connection that breaks, but not one that goes silent. So one that
    /// leaves a request unanswered is replaced here, whoever gives up on it first.
    async fn query<T: FromRedisValue>(&self, request: &Pipeline) -> RedisResult<T> {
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
        let answer = request.query_async(&mut connection).await;
        unanswered.0.take_if(|_| !answer.as_ref().is_err_and(RedisError::is_timeout));
        answer
    }
}

const READ_ONLY: &str = "the server is a read-only replica";

fn failure(error: RedisError) -> StoreError {
    let (is_io_error, message) = (error.is_io_error(), error.to_string());
    let codes = error.into_server_errors().unwrap_or_default();
    let has_code = |wanted: &[&str]| codes.iter().any(|(_, error)| wanted.contains(&error.code()));
    if has_code(&["CROSSSLOT", "CLUSTERDOWN", "MOVED"]) {
        StoreError::refused("it is a Redis Cluster, and a store needs a single primary")
    } else if has_code(&["READONLY"]) {
        StoreError::refused(format_args!("{READ_ONLY} ({message})"))
    } else {
        StoreError::new(
            if is_io_error { ErrorKind::Unreachable } else { ErrorKind::Refused },
            message,
        )
    }
}

fn config() -> ConnectionManagerConfig {
    // Each request reconnects if it must, so a back-off here would only delay its error.
    let config = ConnectionManagerConfig::new().set_number_of_retries(0);
    config.set_connection_timeout(Some(DEADLINE)).set_response_timeout(Some(DEADLINE))
}
