//! The two clocks that ticks are on.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    /// This clock counts from start-up, and is never set.
    Monotonic,
    /// This clock counts from the Unix epoch.
    Wall,
}

/// One reading of both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub monotonic: Duration,
    pub wall: Duration,
}

impl Now {
    pub fn on(self, axis: Axis) -> Duration {
        match axis {
            Axis::Monotonic => self.monotonic,
            Axis::Wall => self.wall,
        }
    }

    pub fn wall_time_of(self, axis: Axis, time: Duration) -> Duration {
        (self.wall + time).saturating_sub(self.on(axis))
    }
}
