//! Prints the next runs of a cron expression, and marks those that a clock change moves.
//!
//! `cargo run --example next_runs -- "0 30 2 * * *" Europe/Berlin 2027-03-25T00:00:00Z`

use anyhow::Context;
use async_exec_runtime::chrono::{DateTime, TimeDelta, Utc};
use async_exec_runtime::{Cron, Dst, Zone};

const USAGE: &str =
    "usage: next_runs <expression> [zone name or offset] [start, as in 2027-03-25T00:00:00Z]";

fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let cron: Cron = arguments.next().context(USAGE)?.parse()?;
    let zone: Zone = arguments.next().as_deref().unwrap_or("UTC").parse()?;
    let start = arguments.next().map(|text| text.parse::<DateTime<Utc>>()).transpose();
    let start = start.context(USAGE)?.unwrap_or_else(|| std::time::SystemTime::now().into());

    let by_the_wall_clock = cron.clone().with_dst(Dst::WallClock);
    let mut previous = start.fixed_offset();
    for _ in 0..10 {
        let Some(run) = cron.next_in(zone, &previous)? else {
            println!("never again");
            break;
        };
        let just_before = run - TimeDelta::seconds(1);
        let (next, by_wall_clock) =
            (cron.next_in(zone, &run)?, by_the_wall_clock.next_in(zone, &run)?);
        let note = if by_the_wall_clock.next_in(zone, &just_before)? != Some(run) {
            "  <- moved: the clocks skip its time"
        } else if by_wall_clock.is_some() && by_wall_clock < next {
            "  <- runs once, though the clocks repeat its time"
        } else {
            ""
        };
        println!("{}{note}", run.format("%a %Y-%m-%d %H:%M:%S %:z"));
        previous = run;
    }
    Ok(())
}
