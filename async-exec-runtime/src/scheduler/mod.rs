//! Jobs: what they are, when they are due, and their runs.
//!
//! `async_exec_core::job` decides what a job does, and describes the way of a tick. The files here give it
//! events and carry out its actions. Each imports only from those before it:
//!
//! | file | holds |
//! |---|---|
//! | `outcome`, `schedule`, `status`, `context`, `job` | what an application sees of a job |
//! | `from_settings`, `stored` | jobs from attributes and settings, and schedules that a store keeps |
//! | `cluster` | leases, presence and pauses |
//! | `definition`, `history`, `custom`, `run` | the parts of a started job, and one run of it |
//! | `scheduled` | the driver of one job's state machine |
//! | `control`, `table` | the handle of one job, and the list of them all |

mod cluster;
mod context;
mod control;
mod custom;
mod definition;
pub(crate) mod from_settings;
mod history;
mod job;
mod outcome;
mod run;
mod schedule;
mod scheduled;
mod status;
pub(crate) mod stored;
mod table;

pub(crate) use self::cluster::{Cluster, Pacing};
pub use self::context::JobContext;
pub use self::control::JobHandle;
pub use self::job::{Job, JobOutput};
pub use self::outcome::{Outcome, Run};
pub use self::schedule::{Schedule, ScheduleKind, TriggerContext};
pub use self::status::JobStatus;
pub(crate) use self::table::Scheduler;
