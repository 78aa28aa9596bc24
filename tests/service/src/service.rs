use std::sync::Arc;

use async_exec_admin::Admin;
use async_exec_runtime::{AsyncExec, Builder, ExecHandle, JobStatus, Schedule};
use axum::Router;
use tokio::runtime::Runtime;
use tokio::sync::watch;

use crate::{Client, wait_until};

pub const TOKEN: &str = "correct horse";

/// An instance on a Tokio runtime of its own, with a server on a free loopback port.
pub struct Service {
    pub http: Client,
    pub handle: ExecHandle,
    instance: Option<AsyncExec>,
    pub tokio: Runtime,
}

impl Service {
    /// With the admin router at `/admin`, open to read and controlled under [`TOKEN`].
    pub fn start(builder: Builder) -> Self {
        Self::with_admin(builder, |admin| admin.open_reads().token(TOKEN))
    }

    pub fn with_admin(builder: Builder, configure: impl FnOnce(Admin) -> Admin) -> Self {
        Self::with_app(builder, |admin| {
            Router::new().nest_service("/admin", configure(admin).into_router())
        })
    }

    pub fn with_app(builder: Builder, app: impl FnOnce(Admin) -> Router) -> Self {
        let mut tokio = tokio::runtime::Builder::new_multi_thread();
        let tokio = tokio.worker_threads(2).enable_all().build().unwrap();
        let instance = tokio.block_on(async { builder.enable() }).unwrap();
        let handle = instance.handle();
        let http = serve(&tokio, app(Admin::new(handle.clone())));
        Self { http, handle, instance: Some(instance), tokio }
    }

    /// Serves `app` on another port, which to a browser is another origin.
    pub fn serve_beside(&self, app: Router) -> Client {
        serve(&self.tokio, app)
    }

    /// Shuts the instance down, and leaves the server up.
    pub fn shut_down(&mut self) {
        self.tokio.block_on(self.instance.take().unwrap().shutdown());
    }

    pub fn job(&self, name: &str) -> JobStatus {
        self.handle.job(name).unwrap().status()
    }

    /// Runs a job, and waits for the run to end.
    pub fn run(&self, name: &str) {
        let before = self.job(name).runs;
        self.handle.job(name).unwrap().run_now().unwrap();
        wait_until("the run to end", || self.job(name).runs > before);
    }
}

fn serve(tokio: &Runtime, app: Router) -> Client {
    let listener = tokio.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let client = Client::new(listener.local_addr().unwrap().port());
    tokio.spawn(async { axum::serve(listener, app).await });
    client
}

/// A schedule that does not tick during a test.
pub fn manual() -> Schedule {
    let day = std::time::Duration::from_secs(86_400);
    Schedule::fixed_rate(day).initial_delay(day).overlap(async_exec_runtime::Overlap::Skip)
}

/// Holds tasks until the test opens it.
#[derive(Clone, Default)]
pub struct Gate(Arc<watch::Sender<bool>>);

impl Gate {
    pub fn open(&self) {
        self.0.send_replace(true);
    }

    pub fn passed(&self) -> impl Future<Output = ()> + use<> {
        let mut state = self.0.subscribe();
        async move { drop(state.wait_for(|&open| open).await) }
    }
}
