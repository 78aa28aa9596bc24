//! Real databases under the test kit, whose clock would run on while a call waits for its answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use async_exec_runtime::StoreFailure;
use async_exec_runtime::spi::{
    Backend, Declaration, Grant, Heartbeat, History, LockRequest, Locks, Reply, Setup, Tasks,
    Worker,
};
use async_exec_store::Store;
use tokio::runtime::{Builder, Handle};

/// A store's locks, whose every call blocks its caller and so takes no virtual time.
#[derive(Clone)]
pub struct InstantLocks {
    store: Store,
    real_time: Handle,
    is_away: Arc<AtomicBool>,
    leaves_at_a_grant: Arc<AtomicBool>,
}

/// Runs `test` on a paused clock.
pub async fn on_paused_clock(store: Store, test: impl AsyncFnOnce(InstantLocks) + Send + 'static) {
    let (is_away, leaves_at_a_grant) = Default::default();
    let locks = InstantLocks { store, real_time: Handle::current(), is_away, leaves_at_a_grant };
    let ended = tokio::task::spawn_blocking(|| {
        let paused = Builder::new_current_thread().enable_time().start_paused(true).build();
        paused.unwrap().block_on(test(locks));
    });
    ended.await.unwrap();
}

impl InstantLocks {
    /// While it is away, every call fails.
    pub fn set_away(&self, is_away: bool) {
        self.is_away.store(is_away, SeqCst);
    }

    /// It goes away between granting the next lock and saying so.
    pub fn leave_at_the_next_grant(&self) {
        self.leaves_at_a_grant.store(true, SeqCst);
    }

    /// The store behind it, which is never away.
    pub fn store<T: Send>(&self, call: impl AsyncFnOnce(&Store) -> T + Send) -> T {
        let run = || self.real_time.block_on(call(&self.store));
        std::thread::scope(|scope| scope.spawn(run).join()).unwrap()
    }

    fn at_once<'a, T: Send + 'a>(&self, call: Reply<'a, T>) -> Reply<'a, T> {
        if self.is_away.load(SeqCst) {
            return Box::pin(async { Err(StoreFailure::new("it is away")) });
        }
        let answer =
            std::thread::scope(|scope| scope.spawn(|| self.real_time.block_on(call)).join());
        Box::pin(std::future::ready(answer.unwrap()))
    }
}

impl Backend for InstantLocks {
    fn prepare(&self, _: &Setup<'_>) -> Option<Worker> {
        None
    }

    fn ping(&self) -> Reply<'_, ()> {
        self.at_once(self.store.ping())
    }

    fn locks(&self) -> &dyn Locks {
        self
    }

    fn tasks(&self) -> Option<&dyn Tasks> {
        None
    }
}

impl Locks for InstantLocks {
    fn acquire<'a>(&'a self, request: &'a LockRequest) -> Reply<'a, Grant> {
        Box::pin(async move {
            let grant = self.at_once(self.store.locks().acquire(request)).await?;
            if let (Grant::Held(token), true) = (&grant, self.leaves_at_a_grant.swap(false, SeqCst))
            {
                self.release(request, token).await?;
                self.set_away(true);
                return Err(StoreFailure::new("its answer was lost"));
            }
            Ok(grant)
        })
    }

    fn renew<'a>(&'a self, request: &'a LockRequest, token: &'a str) -> Reply<'a, bool> {
        self.at_once(self.store.locks().renew(request, token))
    }

    fn release<'a>(&'a self, request: &'a LockRequest, token: &'a str) -> Reply<'a, ()> {
        self.at_once(self.store.locks().release(request, token))
    }

    fn declare<'a>(&'a self, declaration: &'a Declaration) -> Reply<'a, History> {
        self.at_once(self.store.locks().declare(declaration))
    }

    fn heartbeat(&self, heartbeat: Heartbeat) -> Reply<'_, ()> {
        self.at_once(self.store.locks().heartbeat(heartbeat))
    }

    fn paused_jobs(&self) -> Reply<'_, Vec<String>> {
        self.at_once(self.store.locks().paused_jobs())
    }
}
