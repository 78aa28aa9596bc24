//! What the parsers accept, and what their errors teach.

use std::time::Duration;

use async_exec_core::{Cron, Dst, Retry, Zone, options, parse_duration, placeholder};
use chrono::DateTime;
use chrono_tz::Tz;

#[test]
fn errors_name_the_fault_and_the_fix() {
    let long = "1,".repeat(600);
    for (option, text, expected) in [
        (
            "cron",
            "0 61 * * * *",
            "`61` is not valid in the minute field of a cron expression: values are 0-59",
        ),
        ("cron", "*/5 * * * *", "`0 */5 * * * *`"),
        ("cron", "0 0 0 30 2 *", "never fires"),
        ("cron", "@dayly", "did you mean `@daily`?"),
        ("cron", &long, "the limit is 1024"),
        ("zone", "Europe/Berln", "did you mean `Europe/Berlin`?"),
        ("zone", "new york", "did you mean `America/New_York`?"),
        ("zone", "+19:00", "within 18 hours"),
        ("zone", "", "unknown time zone"),
        ("fixed_rate", "0s", "is zero"),
        ("fixed_rate", "1 month", "vary in length"),
        ("fixed_rate", "1 5s", "each number needs a unit"),
        ("fixed_rate", "40000d", "100 years"),
        ("misfire", "catchups", "did you mean `catch_up`?"),
        ("retry_multiplier", "NaN", "1 or more"),
    ] {
        let spec = options::TABLE.iter().find(|spec| spec.name == option).unwrap();
        let message = spec.kind.check(text).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(parse_duration("2 days"), Ok(Duration::from_secs(172_800)));
}

#[test]
fn durations_are_shown_as_they_are_written() {
    for text in ["0s", "1s 500ms", "1h 30m", "1d", "31d 2h", "400d"] {
        assert_eq!(async_exec_core::format_duration(parse_duration(text).unwrap()), text);
    }
}

#[test]
fn zones_as_people_write_them() {
    for (text, expected) in [
        ("europe/BERLIN", "Europe/Berlin"),
        (" utc ", "UTC"),
        ("Z", "UTC"),
        ("+05:30", "+05:30"),
        ("-0330", "-03:30"),
        ("GMT+8", "+08:00"),
        ("UTC-5", "-05:00"),
        ("Etc/GMT+8", "Etc/GMT+8"),
        ("Local", "local"),
    ] {
        assert_eq!(text.parse::<Zone>().unwrap().to_string(), expected);
    }
}

#[test]
fn placeholders_nest_and_cannot_loop() {
    let resolve = |text| {
        let settings = [("a", "1"), ("b", "${a}2"), ("loop", "${loop}")];
        let mut lookup = |key: &str| settings.iter().find(|s| s.0 == key).map(|s| s.1.to_owned());
        placeholder::resolve(text, &mut lookup).map_err(|error| error.to_string())
    };
    assert_eq!(resolve("0 ${b} ${x:${y:+05:30}}").unwrap(), "0 12 +05:30");
    assert!(resolve("${x}").unwrap_err().contains("`x` has no value"));
    assert!(resolve("${loop}").unwrap_err().contains("refers to itself"));
    assert!(resolve("${a").unwrap_err().contains("closing"));
}

#[test]
fn back_off_grows_to_its_cap() {
    let seconds = Duration::from_secs;
    let retry = Retry::times(5000).multiplier(2.0).jitter(seconds(2)).max_delay(seconds(10));
    let waits =
        [1, 2, 3, 4, 5, 5000].map(|attempt| retry.back_off(attempt, 0.5).unwrap().as_secs());
    assert_eq!(waits, [2, 3, 5, 9, 9, 9]);
    assert_eq!(retry.back_off(5001, 0.5), None);
    assert_eq!(retry.delay(seconds(0)).back_off(5000, 0.0), Some(seconds(0)));
}

#[test]
fn schedules_that_other_libraries_got_wrong() {
    use Dst::{Once, WallClock};
    #[rustfmt::skip]
    let cases = [
        ("0 0 9 * * *", "Europe/Dublin", Once, "2025-10-24T12:00", "2025-10-25T08:00 2025-10-26T09:00"),
        ("0 0 */2 * * *", "Africa/Cairo", Once, "2025-04-24T20:00", "2025-04-24T22:00 2025-04-24T23:00 2025-04-25T01:00"),
        ("0 0 */2 * * *", "Africa/Cairo", WallClock, "2025-04-24T20:00", "2025-04-24T23:00"),
        ("0 30 2 * * *", "Europe/Zurich", Once, "2022-03-26T23:00", "2022-03-27T01:00 2022-03-28T00:30"),
        ("0 30 2 * * *", "Europe/Zurich", WallClock, "2022-03-26T23:00", "2022-03-28T00:30"),
        ("0 5 0 * * *", "Europe/Amsterdam", Once, "2021-03-28T00:00", "2021-03-28T22:05"),
        ("0 5 0 * * *", "Europe/Paris", Once, "2019-10-26T23:05", "2019-10-27T23:05"),
        ("0 0 2 * * *", "America/New_York", Once, "2025-03-09T06:30", "2025-03-09T07:00 2025-03-10T06:00"),
        ("0 30 1 * * *", "America/New_York", Once, "2025-11-02T04:00", "2025-11-02T05:30 2025-11-03T06:30"),
        ("0 */30 * * * *", "Australia/Melbourne", Once, "2024-04-06T14:59", "2024-04-06T15:00 2024-04-06T15:30 2024-04-06T16:00 2024-04-06T16:30 2024-04-06T17:00"),
        ("@midnight", "Asia/Kolkata", Once, "2026-01-01T00:00", "2026-01-01T18:30"),
        ("0 0 7 * * 1-5", "UTC", Once, "2026-05-08T07:00", "2026-05-11T07:00"),
        ("0\t0 7 * * sunday", "UTC", Once, "2026-05-08T07:00", "2026-05-10T07:00"),
        ("0 0 0 15-21 3 FRI", "UTC", Once, "2024-01-01T00:00", "2024-03-15T00:00 2025-03-21T00:00"),
        ("0 0 0 29 2 *", "UTC", Once, "2096-03-01T00:00", "2104-02-29T00:00"),
    ];
    let utc = |text: &str| DateTime::parse_from_rfc3339(&format!("{text}:00Z")).unwrap();
    for (text, zone, dst, after, expected) in cases {
        let cron = text.parse::<Cron>().unwrap().with_dst(dst);
        let mut at = utc(after).with_timezone(&zone.parse::<Tz>().unwrap());
        for next in expected.split(' ') {
            at = cron.next_after(&at).unwrap();
            assert_eq!(at, utc(next), "{text} {zone}");
        }
    }
}
