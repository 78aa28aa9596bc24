//! Random lives of a job, under a driver that only keeps count.

use std::collections::BTreeSet;
use std::time::Duration;

use async_exec_core::job::{
    Actions, Axis, Begun, Cadence, End, Event, Machine, Now, Timetable, Traits,
};
use async_exec_core::{Misfire, Overlap};
use fastrand::Rng;

const PERIOD: Duration = Duration::from_secs(10);
/// The wall clock's first reading. A locked rate has its first tick one period later.
const EPOCH: Duration = Duration::from_secs(1_800_000_000);

struct Run {
    began: Duration,
    run: Begun,
    awaits_lock: bool,
}

struct Driver {
    machine: Machine,
    traits: Traits,
    most_runs: usize,
    elapsed: Duration,
    is_dispatched: bool,
    is_store_away: bool,
    runs: Vec<Run>,
    ticks_run: BTreeSet<Duration>,
    requests: u64,
    /// This counts the ticks and requests that have ended in a run or been skipped.
    settled: u64,
}

impl Driver {
    fn new(random: &mut Rng) -> Self {
        let is_locked = random.bool();
        let overlap = [Overlap::Skip, Overlap::Queue, Overlap::Allow]
            [random.usize(..3 - usize::from(is_locked))];
        let misfire = [Misfire::RunOnce, Misfire::Skip, Misfire::CatchUp][random.usize(..3)];
        let timetable = Timetable {
            cadence: Cadence::Rate(PERIOD),
            initial_delay: None,
            jitter: Duration::ZERO,
            overlap,
            misfire,
        };
        let traits =
            Traits { is_locked, ticks: true, has_shared_pauses: is_locked, ..Traits::default() };
        Self {
            machine: Machine::new(traits, [timetable], 0),
            traits,
            most_runs: overlap.room(),
            elapsed: Duration::ZERO,
            is_dispatched: false,
            is_store_away: false,
            runs: Vec::new(),
            ticks_run: BTreeSet::new(),
            requests: 0,
            settled: 0,
        }
    }

    fn now(&self) -> Now {
        Now { monotonic: self.elapsed, wall: EPOCH + self.elapsed }
    }

    fn send(&mut self, event: Event) -> Actions {
        let actions = self.machine.handle(event, self.now());
        if actions.dispatch {
            assert!(!self.is_dispatched && !self.is_store_away);
            self.is_dispatched = true;
        }
        self.settled += actions.skipped.iter().map(|(count, _)| count).sum::<u64>();
        actions
    }

    fn pass_time(&mut self, span: Duration) {
        self.elapsed += span;
        let is_due = |axis| self.machine.alarm(axis).is_some_and(|at| at <= self.now().on(axis));
        if is_due(Axis::Wall) || is_due(Axis::Monotonic) {
            self.send(Event::Alarm { steps_back: 0 });
        }
    }

    fn begin(&mut self) {
        self.is_dispatched = false;
        let Some(run) = self.send(Event::Begin).begun else { return };
        assert!(run.is_on_request() || !self.machine.is_paused());
        assert!(run.tick <= self.now().wall, "a run began early");
        self.runs.push(Run { began: self.now().wall, run, awaits_lock: self.traits.is_locked });
        assert!(self.runs.len() <= self.most_runs);
    }

    /// Answers a run about its lock, or ends it.
    fn advance_run(&mut self, at: usize, is_store_failing: bool) {
        let Run { began, run, awaits_lock } = self.runs.remove(at);
        if awaits_lock && !is_store_failing {
            self.send(Event::LockAnswered { is_granted: true });
            self.runs.push(Run { began: self.now().wall, run, awaits_lock: false });
        } else if awaits_lock {
            self.is_store_away = !run.is_on_request();
            self.settled += u64::from(run.is_on_request());
            self.send(Event::RunEnded { began, run, end: End::StoreAway });
        } else {
            assert!(run.is_on_request() || self.ticks_run.insert(run.tick), "a tick ran twice");
            self.settled += 1;
            self.send(Event::RunEnded { began, run, end: End::Over });
        }
    }

    fn end_outage(&mut self) {
        if std::mem::take(&mut self.is_store_away) {
            self.send(Event::StoreBack);
        }
    }

    fn step(&mut self, random: &mut Rng) {
        match random.u8(..20) {
            0 => self.pass_time(PERIOD * random.u32(..30)),
            1..=4 => self.pass_time(Duration::from_secs(random.u64(..12))),
            // An alarm may be stale or early.
            5 => drop(self.send(Event::Alarm { steps_back: 0 })),
            6..=9 if self.is_dispatched => self.begin(),
            10 if self.is_dispatched => {
                self.is_dispatched = false;
                self.send(Event::DispatchDropped);
            }
            11..=15 if !self.runs.is_empty() => {
                self.advance_run(random.usize(..self.runs.len()), random.u8(..4) == 0)
            }
            16 => self.requests += u64::from(self.send(Event::Request).refusal.is_none()),
            17 => drop(self.send(Event::PauseHere(random.u8(..4) == 0))),
            18 if self.traits.is_locked => {
                drop(self.send(Event::PauseEverywhere(random.u8(..4) == 0)))
            }
            _ => self.end_outage(),
        }
    }

    fn work_off(&mut self) {
        self.end_outage();
        self.send(Event::PauseEverywhere(false));
        self.send(Event::PauseHere(false));
        while self.is_dispatched || !self.runs.is_empty() {
            if self.is_dispatched { self.begin() } else { self.advance_run(0, false) }
        }
    }
}

#[test]
fn each_tick_and_request_runs_once_or_is_counted_once() {
    for seed in 0..2000 {
        let mut random = Rng::with_seed(seed);
        let mut driver = Driver::new(&mut random);
        driver.send(Event::Start { steps_back: 0 });
        if driver.traits.is_locked {
            driver.send(Event::MissedSince(vec![EPOCH]));
        }
        driver.pass_time(Duration::ZERO);
        for _ in 0..200 {
            driver.step(&mut random);
        }
        if random.bool() {
            driver.send(if random.bool() { Event::Stop } else { Event::Remove });
        }
        driver.work_off();
        let ticks =
            driver.elapsed.as_secs() / PERIOD.as_secs() + u64::from(!driver.traits.is_locked);
        assert_eq!(driver.settled, ticks + driver.requests, "seed {seed}");
        assert_eq!(driver.machine.running_since(), None, "seed {seed}");
        let has_alarm =
            driver.machine.alarm(Axis::Wall).or(driver.machine.alarm(Axis::Monotonic)).is_some();
        assert_eq!(has_alarm, !driver.machine.is_stopped(), "seed {seed}");
    }
}
