use std::fmt;

/// What a tick does while the job's previous run is still going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overlap {
    /// The tick is counted as skipped. This is the default for cron.
    Skip,
    /// The tick is held until that run ends. This is the default for every other schedule.
    Queue,
    /// The tick runs beside that run, up to 64 runs of one job at once.
    Allow,
}

/// What becomes of ticks that were held, or missed in a stall, a suspend or an outage of the store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Misfire {
    /// The latest of the ticks runs, and the others are counted as skipped.
    #[default]
    RunOnce,
    /// All the ticks are counted as skipped. A single tick that is less than a minute late still runs.
    Skip,
    /// Each tick runs, oldest first.
    CatchUp,
}

/// Why a due tick did not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum SkipReason {
    /// The previous run was still going.
    Overlap,
    /// The tick was missed or overtaken, and the [`Misfire`] policy dropped it.
    Misfire,
    /// The job was paused.
    Paused,
    /// The job's executor had no room.
    Rejected,
    /// Another replica holds the job's lock, or has run this tick.
    Locked,
    /// A run on request could not reach the store that keeps its lock. A tick waits instead.
    StoreUnreachable,
    /// The job was removed or rescheduled, or the scheduler stopped, before the run began.
    Stopped,
}

impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Overlap => "overlap",
            Self::Misfire => "misfire",
            Self::Paused => "paused",
            Self::Rejected => "rejected",
            Self::Locked => "locked",
            Self::StoreUnreachable => "store_unreachable",
            Self::Stopped => "stopped",
        })
    }
}
