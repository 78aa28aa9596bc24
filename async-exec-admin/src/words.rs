//! Numbers and times, short enough to take in at a glance.

use std::time::Duration;

use chrono::{DateTime, Utc};

/// Formats a duration in its two largest units: `850ms`, `12s`, `3h 5m`.
pub(crate) fn span(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let pair = |major, unit, minor, small_unit| match minor {
        0 => format!("{major}{unit}"),
        _ => format!("{major}{unit} {minor}{small_unit}"),
    };
    match seconds {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{seconds}s"),
        60..3600 => pair(seconds / 60, "m", seconds % 60, "s"),
        3600..86_400 => pair(seconds / 3600, "h", seconds % 3600 / 60, "m"),
        _ => pair(seconds / 86_400, "d", seconds % 86_400 / 3600, "h"),
    }
}

pub(crate) fn relative(time: DateTime<Utc>, now: DateTime<Utc>) -> String {
    let seconds = (time - now).num_seconds();
    let distance = span(Duration::from_secs(seconds.unsigned_abs()));
    match seconds {
        0 => "now".to_owned(),
        1.. => format!("in {distance}"),
        _ => format!("{distance} ago"),
    }
}

/// Formats a number with commas between the thousands.
pub(crate) fn number(value: impl Into<u64>) -> String {
    let mut digits = value.into().to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

pub(crate) fn size(value: usize) -> String {
    number(value as u64)
}

pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_in_thousands() {
        let shown = [0_u64, 999, 1000, 123_456, 1_234_567].map(number);
        assert_eq!(shown, ["0", "999", "1,000", "123,456", "1,234,567"]);
    }

    #[test]
    fn spans_keep_two_units() {
        let shown = [850, 59_999, 60_000, 3_725_000, 90_000_000]
            .map(|millis| span(Duration::from_millis(millis)));
        assert_eq!(shown, ["850ms", "59s", "1m", "1h 2m", "1d 1h"]);
    }
}
