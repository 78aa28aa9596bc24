//! The options of the attributes. The macros check literals with these parsers and rules, and the
//! runtime applies the same ones to what constants, placeholders and settings supply.

mod table;

use std::ops::RangeInclusive;
use std::time::Duration;

pub use self::table::{Kind, Place, Spec, TABLE};
use crate::{Cron, Dst, Misfire, Overlap, ParseError, Zone, parse_duration, suggest};

/// The largest limit or queue capacity that can be given as a number.
pub const MAX_COUNT: usize = 1_000_000_000;

/// The range is narrow, since a worker polls each priority that is in use.
pub const PRIORITIES: RangeInclusive<i32> = -1000..=1000;

/// A store keeps a row for each start in the window, and counts them at each claim.
const MAX_STARTS: usize = 100_000;

/// A limit on the number of starts in any window of this length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub starts: usize,
    pub window: Duration,
}

/// A trigger has at most one of these.
pub const CADENCES: &[&str] = &["cron", "fixed_rate", "fixed_delay"];

impl Kind {
    pub fn check(self, text: &str) -> Result<(), ParseError> {
        match self {
            Self::Cron => cron(text).map(drop),
            Self::Zone => text.parse::<Zone>().map(drop),
            Self::Dst => dst(text).map(drop),
            Self::Overlap => overlap(text).map(drop),
            Self::Misfire => misfire(text).map(drop),
            Self::Period => period(text).map(drop),
            Self::Duration => parse_duration(text).map(drop),
            Self::Limit => limit(text).map(drop),
            Self::Count => count(text).map(drop),
            Self::Priority => priority(text).map(drop),
            Self::Rate => rate(text).map(drop),
            Self::Multiplier => multiplier(text).map(drop),
            Self::Flag => flag(text).map(drop),
            Self::LockName => lock_name(text).map(drop),
            Self::Name | Self::Function | Self::Path => name(text).map(drop),
        }
    }
}

/// Checks which options of one trigger stand together. The error names the guilty option, if any.
pub fn check_trigger(given: &[&str]) -> Result<(), (Option<usize>, String)> {
    let position = |option: &str| given.iter().position(|name| *name == option);
    let mut cadences = given.iter().filter(|name| CADENCES.contains(name));
    let cadence = cadences.next();
    if let (Some(first), Some(second)) = (cadence, cadences.next()) {
        let why = format!(
            "`{first}` and `{second}` are two triggers; keep one, or repeat the attribute for each"
        );
        return Err((position(second), why));
    }
    if cadence == Some(&"cron") {
        let why = "`initial_delay` does not apply to `cron`; remove it, or use `run_on_start`";
        return position("initial_delay").map_or(Ok(()), |at| Err((Some(at), why.into())));
    }
    if cadence.is_none() && position("initial_delay").is_none() {
        let why = "a job needs one of `cron`, `fixed_rate` or `fixed_delay`, or `initial_delay` \
                   alone to run once";
        return Err((None, why.into()));
    }
    match position("zone").or(position("dst")) {
        Some(at) => Err((Some(at), format!("`{}` applies only to `cron`; remove it", given[at]))),
        None => Ok(()),
    }
}

/// `None` is `-`, which switches the trigger off.
pub fn cron(text: &str) -> Result<Option<Cron>, ParseError> {
    if text.trim() == "-" {
        return Ok(None);
    }
    let cron: Cron = text.parse()?;
    cron.check_fires()?;
    Ok(Some(cron))
}

pub fn period(text: &str) -> Result<Duration, ParseError> {
    Some(parse_duration(text)?).filter(|duration| !duration.is_zero()).ok_or_else(|| {
        ParseError::new(format!("`{text}` is zero; write a longer duration, such as `1s`"))
    })
}

pub fn count(text: &str) -> Result<usize, ParseError> {
    whole_number(text, 0)
}

pub fn limit(text: &str) -> Result<usize, ParseError> {
    whole_number(text, 1)
}

fn whole_number(text: &str, least: usize) -> Result<usize, ParseError> {
    let number = text.trim().parse().ok().filter(|number| (least..=MAX_COUNT).contains(number));
    number.ok_or_else(|| {
        ParseError::new(format!("`{text}` is not a whole number from {least} to {MAX_COUNT}"))
    })
}

pub fn priority(text: &str) -> Result<i32, ParseError> {
    text.trim().parse().ok().filter(|priority| PRIORITIES.contains(priority)).ok_or_else(|| {
        let (lowest, highest) = PRIORITIES.into_inner();
        ParseError::new(format!("`{text}` is not a whole number from {lowest} to {highest}"))
    })
}

/// Parses a rate such as `100/1m` or `100/m`.
pub fn rate(text: &str) -> Result<Rate, ParseError> {
    ParseError::check_length("the rate", text, 255)?;
    let invalid = |why: String| ParseError::new(format!("`{text}` is not a valid rate: {why}"));
    let Some((starts, window)) = text.split_once('/') else {
        return Err(invalid("write a count and a window, such as `100/1m`".into()));
    };
    let starts = starts.trim().parse().ok().filter(|starts| (1..=MAX_STARTS).contains(starts));
    let starts =
        starts.ok_or_else(|| invalid(format!("its count must be from 1 to {MAX_STARTS}")))?;
    let window = window.trim();
    if window.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(invalid("its window needs a unit, as in `100/60s`".into()));
    }
    let is_bare_unit = window.bytes().all(|byte| byte.is_ascii_alphabetic());
    let window = if is_bare_unit { period(&format!("1{window}")) } else { period(window) };
    Ok(Rate { starts, window: window.map_err(|why| invalid(why.to_string()))? })
}

pub fn multiplier(text: &str) -> Result<f64, ParseError> {
    let factor = text.trim().parse().ok().filter(|factor| (1.0..f64::INFINITY).contains(factor));
    factor.ok_or_else(|| ParseError::new(format!("the multiplier `{text}` must be 1 or more")))
}

pub fn flag(text: &str) -> Result<bool, ParseError> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "on" | "yes" | "1" => Ok(true),
        "false" | "off" | "no" | "0" => Ok(false),
        _ => Err(ParseError::new(format!("`{text}` is neither `true` nor `false`"))),
    }
}

pub fn name(text: &str) -> Result<String, ParseError> {
    ParseError::check_length("the name", text, 255)?;
    if text.trim().is_empty() || text.contains(char::is_control) {
        return Err(ParseError::new("a name cannot be empty or hold control characters"));
    }
    Ok(text.trim().to_owned())
}

/// ShedLock's table has room for 64 characters.
pub fn lock_name(text: &str) -> Result<String, ParseError> {
    ParseError::check_length("the lock's name", text, 64)?;
    name(text)
}

pub fn dst(text: &str) -> Result<Dst, ParseError> {
    choice(text, &[("once", Dst::Once), ("wall_clock", Dst::WallClock)])
}

pub fn overlap(text: &str) -> Result<Overlap, ParseError> {
    choice(text, &[("skip", Overlap::Skip), ("queue", Overlap::Queue), ("allow", Overlap::Allow)])
}

pub fn misfire(text: &str) -> Result<Misfire, ParseError> {
    use Misfire::{CatchUp, RunOnce, Skip};
    choice(text, &[("run_once", RunOnce), ("skip", Skip), ("catch_up", CatchUp)])
}

pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, ParseError> {
    let typed = suggest::relaxed(text.trim());
    let chosen = choices.iter().find(|(name, _)| suggest::relaxed(name) == typed);
    chosen.map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
        ParseError::new(format!("unknown value `{text}`{}", suggest::hint(text, &names)))
    })
}
