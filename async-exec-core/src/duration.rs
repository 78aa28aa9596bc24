use std::time::Duration;

use crate::ParseError;

const MAX_LENGTH: usize = 128;

/// A limit of a century keeps every sum of a duration and a point in time far from overflow.
pub(crate) const LONGEST: Duration = Duration::from_secs(36_525 * 86_400);

/// Reads a duration: a bare number of milliseconds (`500`), numbers with units (`30s`, `1h 30m`,
/// `1.5s`, `2 hours`) or ISO-8601 (`PT15M`). Letter case is ignored, so `5M` is five minutes.
///
/// ```
/// # use async_exec_core::parse_duration;
/// assert_eq!(parse_duration("1h30m")?.as_secs(), 5400);
/// # Ok::<(), async_exec_core::ParseError>(())
/// ```
///
/// # Errors
///
/// Refuses negative durations, months and years, more than a century, and more than 128 bytes.
pub fn parse_duration(text: &str) -> Result<Duration, ParseError> {
    ParseError::check_length("the duration", text, MAX_LENGTH)?;
    let invalid = |why: &str| ParseError::new(format!("`{text}` is not a valid duration: {why}"));
    let lower = text.trim().to_ascii_lowercase();
    if lower.contains('-') {
        return Err(invalid("it cannot be negative"));
    }
    let unsigned = lower.strip_prefix('+').unwrap_or(&lower);
    let with_units = if let Some(iso) = unsigned.strip_prefix('p') {
        iso_as_units(iso)
            .ok_or_else(|| invalid("ISO-8601 takes days to seconds, such as `P1DT2H30M`"))?
    } else if !unsigned.is_empty() && unsigned.bytes().all(|byte| byte.is_ascii_digit()) {
        format!("{unsigned}ms")
    } else {
        unsigned.to_owned()
    };
    let mut units = with_units.split(|c: char| !c.is_alphabetic());
    if units.any(|unit| unit.starts_with("mo") || unit.starts_with('y')) {
        return Err(invalid("months and years vary in length; use days, or a cron schedule"));
    }
    // humantime would read `1 5s` as 15 seconds.
    let words: Vec<&str> = with_units.split_whitespace().collect();
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    if words.windows(2).any(|pair| pair[0].ends_with(in_number) && pair[1].starts_with(in_number)) {
        return Err(invalid("each number needs a unit"));
    }
    match humantime::parse_duration(&with_units) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) | Err(humantime::DurationError::NumberOverflow) => {
            Err(invalid("it must be whole nanoseconds, and at most 100 years"))
        }
        Err(_) => Err(invalid(
            "write a number and a unit (ns, us, ms, s, m, h, d), such as `30s` or `1h30m`",
        )),
    }
}

/// Returns text that [`parse_duration`] reads back. humantime alone would count in months and years.
pub fn format_duration(duration: Duration) -> String {
    let days = duration.as_secs() / 86_400;
    let rest = duration - Duration::from_secs(days * 86_400);
    match (days, humantime::format_duration(rest)) {
        (0, time) => time.to_string(),
        _ if rest.is_zero() => format!("{days}d"),
        (_, time) => format!("{days}d {time}"),
    }
}

/// `2dt3h4,5s` becomes `2d3h4.5s`. An `m` before the `t` would be months, and is refused.
fn iso_as_units(iso: &str) -> Option<String> {
    let (date, time) = iso.split_once('t').unwrap_or((iso, ""));
    let units = |part: &str| part.replace(|c: char| c.is_ascii_digit() || c == '.' || c == ',', "");
    let valid = matches!(units(date).as_str(), "" | "d")
        && matches!(units(time).as_str(), "" | "h" | "m" | "s" | "hm" | "hs" | "ms" | "hms")
        && !time.contains("ms")
        && !date.ends_with(|c: char| c != 'd')
        && iso.ends_with(['d', 'h', 'm', 's']);
    valid.then(|| format!("{date}{time}").replace(',', "."))
}
