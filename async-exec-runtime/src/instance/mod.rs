//! One enabled set of executors and jobs, from start-up to shutdown.

mod builder;
#[cfg(feature = "metrics")]
mod gauges;
mod handle;
mod owner;
mod shutdown;
mod startup;
mod store_handle;
#[cfg(feature = "test-kit")]
mod test_kit;

use std::sync::Arc;
use std::time::Duration;

pub use self::builder::{Builder, builder, enable};
pub use self::handle::ExecHandle;
pub use self::owner::AsyncExec;
pub use self::shutdown::{CancelledTask, ShutdownReport};
pub use self::startup::ExecutorDef;
pub use self::store_handle::StoreHandle;
#[cfg(feature = "test-kit")]
pub use self::test_kit::TestKit;
use crate::executor::{Env, Executors};
use crate::scheduler::Scheduler;
use crate::spi::Backend;
use crate::task::{Decorators, Routes};

struct Instance {
    env: Arc<Env>,
    executors: Executors,
    routes: Arc<Routes>,
    decorators: Option<Decorators>,
    scheduler: Arc<Scheduler>,
    backend: Option<Arc<dyn Backend>>,
    task_drain: Duration,
    job_drain: Duration,
}
