//! A network between a store and its server that can go silent, as a firewall or a failover does.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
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
    connections: AtomicUsize,
    round_trips: AtomicUsize,
    largest_request: AtomicUsize,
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

    /// How many have been opened.
    pub fn connections(&self) -> usize {
        self.switches.connections.load(SeqCst)
    }

    /// How often the server has answered a client that was waiting.
    pub fn round_trips(&self) -> usize {
        self.switches.round_trips.load(SeqCst)
    }

    /// The most bytes that a client has sent at once, since this was last asked.
    pub fn take_largest_request(&self) -> usize {
        self.switches.largest_request.swap(0, SeqCst)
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
    switches.connections.fetch_add(1, SeqCst);
    if !switches.is_silent.load(SeqCst) {
        let mut server = TcpStream::connect(server).await.unwrap();
        tokio::select! {
            biased;
            () = cut => {}
            _ = copy_both_ways(&mut client, &mut server, &switches) => return,
        }
    }
    std::future::pending().await
}

async fn copy_both_ways(client: &mut TcpStream, server: &mut TcpStream, switches: &Switches) {
    [&client, &server].iter().for_each(|socket| socket.set_nodelay(true).unwrap());
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let is_waiting = AtomicBool::new(false);
    let requests = async {
        let mut bytes = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from_client.read(&mut bytes).await {
            is_waiting.store(true, SeqCst);
            switches.largest_request.fetch_max(count, SeqCst);
            let Ok(()) = to_server.write_all(&bytes[..count]).await else { return };
        }
    };
    let replies = async {
        let mut bytes = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from_server.read(&mut bytes).await {
            switches.round_trips.fetch_add(is_waiting.swap(false, SeqCst).into(), SeqCst);
            let Ok(()) = to_client.write_all(&bytes[..count]).await else { return };
        }
    };
    tokio::select! {
        () = requests => {}
        () = replies => {}
    }
}
