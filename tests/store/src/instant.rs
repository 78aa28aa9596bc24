//! Real databases under the test kit, whose clock would run on while a call waits for its answer.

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
}

/// Runs `test` on a paused clock.
pub async fn on_paused_clock(store: Store, test: impl AsyncFnOnce(InstantLocks) + Send + 'static) {
    let locks = InstantLocks { store, real_time: Handle::current() };
    let ended = tokio::task::spawn_blocking(|| {
        let paused = Builder::new_current_thread().enable_time().start_paused(true).build();
        paused.unwrap().block_on(test(locks));
    });
    ended.await.unwrap();
}

impl InstantLocks {
    fn at_once<'a, T: Send + 'a>(&self, call: Reply<'a, T>) -> Reply<'a, T> {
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
        self.at_once(self.store.locks().acquire(request))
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
}
