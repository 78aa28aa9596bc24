use std::time::{Duration, Instant, SystemTime};

pub(crate) use async_exec_core::job::{Axis, Now};
use chrono::{DateTime, Utc};

pub(crate) fn to_date(wall: Duration) -> DateTime<Utc> {
    DateTime::from_timestamp(wall.as_secs() as i64, wall.subsec_nanos())
        .unwrap_or(DateTime::<Utc>::MAX_UTC)
}

pub(crate) fn from_date(date: DateTime<Utc>) -> Duration {
    (date - DateTime::UNIX_EPOCH).to_std().unwrap_or_default()
}

pub(crate) enum Clock {
    System(Instant),
    #[cfg(feature = "test-kit")]
    Paused(Box<PausedClock>),
}

impl Clock {
    pub(crate) fn system() -> Self {
        Self::System(Instant::now())
    }

    pub(crate) fn is_paused(&self) -> bool {
        !matches!(self, Self::System(_))
    }

    pub(crate) fn read(&self, axis: Axis) -> Duration {
        match (self, axis) {
            (Self::System(start), Axis::Monotonic) => start.elapsed(),
            (Self::System(_), Axis::Wall) => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            #[cfg(feature = "test-kit")]
            (Self::Paused(clock), _) => clock.read(axis),
        }
    }

    pub(crate) fn date(&self) -> DateTime<Utc> {
        to_date(self.read(Axis::Wall))
    }

    pub(crate) fn now(&self) -> Now {
        Now { monotonic: self.read(Axis::Monotonic), wall: self.read(Axis::Wall) }
    }
}

/// Tokio's paused clock, with a wall clock that the test kit sets.
#[cfg(feature = "test-kit")]
pub(crate) struct PausedClock {
    tokio: tokio::runtime::Handle,
    origin: tokio::time::Instant,
    /// The wall clock was set to the first at the monotonic time of the second.
    wall: crate::util::Mutex<(Duration, Duration)>,
}

#[cfg(feature = "test-kit")]
impl PausedClock {
    pub(crate) fn new(tokio: tokio::runtime::Handle, wall: Duration) -> Self {
        let wall = crate::util::Mutex::new((wall, Duration::ZERO));
        Self { tokio, origin: tokio::time::Instant::now(), wall }
    }

    pub(crate) fn set_wall(&self, time: Duration) {
        let monotonic = self.read(Axis::Monotonic);
        *self.wall.lock() = (time, monotonic);
    }

    fn read(&self, axis: Axis) -> Duration {
        let _entered = self.tokio.enter();
        let (monotonic, (set_to, set_at)) = (self.origin.elapsed(), *self.wall.lock());
        match axis {
            Axis::Monotonic => monotonic,
            Axis::Wall => set_to + (monotonic - set_at),
        }
    }
}
