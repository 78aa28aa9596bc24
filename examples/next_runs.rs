//! Prints the next runs of a cron expression, and marks those that a clock change moves.
//!
//! `cargo run --example next_runs -- "0 30 2 * * *" Europe/Berlin 2027-03-25T00:00:00Z`

use anyhow::Context;
use async_exec_runtime::chrono::{DateTime, FixedOffset, TimeDelta, TimeZone, Utc};
use async_exec_runtime::chrono_tz::Tz;
use async_exec_runtime::{Cron, Dst, Zone};

const USAGE: &str =
    "usage: next_runs <expression> [zone name or offset] [start, as in 2027-03-25T00:00:00Z]";

fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let cron: Cron = arguments.next().context(USAGE)?.parse()?;
    let zone = arguments.next().as_deref().unwrap_or("UTC").parse::<Zone>()?.to_string();
    let start = arguments.next().map(|text| text.parse::<DateTime<Utc>>()).transpose();
    let start = start.context(USAGE)?.unwrap_or_else(|| std::time::SystemTime::now().into());
    match zone.parse::<Tz>() {
        Ok(named) => print(&cron, start.with_timezone(&named)),
        Err(_) => print(&cron, start.with_timezone(&zone.parse::<FixedOffset>().context(USAGE)?)),
    }
    Ok(())
}

fn print<Z: TimeZone>(cron: &Cron, mut previous: DateTime<Z>) {
    let by_the_wall_clock = cron.clone().with_dst(Dst::WallClock);
    for _ in 0..10 {
        let Some(run) = cron.next_after(&previous) else { return println!("never again") };
        let just_before = run.clone() - TimeDelta::seconds(1);
        let (next, twin) = (cron.next_after(&run), by_the_wall_clock.next_after(&run));
        let note = if by_the_wall_clock.next_after(&just_before).as_ref() != Some(&run) {
            "  <- moved: the clocks skip its time"
        } else if twin.is_some() && twin < next {
            "  <- runs once, though the clocks repeat its time"
        } else {
            ""
        };
        println!("{}{note}", run.fixed_offset().format("%a %Y-%m-%d %H:%M:%S %:z"));
        previous = run;
    }
}
