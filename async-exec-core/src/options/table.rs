//! Every option of every attribute. The macros, the settings and the manual's list follow this.

use Place::{Block, Durable, Executor, Job, Task, Trigger};

/// Where an option can stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Task,
    /// The option stands in `#[scheduled]`, for the job as a whole, whichever of its attributes carries it.
    Job,
    /// The option stands in `#[scheduled]`, for that one attribute.
    Trigger,
    /// The option stands in `#[scheduled]` on an impl block.
    Block,
    Durable,
    Executor,
}

/// What an option's value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Cron,
    Zone,
    Dst,
    Overlap,
    Misfire,
    /// A duration above zero.
    Period,
    Duration,
    /// A count above zero.
    Limit,
    Count,
    Priority,
    /// A number of starts in a window of time.
    Rate,
    Multiplier,
    Flag,
    LockName,
    Name,
    /// A path or a closure.
    Function,
    Path,
}

#[derive(Debug)]
pub struct Spec {
    pub name: &'static str,
    pub kind: Kind,
    pub places: &'static [Place],
    /// The option without which this one would do nothing.
    pub prerequisite: Option<&'static str>,
    pub meaning: &'static str,
}

const fn option(
    name: &'static str,
    kind: Kind,
    places: &'static [Place],
    meaning: &'static str,
) -> Spec {
    Spec { name, kind, places, prerequisite: None, meaning }
}

impl Spec {
    const fn needs(self, other: &'static str) -> Self {
        Self { prerequisite: Some(other), ..self }
    }

    pub fn stands_in(&self, places: &[Place]) -> bool {
        self.places.iter().any(|place| places.contains(place))
    }

    /// Returns whether settings can override the option. They find their job or task by its name.
    pub fn is_setting(&self) -> bool {
        !matches!(self.kind, Kind::Function | Kind::Path)
            && !matches!(self.name, "name" | "report_args")
    }
}

#[rustfmt::skip]
pub static TABLE: &[Spec] = &[
    option("name", Kind::Name, &[Job, Durable, Executor], "Its name; by default the function's."),
    option("executor", Kind::Name, &[Task, Job, Durable], "Where it runs. By default `tokio` for an `async fn`, `blocking` for a `fn`, and `scheduling` for a job."),
    option("cron", Kind::Cron, &[Trigger], "Six fields, seconds first. `-` is off."),
    option("fixed_rate", Kind::Period, &[Trigger], "The time from start to start."),
    option("fixed_delay", Kind::Period, &[Trigger], "The time from end to start."),
    option("initial_delay", Kind::Duration, &[Trigger], "The wait before the first run. Alone, it means one run."),
    option("zone", Kind::Zone, &[Trigger], "The zone of a `cron`; UTC by default."),
    option("dst", Kind::Dst, &[Trigger], "When the clocks change: `once` (default) or `wall_clock`."),
    option("jitter", Kind::Duration, &[Trigger], "A random wait of up to this long after each tick."),
    option("overlap", Kind::Overlap, &[Trigger], "`skip` (default for `cron`), `queue` (default otherwise) or `allow`."),
    option("misfire", Kind::Misfire, &[Trigger], "`run_once` (default), `skip` or `catch_up`."),
    option("enabled", Kind::Flag, &[Job], "With `false`, the job is off."),
    option("run_on_start", Kind::Flag, &[Job], "Also runs once at start-up."),
    option("lock", Kind::LockName, &[Job], "One replica runs each tick. Needs a store."),
    option("lock_at_most", Kind::Period, &[Job], "How long the lock outlives a dead holder; 30 seconds by default.").needs("lock"),
    option("lock_at_least", Kind::Duration, &[Job], "The shortest hold, for replicas that use ShedLock.").needs("lock"),
    option("concurrency_limit", Kind::Limit, &[Task], "How many of its calls run at once."),
    option("priority", Kind::Priority, &[Durable], "From -1,000 to 1,000. Higher starts first; 0 by default."),
    option("cluster_limit", Kind::Limit, &[Durable], "How many run at once, over all replicas."),
    option("rate_limit", Kind::Rate, &[Durable], "How many start in any window, over all replicas: `100/1m`."),
    option("limit_by", Kind::Path, &[Durable], "An argument or a field of one, such as `order.account`, each of whose values has the two limits to itself."),
    option("search_by", Kind::Path, &[Durable], "An argument or a field that may be shown and searched for. The others stay private."),
    option("ignore_args", Kind::Path, &[Durable], "Arguments that were removed, and that stored calls may still have: `[\"coupon\"]`. `order.coupon` is a field of one."),
    option("retention", Kind::Duration, &[Durable], "How long it is kept once it has succeeded or been cancelled; by default the store's. `0s` keeps nothing."),
    option("on_dead", Kind::Path, &[Durable], "A durable task with the same arguments, which is stored when this one dies."),
    option("timeout", Kind::Period, &[Task, Job, Durable], "The limit of each attempt."),
    option("retries", Kind::Count, &[Task, Job, Durable], "Further attempts after an `Err` or a timeout: none by default, and 20 for a durable task."),
    option("retry_delay", Kind::Duration, &[Task, Job, Durable], "The wait before the first retry; a second by default.").needs("retries"),
    option("retry_multiplier", Kind::Multiplier, &[Task, Job, Durable], "How each wait grows: 1 by default, and 2 for a durable task.").needs("retries"),
    option("retry_jitter", Kind::Duration, &[Task, Job, Durable], "Spreads each wait over this long: none by default, and a second for a durable task.").needs("retries"),
    option("retry_max_delay", Kind::Duration, &[Task, Job, Durable], "The longest back-off: none by default, and an hour for a durable task.").needs("retries"),
    option("retry_if", Kind::Function, &[Task, Job, Durable], "A `fn(&E) -> bool` that picks the errors to retry.").needs("retries"),
    option("retry_after", Kind::Function, &[Task, Job, Durable], "A `fn(&E) -> Option<Duration>`. `Some` replaces the back-off.").needs("retries"),
    option("report_args", Kind::Flag, &[Task, Durable], "Gives the arguments to the error handler: their `Debug` text, or a durable task's JSON, which the admin page then shows too."),
    option("crate", Kind::Path, &[Task, Job, Durable, Executor, Block], "The path of our crate, if you renamed the dependency."),
];
