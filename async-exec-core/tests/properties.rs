//! Seeded comparisons with plain enumeration, and parsers fed with noise.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use async_exec_core::agenda::Series;
use async_exec_core::{Cron, Dst, Zone, parse_duration, placeholder};
use chrono::{
    DateTime, Datelike, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone, Timelike, Utc,
};
use chrono_tz::{TZ_VARIANTS, Tz};
use fastrand::Rng;

/// A random field and the values that it stands for.
fn field(rng: &mut Rng, min: u32, max: u32) -> (String, BTreeSet<u32>) {
    let first = rng.u32(min..=max);
    let last = rng.u32(first..=max);
    let step = rng.usize(1..=9);
    match rng.u8(..5) {
        0 => ("*".into(), (min..=max).collect()),
        1 => (format!("{first},{last}"), [first, last].into()),
        2 => (format!("{first}-{last}"), (first..=last).collect()),
        3 => (format!("*/{step}"), (min..=max).step_by(step).collect()),
        _ => (format!("{first}-{last}/{step}"), (first..=last).step_by(step).collect()),
    }
}

/// A day and a half before a clock change of `zone`, if it has one that year.
fn near_a_change(rng: &mut Rng, zone: Tz) -> DateTime<Tz> {
    let start = Utc.with_ymd_and_hms(rng.i32(1975..2040), rng.u32(1..=12), 1, 0, 0, 0).unwrap();
    let day = |n: i64| (start + TimeDelta::days(n)).with_timezone(&zone);
    let before = (0..366).find(|&n| day(n).offset().fix() != day(n + 1).offset().fix());
    day(before.unwrap_or(0)) - TimeDelta::hours(12)
}

#[test]
fn every_zone_agrees_with_enumeration_around_its_clock_changes() {
    let mut rng = Rng::with_seed(1);
    for (&zone, dst) in
        TZ_VARIANTS.iter().flat_map(|zone| [(zone, Dst::Once), (zone, Dst::WallClock)])
    {
        let start = near_a_change(&mut rng, zone);
        let (minute_text, minutes) = field(&mut rng, 0, 59);
        let (hour_text, hours) = field(&mut rng, 0, 23);
        let text = format!("0 {minute_text} {hour_text} * * *");
        let cron = text.parse::<Cron>().unwrap().with_dst(dst);
        let matches =
            |wall: NaiveDateTime| minutes.contains(&wall.minute()) && hours.contains(&wall.hour());
        let once = dst == Dst::Once && hours.len() < 24;

        let minute = TimeDelta::minutes(1);
        let instants: Vec<_> = (0..2 * 1440).map(|n| start + minute * n).collect();
        let mut seen = HashSet::from([start.naive_local()]);
        let mut expected = Vec::new();
        for pair in instants.windows(2) {
            let (previous, wall) = (pair[0].naive_local(), pair[1].naive_local());
            let fresh = seen.insert(wall);
            let mut skipped = (1..).map(|n| previous + minute * n).take_while(|&at| at < wall);
            if (matches(wall) && (fresh || !once)) || (once && skipped.any(matches)) {
                expected.push(pair[1]);
            }
        }
        let end = *instants.last().unwrap();
        let actual: Vec<_> =
            std::iter::successors(cron.next_after(&start), |at| cron.next_after(at))
                .take_while(|&at| at <= end)
                .collect();
        assert_eq!(actual, expected, "{text} {zone} {dst:?}");

        for _ in 0..20 {
            let after = start + TimeDelta::milliseconds(rng.i64(..).rem_euclid(36 * 3_600_000));
            if let Some(next) = expected.iter().find(|&&at| at > after) {
                assert_eq!(cron.next_after(&after), Some(*next), "{text} {zone} {dst:?} {after}");
            }
        }
    }
}

