//! The clocks, and the timer that wakes whoever waits for them.

mod alarms;
pub(crate) mod clock;
mod timer;

pub(crate) use self::clock::{Axis, Clock, Now};
pub(crate) use self::timer::{Alarm, Sleep, Timer};
