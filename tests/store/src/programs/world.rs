//! What the programs of one test share. It is found by its number, so that they need no state.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use super::{Event, History};
use crate::Pool;

static WORLDS: Mutex<BTreeMap<u64, Arc<World>>> = Mutex::new(BTreeMap::new());
static LAST_NUMBER: AtomicU64 = AtomicU64::new(0);

/// The events of some programs, and a trap for one of their runs.
#[derive(Default)]
pub struct World {
    /// The first argument of its programs.
    pub number: u64,
    pub(super) pool: Option<Pool>,
    events: Mutex<Vec<Event>>,
    snoozed: Mutex<HashSet<(String, usize)>>,
    is_pardoned: AtomicBool,
    points: AtomicUsize,
    trap: Option<usize>,
    /// Whether a run is held in the trap.
    pub is_frozen: watch::Sender<bool>,
}

impl World {
    /// Runs pass a point before and after each write. The one that comes to the point `trap` stays there.
    pub fn new(pool: Option<Pool>, trap: Option<usize>) -> Arc<Self> {
        Self { number: LAST_NUMBER.fetch_add(1, SeqCst) + 1, pool, trap, ..Self::default() }.list()
    }

    /// The world of a replica process, which has the number 0 and prints its events.
    pub fn of_process(pool: Pool) -> Arc<Self> {
        Self { pool: Some(pool), ..Self::default() }.list()
    }

    fn list(self) -> Arc<Self> {
        Arc::clone(WORLDS.lock().unwrap().entry(self.number).or_insert(Arc::new(self)))
    }

    pub(super) fn find(number: u64) -> Arc<Self> {
        Arc::clone(&WORLDS.lock().unwrap()[&number])
    }

    /// Adds to its history.
    pub fn tell(&self, event: Event) {
        match self.number {
            0 => println!("{event}"),
            _ => self.events.lock().unwrap().push(event),
        }
    }

    /// How many points have been passed.
    pub fn points(&self) -> usize {
        self.points.load(SeqCst)
    }

    /// Lets the programs that died get further.
    pub fn pardon(&self) {
        self.is_pardoned.store(true, SeqCst);
    }

    /// Ends it.
    pub fn history(&self) -> History {
        WORLDS.lock().unwrap().remove(&self.number);
        History(std::mem::take(&mut self.events.lock().unwrap()))
    }

    pub(super) fn is_pardoned(&self) -> bool {
        self.is_pardoned.load(SeqCst)
    }

    pub(super) fn is_first(&self, life: &str, step: usize) -> bool {
        self.snoozed.lock().unwrap().insert((life.to_owned(), step))
    }

    pub(super) async fn point(&self) {
        if Some(self.points.fetch_add(1, SeqCst)) == self.trap {
            self.is_frozen.send_replace(true);
            drop(self.is_frozen.subscribe().wait_for(|is_frozen| !is_frozen).await);
        }
    }
}
