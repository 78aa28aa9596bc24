#[cfg(feature = "zone-rules")]
pub(crate) mod rules;

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, FixedOffset, Offset, TimeZone, Utc};
use chrono_tz::{TZ_VARIANTS, Tz};

use crate::{ParseError, suggest};

const MAX_LENGTH: usize = 64;

/// The time zone of a cron schedule. The default is UTC.
///
/// A zone parses from an IANA name in any letter case (`Europe/Berlin`), `UTC`, an offset east of
/// Greenwich (`+05:30`, `GMT+8`), or `local` for the host's zone. A name stands for the rules of
/// the instance that runs the schedule, even if it came from a `chrono_tz::Tz`.
#[derive(Clone, Copy, Debug)]
pub struct Zone(Kind);

#[derive(Clone, Copy, Debug)]
enum Kind {
    /// The zone follows chrono-tz's rules.
    Listed(Tz),
    #[cfg(feature = "zone-rules")]
    Loaded(&'static rules::Loaded),
    Fixed(FixedOffset),
    Local,
}

impl Zone {
    fn name(self) -> Option<&'static str> {
        match self.0 {
            Kind::Listed(zone) => Some(zone.name()),
            #[cfg(feature = "zone-rules")]
            Kind::Loaded(zone) => Some(&zone.name),
            Kind::Fixed(_) | Kind::Local => None,
        }
    }

    #[doc(hidden)]
    pub fn offset_at(self, unix_seconds: i64) -> Option<i64> {
        let time = || Some(DateTime::from_timestamp(unix_seconds, 0)?.naive_utc());
        let offset = match self.0 {
            Kind::Listed(zone) => zone.offset_from_utc_datetime(&time()?).fix(),
            #[cfg(feature = "zone-rules")]
            Kind::Loaded(zone) => zone.offset_at(unix_seconds)?,
            Kind::Fixed(offset) => offset,
            Kind::Local => unreachable!("`local` is resolved when a job is added"),
        };
        Some(offset.local_minus_utc().into())
    }
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        match (self.0, other.0) {
            (Kind::Fixed(one), Kind::Fixed(other)) => one == other,
            (Kind::Local, Kind::Local) => true,
            _ => self.name().is_some() && self.name() == other.name(),
        }
    }
}

impl Eq for Zone {}

impl Default for Zone {
    fn default() -> Self {
        Self(Kind::Fixed(Utc.fix()))
    }
}

impl From<Tz> for Zone {
    fn from(zone: Tz) -> Self {
        Self(Kind::Listed(zone))
    }
}

impl From<FixedOffset> for Zone {
    fn from(offset: FixedOffset) -> Self {
        Self(Kind::Fixed(offset))
    }
}

impl FromStr for Zone {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        ParseError::check_length("the zone", text, MAX_LENGTH)?;
        let name = text.trim();
        let upper = name.to_ascii_uppercase();
        let offset = ["UTC", "GMT", "UT"].iter().find_map(|prefix| upper.strip_prefix(prefix));
        let offset = offset.unwrap_or(&upper);
        if upper == "LOCAL" {
            Ok(Self(Kind::Local))
        } else if upper == "Z" || (offset.is_empty() && !upper.is_empty()) {
            Ok(Self::default())
        } else if offset.starts_with(['+', '-']) {
            parse_offset(offset).map(Self::from).ok_or_else(|| {
                ParseError::new(format!(
                    "`{name}` is not a valid offset: write one such as `+05:30`, within 18 hours"
                ))
            })
        } else {
            named(name).ok_or_else(|| unknown(name))
        }
    }
}

fn listed(name: &str) -> Option<Zone> {
    TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(name)).map(|&zone| zone.into())
}

/// The rules are chosen later, so a name that any of them has is valid.
fn named(name: &str) -> Option<Zone> {
    let zone = listed(name);
    #[cfg(feature = "zone-rules")]
    let zone = zone.or_else(|| rules::newer_zone(name));
    zone
}

fn parse_offset(signed: &str) -> Option<FixedOffset> {
    let (sign, digits) = signed.split_at(1);
    if !digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b':') {
        return None;
    }
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() > 2 => digits.split_at(digits.len() - 2),
        None => (digits, "00"),
    };
    let minutes = minutes.parse::<u8>().ok().filter(|&value| minutes.len() == 2 && value < 60)?;
    let seconds = i32::from(hours.parse::<u8>().ok()?) * 3600 + i32::from(minutes) * 60;
    FixedOffset::east_opt(if sign == "-" { -seconds } else { seconds })
        .filter(|_| seconds <= 18 * 3600)
}

fn unknown(name: &str) -> ParseError {
    if name.parse::<u32>().is_ok() {
        let why = "an offset needs its sign, and in YAML quotes: `\"+05:30\"`";
        return ParseError::new(format!("unknown time zone `{name}`; {why}"));
    }
    let names = || TZ_VARIANTS.iter().map(|zone| zone.name());
    let city = format!("/{}", suggest::relaxed(&name.replace(' ', "")));
    let hint = names()
        .find(|zone| suggest::relaxed(zone).ends_with(&city))
        .and_then(|zone| suggest::did_you_mean(zone, [zone]))
        .or_else(|| suggest::did_you_mean(name, names()))
        .unwrap_or_else(|| {
            "; write a name such as `Europe/Berlin`, `UTC`, `+05:30` or `local`".into()
        });
    ParseError::new(format!("unknown time zone `{name}`{hint}"))
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Kind::Fixed(offset) if offset == Utc.fix() => f.write_str("UTC"),
            Kind::Fixed(offset) => offset.fmt(f),
            _ => f.write_str(self.name().unwrap_or("local")),
        }
    }
}
