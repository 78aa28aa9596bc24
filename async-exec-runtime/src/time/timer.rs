//! The one timer of an instance. It wakes wakers, and runs no user code.
//!
//! # Wake-up protocol
//!
//! The driver reads the earliest alarm and goes to sleep under the same lock that `arm` takes, so
//! an alarm is either seen by that read or finds `sleeping` set and interrupts the sleep if it is
//! now the earliest. Wakers are woken outside the lock, and may arm again.
//!
//! The operating system's sleep follows the monotonic clock, which misses a step of the wall clock and may
//! miss a suspend. While a wall alarm is armed the driver therefore checks the clock at least once in
//! [`WALL_CHECK`]. After a step back of [`LARGE_STEP`] or more, it wakes every wall alarm early so that its
//! job can plan afresh. Whoever is woken checks the clock, so early wake-ups are harmless.

use std::pin::Pin;
use std::sync::{Arc, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use async_exec_core::agenda::LONGEST;
use crossbeam_utils::CachePadded;

use super::alarms::Alarms;
use super::clock::{Axis, Clock, Now};
use crate::util::sync::atomic::{AtomicU64, Ordering};
use crate::util::sync::{Condvar, Mutex};
use crate::util::unwind;

const WALL_CHECK: Duration = Duration::from_secs(1);
const LARGE_STEP: Duration = Duration::from_secs(5 * 60);

/// The driver takes this many due times in one hold of the lock.
const BATCH: usize = 256;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Alarm {
    pub(crate) axis: Axis,
    pub(crate) at: Duration,
    serial: u64,
}

pub(crate) struct Timer {
    pub(crate) clock: Clock,
    /// The padding keeps the alarms apart from the clock, which every thread reads.
    alarms: CachePadded<Mutex<State>>,
    changed: Condvar,
    steps_back: AtomicU64,
}

#[derive(Default)]
struct State {
    by_axis: [Alarms; 2],
    serial: u64,
    sleeping: bool,
    /// The test kit's driver is a Tokio task.
    driver: Option<Waker>,
    /// The wall clock has been at most this far ahead of the monotonic one since the last step.
    wall_lead: Duration,
    stopped: bool,
}

impl State {
    fn take_due(&mut self, now: Now, steps_back: &AtomicU64, due: &mut Vec<Waker>) {
        let lead = now.wall.saturating_sub(now.monotonic);
        let stepped_back = self.wall_lead >= lead + LARGE_STEP;
        self.wall_lead = if stepped_back { lead } else { self.wall_lead.max(lead) };
        if stepped_back {
            steps_back.fetch_add(1, Ordering::Release);
            let wall = &mut self.by_axis[Axis::Wall as usize];
            due.extend(std::iter::from_fn(|| wall.pop_due(Duration::MAX)).flatten());
        }
        for axis in [Axis::Monotonic, Axis::Wall] {
            let pop = || self.by_axis[axis as usize].pop_due(now.on(axis));
            due.extend(std::iter::from_fn(pop).take(BATCH).flatten());
        }
    }

    fn wait(&self, axis: Axis, now: Now) -> Option<Duration> {
        Some(self.by_axis[axis as usize].earliest()?.saturating_sub(now.on(axis)))
    }
}

impl Timer {
    pub(crate) fn new(clock: Clock) -> Arc<Self> {
        let now = clock.now();
        let alarms =
            State { wall_lead: now.wall.saturating_sub(now.monotonic), ..State::default() };
        Arc::new(Self {
            clock,
            alarms: CachePadded::new(Mutex::new(alarms)),
            changed: Condvar::new(),
            steps_back: AtomicU64::new(0),
        })
    }

    pub(crate) fn arm(&self, axis: Axis, at: Duration, waker: Waker) -> Alarm {
        let mut alarms = self.alarms.lock();
        alarms.serial += 1;
        let alarm = Alarm { axis, at, serial: alarms.serial };
        if !alarms.stopped {
            let sleeping = alarms.sleeping;
            let armed = &mut alarms.by_axis[axis as usize];
            let urgent = sleeping && armed.earliest().is_none_or(|first| at < first);
            armed.insert(at, alarm.serial, waker);
            drop(alarms);
            if urgent {
                self.interrupt();
            }
        }
        alarm
    }

    pub(crate) fn arm_after(&self, delay: Duration, waker: Waker) -> Alarm {
        self.arm(Axis::Monotonic, self.deadline(delay), waker)
    }

    pub(crate) fn disarm(&self, alarm: Alarm) {
        let waker = self.alarms.lock().by_axis[alarm.axis as usize].remove(alarm.at, alarm.serial);
        drop(waker);
    }

    /// Returns how many large steps back the wall clock has been seen to take.
    pub(crate) fn steps_back(&self) -> u64 {
        self.steps_back.load(Ordering::Acquire)
    }

    pub(crate) fn deadline(&self, delay: Duration) -> Duration {
        self.clock.read(Axis::Monotonic) + delay.min(LONGEST)
    }

    pub(crate) fn sleep(self: &Arc<Self>, delay: Duration) -> Sleep {
        self.sleep_until(self.deadline(delay))
    }

    pub(crate) fn sleep_until(self: &Arc<Self>, deadline: Duration) -> Sleep {
        Sleep { timer: Arc::clone(self), deadline, armed: None }
    }

    /// Makes the driver check the clock and the alarms again.
    pub(crate) fn interrupt(&self) {
        let driver = {
            let mut alarms = self.alarms.lock();
            alarms.sleeping = false;
            alarms.driver.take()
        };
        self.changed.notify_one();
        if let Some(driver) = driver {
            driver.wake();
        }
    }

    pub(crate) fn stop(&self) {
        let unfired = {
            let mut alarms = self.alarms.lock();
            alarms.stopped = true;
            std::mem::take(&mut alarms.by_axis)
        };
        drop(unfired);
        self.interrupt();
    }

    pub(crate) fn run_on_this_thread(&self) {
        let mut due = Vec::new();
        let mut alarms = self.alarms.lock();
        while !alarms.stopped {
            let now = self.clock.now();
            alarms.take_due(now, &self.steps_back, &mut due);
            alarms.sleeping = due.is_empty();
            if alarms.sleeping {
                let wall = alarms.wait(Axis::Wall, now).map(|wait| wait.min(WALL_CHECK));
                let wait = alarms.wait(Axis::Monotonic, now).into_iter().chain(wall).min();
                let woken = self.changed.wait_timeout(alarms, wait.unwrap_or(LONGEST));
                alarms = woken.unwrap_or_else(PoisonError::into_inner).0;
            } else {
                drop(alarms);
                wake_all(&mut due);
                alarms = self.alarms.lock();
            }
        }
    }

    /// This driver needs no [`WALL_CHECK`]: the test kit interrupts when it moves the wall clock.
    #[cfg(feature = "test-kit")]
    pub(crate) async fn run_on_paused_clock(self: Arc<Self>) {
        let mut due = Vec::new();
        let mut sleep = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        std::future::poll_fn(|cx| {
            loop {
                let now = self.clock.now();
                let mut alarms = self.alarms.lock();
                if alarms.stopped {
                    return Poll::Ready(());
                }
                alarms.take_due(now, &self.steps_back, &mut due);
                alarms.sleeping = due.is_empty();
                alarms.driver = Some(cx.waker().clone());
                let waits = [Axis::Monotonic, Axis::Wall].map(|axis| alarms.wait(axis, now));
                drop(alarms);
                if !due.is_empty() {
                    wake_all(&mut due);
                    continue;
                }
                let Some(wait) = waits.into_iter().flatten().min() else {
                    return Poll::Pending;
                };
                sleep.set(tokio::time::sleep(wait));
                std::task::ready!(sleep.as_mut().poll(cx));
            }
        })
        .await;
    }
}

fn wake_all(due: &mut Vec<Waker>) {
    due.drain(..).for_each(|waker| unwind::contain(|| waker.wake()));
}

/// Unlike Tokio's, this sleep works on any thread and without a time driver.
pub(crate) struct Sleep {
    timer: Arc<Timer>,
    deadline: Duration,
    armed: Option<(Alarm, Waker)>,
}

impl Sleep {
    fn disarm(&mut self) {
        if let Some((alarm, _)) = self.armed.take() {
            self.timer.disarm(alarm);
        }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.timer.clock.read(Axis::Monotonic) >= self.deadline {
            return Poll::Ready(());
        }
        if !self.armed.as_ref().is_some_and(|(_, waker)| waker.will_wake(cx.waker())) {
            self.disarm();
            let alarm = self.timer.arm(Axis::Monotonic, self.deadline, cx.waker().clone());
            self.armed = Some((alarm, cx.waker().clone()));
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.disarm();
    }
}