#[test]
fn dates_agree_with_enumeration() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..1500 {
        let (day_text, days) = field(&mut rng, 1, 31);
        let (month_text, months) = field(&mut rng, 1, 12);
        let (weekday, nth, before) = (rng.u32(1..=7), rng.u32(1..=5), rng.u32(1..30));
        let (day_form, weekday_form) = (rng.usize(..3), rng.usize(..4));
        let day_text = &[day_text, "L".into(), format!("L-{before}")][day_form];
        let weekday_text =
            &["?".into(), weekday.to_string(), format!("{weekday}L"), format!("{weekday}#{nth}")]
                [weekday_form];
        let text = format!("0 0 12 {day_text} {month_text} {weekday_text}");
        let matches = |date: &NaiveDate| {
            let left = u32::from(date.num_days_in_month()) - date.day();
            let on = date.weekday().number_from_monday() == weekday;
            months.contains(&date.month())
                && [days.contains(&date.day()), left == 0, left == before][day_form]
                && [true, on, on && left < 7, on && date.day0() / 7 + 1 == nth][weekday_form]
        };
        let from = NaiveDate::from_yo_opt(rng.i32(2020..2099), rng.u32(1..=365)).unwrap();
        let expected = from.iter_days().take(45 * 366).find(matches);
        let zone = rng.choice(TZ_VARIANTS).unwrap();
        let after = zone.from_local_datetime(&from.and_hms_opt(11, 0, 0).unwrap()).unwrap();
        let actual = text.parse::<Cron>().unwrap().next_after(&after);
        assert_eq!(
            actual.map(|at| at.naive_local()),
            expected.and_then(|d| d.and_hms_opt(12, 0, 0)),
            "{text} {after}"
        );
    }
}

#[test]
fn counting_missed_ticks_agrees_with_stepping() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..150 {
        let zone = rng
            .choice([Tz::Europe__Berlin, Tz::Australia__Lord_Howe, Tz::Pacific__Chatham])
            .unwrap();
        let [second, minute, hour] = [59, 59, 23].map(|max| field(&mut rng, 0, max).0);
        let dst = rng.choice([Dst::Once, Dst::WallClock]).unwrap();
        let cron = format!("{second} {minute} {hour} * * *").parse::<Cron>().unwrap().with_dst(dst);
        let series = Series::Cron(&cron, zone.into());
        let start = Duration::from_secs(near_a_change(&mut rng, zone).timestamp() as u64);
        let first = series.after(start - Duration::from_secs(rng.u64(..100_000))).unwrap();
        let now = first + Duration::from_secs(rng.u64(..300_000));
        let stepped: Vec<_> = std::iter::successors(Some(first), |&tick| series.after(tick))
            .take_while(|&tick| tick <= now)
            .collect();
        let due = series.due(first, now);
        assert_eq!(
            (due.count, due.last),
            (stepped.len() as u64, *stepped.last().unwrap()),
            "{cron:?} {zone}"
        );
    }
}

#[test]
fn no_text_makes_a_parser_panic() {
    let pieces = [
        "*",
        "?",
        "/",
        "-",
        ",",
        "#",
        "L",
        "W",
        "0",
        "1",
        "7",
        "31",
        "59",
        "4294967295",
        "é",
        "日",
        "18446744073709551615",
        "MON",
        "feb",
        "@",
        "+",
        ":",
        ".",
        "${",
        "}",
        "P",
        "T",
        "s",
        "ms",
        "d",
        "GMT",
        "\0",
        "999999999",
        "ns",
    ];
    let mut rng = Rng::with_seed(4);
    let mut accepted = 0;
    for round in 0..30_000 {
        let noise: String = (0..rng.usize(..6)).map(|_| rng.choice(pieces).unwrap()).collect();
        let mut fields = ["*"; 6];
        fields[round % 6] = &noise;
        if let Ok(cron) = fields.join(" ").parse::<Cron>() {
            accepted += 1;
            assert!(cron.next_after(&DateTime::<Utc>::MAX_UTC).is_none());
            assert!(
                cron.next_after(&DateTime::<Utc>::MIN_UTC)
                    .is_none_or(|at| at > DateTime::<Utc>::MIN_UTC)
            );
        }
        let _ = (noise.parse::<Cron>(), parse_duration(&noise), placeholder::defaults(&noise));
        if round % 100 == 0 || noise.starts_with(['+', '-']) {
            let _ = noise.parse::<Zone>();
        }
    }
    assert!(accepted > 100);
}
