//! Running jobs across clock changes. Times are UTC.

use async_exec_runtime::chrono::Timelike;
use async_exec_runtime::chrono_tz::Tz;
use async_exec_runtime::{Dst, Job, Schedule, Zone};
use async_exec_tests::Record;

use crate::{START, Watched, cron, hours};

fn in_zone(expression: &str, zone: &str) -> Schedule {
    cron(expression).zone(zone.parse::<Zone>().unwrap())
}

async fn runs(schedule: Schedule, start: &str, for_hours: u64) -> Vec<String> {
    let job = Watched::new(start, schedule, 0);
    job.advance(hours(for_hours)).await;
    job.times()
}

#[tokio::test(start_paused = true)]
async fn one_process_follows_each_clock_change() {
    let dublin = runs(in_zone("0 0 9 * * *", "Europe/Dublin"), "2025-10-24T12:00:00Z", 48).await;
    assert_eq!(dublin, ["10-25 08:00:00", "10-26 09:00:00"]);
    let gap = runs(in_zone("0 0 2 * * *", "America/New_York"), "2025-03-09T06:30:00Z", 24).await;
    assert_eq!(gap, ["03-09 07:00:00", "03-10 06:00:00"]);
    let half_hours = in_zone("0 */30 * * * *", "Australia/Melbourne");
    assert_eq!(runs(half_hours, "2024-04-06T14:59:59Z", 2).await.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn the_wall_clock_rule_skips_and_doubles() {
    let skipped = in_zone("0 30 2 * * *", "Europe/Zurich");
    assert_eq!(runs(skipped.clone(), "2022-03-27T00:00:00Z", 12).await, ["03-27 01:00:00"]);
    assert_eq!(runs(skipped.dst(Dst::WallClock), "2022-03-27T00:00:00Z", 12).await, [""; 0]);
    let repeated = in_zone("0 30 1 * * *", "America/New_York");
    assert_eq!(runs(repeated.clone(), "2025-11-02T00:00:00Z", 12).await, ["11-02 05:30:00"]);
    let twice = runs(repeated.dst(Dst::WallClock), "2025-11-02T00:00:00Z", 12).await;
    assert_eq!(twice, ["11-02 05:30:00", "11-02 06:30:00"]);
}

#[tokio::test(start_paused = true)]
async fn a_year_of_half_past_two_in_berlin_is_365_runs() {
    let year = runs(in_zone("0 30 2 * * *", "Europe/Berlin"), START, 365 * 24).await;
    let days: std::collections::BTreeSet<_> = year.iter().map(|run| &run[..5]).collect();
    assert_eq!((year.len(), days.len()), (365, 365));
}

#[tokio::test(start_paused = true)]
async fn four_hundred_midnights_in_shanghai_do_not_drift() {
    let days = runs(in_zone("0 0 0 * * *", "Asia/Shanghai"), START, 400 * 24).await;
    assert_eq!(days.len(), 400);
    assert!(days.iter().all(|run| run.ends_with("16:00:00")));
}

#[tokio::test(start_paused = true)]
async fn each_job_follows_its_own_zone_and_the_default_is_utc() {
    let (utc, others) = (Watched::new(START, cron("@daily"), 0), Record::default());
    for zone in ["asia/kolkata", "GMT+8", "-03:00"] {
        let others = others.clone();
        let job = Job::blocking(zone, in_zone("0 0 0 * * *", zone), move |job| {
            others.push((job.now().hour(), job.now().minute()));
        });
        utc.add_job(job).unwrap();
    }
    utc.advance(hours(24)).await;
    assert_eq!(utc.times(), ["01-02 00:00:00"]);
    assert_eq!(others.all(), [(3, 0), (16, 0), (18, 30)]);
}

#[tokio::test(start_paused = true)]
async fn rules_are_newer_than_those_of_chrono_tz() {
    let zones = [
        (Tz::America__Vancouver, 16),
        (Tz::America__Winnipeg, 14),
        (Tz::America__Havana, 13),
        (Tz::Africa__Casablanca, 9),
    ];
    for (zone, hour) in zones {
        for schedule in [in_zone("0 0 9 15 1 *", zone.name()), cron("0 0 9 15 1 *").zone(zone)] {
            let status = Watched::new("2027-01-01T00:00:00Z", schedule, 0).status();
            assert_eq!(status.next_run().unwrap().hour(), hour, "{zone}");
            assert!(status.zone_rules.as_str() >= "2026f", "{}", status.zone_rules);
        }
    }
}
