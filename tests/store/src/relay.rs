//! A network between a store and its server that can go silent, as a firewall or a failover does.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

/// Forwards a loopback port to a test's server, for as long as its Tokio runtime lives.
pub struct Relay {
    /// The database's URL by way of the relay.
    pub url: String,
    switches: Arc<Switches>,
}

#[derive(Default)]
struct Switches {
    is_silent: AtomicBool,
    cut: Notify,
}

impl Relay {
    /// To the server of a [`Bed`](crate::Bed)'s URL.
    pub async fn to(url: &str) -> Self {
        let server = url[url.find("127.0.0.1:").unwrap()..].split('/').next().unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = url.replace(&server, &listener.local_addr().unwrap().to_string());
        let relay = Self { url, switches: Arc::default() };
        let switches = Arc::clone(&relay.switches);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(forward(client, server.clone(), Arc::clone(&switches)));
            }
        });
        relay
    }

    /// They stay open, and never answer again.
    pub fn silence_open_connections(&self) {
        self.switches.cut.notify_waiters();
    }

    /// The same, and also for those that are made until it is switched back.
    pub fn set_silent(&self, silent: bool) {
        self.switches.is_silent.store(silent, SeqCst);
        self.silence_open_connections();
    }
}

async fn forward(mut client: TcpStream, server: String, switches: Arc<Switches>) {
    let cut = switches.cut.notified();
    if !switches.is_silent.load(SeqCst) {
        let mut server = TcpStream::connect(server).await.unwrap();
        tokio::select! {
            biased;
            () = cut => {}
            _ = copy_bidirectional(&mut client, &mut server) => return,
        }
    }
    std::future::pending().await
}
