//! Every row of the conformance vectors.

use async_exec_core::{Cron, Dst, parse_duration};
use chrono::DateTime;
use chrono_tz::Tz;

fn rows(file: &str, expected: usize) -> Vec<Vec<&str>> {
    let rows: Vec<_> = file.lines().skip(1).map(|line| line.split('\t').collect()).collect();
    assert_eq!(rows.len(), expected);
    rows
}

fn check(row: &[&str], dst: Dst, expected: &str) {
    let cron = row[0].parse::<Cron>().unwrap_or_else(|e| panic!("{row:?}: {e}")).with_dst(dst);
    let zone: Tz = row[1].parse().unwrap();
    let after = DateTime::parse_from_rfc3339(row[2]).unwrap().with_timezone(&zone);
    let times: Vec<_> = std::iter::successors(cron.next_after(&after), |at| cron.next_after(at))
        .take(expected.split(',').count())
        .map(|at| at.to_rfc3339())
        .collect();
    let actual = if times.is_empty() { "never".to_owned() } else { times.join(",") };
    assert_eq!(actual, expected, "{dst:?} {:?}", &row[..3]);

    // No row falls where the rules have changed since chrono-tz's.
    let next = |at: &DateTime<_>| cron.next_in(zone.into(), at).unwrap();
    let current = std::iter::successors(next(&after.fixed_offset()), next).take(times.len().max(1));
    assert_eq!(Vec::from_iter(current.map(|at| at.to_rfc3339())), times, "{dst:?} {:?}", &row[..3]);
}

#[test]
fn next_times() {
    for row in rows(include_str!("vectors/cron-next.tsv"), 3155) {
        check(&row, Dst::Once, row[3]);
        check(&row, Dst::WallClock, row[3]);
    }
}

#[test]
fn next_times_across_clock_changes() {
    for row in rows(include_str!("vectors/cron-dst.tsv"), 701) {
        check(&row, Dst::Once, row[3]);
        check(&row, Dst::WallClock, row[4]);
    }
}

#[test]
fn invalid_expressions() {
    for row in rows(include_str!("vectors/cron-invalid.tsv"), 104) {
        assert!(row[0].parse::<Cron>().is_err(), "{row:?}");
    }
}

#[test]
fn durations() {
    for row in rows(include_str!("vectors/durations.tsv"), 85) {
        let actual = parse_duration(row[0]).map_or("invalid".into(), |d| d.as_nanos().to_string());
        assert_eq!(actual, row[1], "{row:?}");
    }
}
