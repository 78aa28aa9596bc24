//! A network between a store and its server that can be slow, go silent, or lead elsewhere.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::Instant;

/// Forwards a loopback port to a test's server, for as long as its Tokio runtime lives.
pub struct Relay {
    /// The database's URL by way of the relay.
    pub url: String,
    switches: Arc<Switches>,
}

#[derive(Default)]
struct Switches {
    server: Mutex<String>,
    /// To the server, and back.
    links: [Mutex<Link>; 2],
    is_silent: AtomicBool,
    cut: Notify,
    last_word: Mutex<Option<&'static str>>,
    connections: AtomicUsize,
    round_trips: AtomicUsize,
    largest_request: AtomicUsize,
}

/// One direction, which all connections share.
#[derive(Default)]
struct Link {
    latency: Duration,
    bytes_per_second: Option<u32>,
    busy_until: Option<Instant>,
}

async fn cross(link: &Mutex<Link>, bytes: usize) {
    let arrival = {
        let (link, now) = (&mut *link.lock().unwrap(), Instant::now());
        let sent = match link.bytes_per_second {
            None if link.latency.is_zero() => return,
            None => now,
            Some(rate) => {
                let start = link.busy_until.unwrap_or(now).max(now);
                *link.busy_until.insert(start + Duration::from_secs(bytes as u64) / rate)
            }
        };
        sent + link.latency
    };
    tokio::time::sleep_until(arrival).await;
}

fn address(url: &str) -> &str {
    url[url.find("127.0.0.1:").unwrap()..].split('/').next().unwrap()
}

impl Relay {
    /// To the server of a [`Bed`](crate::Bed)'s URL.
    pub async fn to(url: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let own_url = url.replace(address(url), &listener.local_addr().unwrap().to_string());
        let relay = Self { url: own_url, switches: Arc::default() };
        relay.redirect(url);
        let switches = Arc::clone(&relay.switches);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let server = switches.server.lock().unwrap().clone();
                tokio::spawn(forward(client, server, Arc::clone(&switches)));
            }
        });
        relay
    }

    /// New connections go to this URL's server, as after a fail-over. Open ones stay where they are.
    pub fn redirect(&self, url: &str) {
        *self.switches.server.lock().unwrap() = address(url).to_owned();
    }

    /// Adds at least this much to each round trip.
    pub fn set_latency(&self, round_trip: Duration) {
        for link in &self.switches.links {
            link.lock().unwrap().latency = round_trip / 2;
        }
    }

    /// For each direction, over all connections.
    pub fn set_bandwidth(&self, bytes_per_second: u32) {
        for link in &self.switches.links {
            link.lock().unwrap().bytes_per_second = Some(bytes_per_second);
        }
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

    /// The next request with this word reaches the server, and its client never hears the answer.
    pub fn hang_up_after(&self, word: &'static str) {
        *self.switches.last_word.lock().unwrap() = Some(word);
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
    let (is_waiting, is_over) = (AtomicBool::new(false), AtomicBool::new(false));
    let requests = async {
        let mut bytes = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from_client.read(&mut bytes).await {
            is_waiting.store(true, SeqCst);
            switches.largest_request.fetch_max(count, SeqCst);
            let has = |word: &mut &str| String::from_utf8_lossy(&bytes[..count]).contains(*word);
            is_over.fetch_or(switches.last_word.lock().unwrap().take_if(has).is_some(), SeqCst);
            cross(&switches.links[0], count).await;
            let Ok(()) = to_server.write_all(&bytes[..count]).await else { return };
        }
    };
    let replies = async {
        let mut bytes = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from_server.read(&mut bytes).await
            && !is_over.load(SeqCst)
        {
            switches.round_trips.fetch_add(is_waiting.swap(false, SeqCst).into(), SeqCst);
            cross(&switches.links[1], count).await;
            let Ok(()) = to_client.write_all(&bytes[..count]).await else { return };
        }
    };
    tokio::select! {
        () = requests => {}
        () = replies => {}
    }
}
