mod calendar;
mod parse;
mod search;

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, Offset, TimeZone};

use self::calendar::Fields;
use crate::ParseError;

/// A cron expression in Spring's dialect: second, minute, hour, day of month, month, day of week.
///
/// Fields take lists, ranges, steps and names. The day of month also takes `?`, `L`, `L-n`, `nW`
/// and `LW`, and the day of week `?`, `dL` and `d#n`; both day fields must match. `@yearly`,
/// `@monthly`, `@weekly`, `@daily` and `@hourly` stand for whole expressions. The text may be
/// 1,024 bytes long.
///
/// ```
/// # use async_exec_core::Cron;
/// use chrono::{TimeZone, Utc};
///
/// let last_friday: Cron = "0 0 17 * * FRIL".parse()?;
/// let new_year = Utc.with_ymd_and_hms(2027, 1, 1, 0, 0, 0).unwrap();
/// assert_eq!(last_friday.next_after(&new_year).unwrap().to_string(), "2027-01-29 17:00:00 UTC");
/// # Ok::<(), async_exec_core::ParseError>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Cron {
    text: Box<str>,
    fields: Fields,
    dst: Dst,
}

/// What a cron schedule does when the clocks change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dst {
    /// Each matching wall time runs once: a repeated one at its first occurrence, and skipped
    /// ones together when the gap ends. An expression that matches all 24 hours follows
    /// [`WallClock`](Self::WallClock) instead.
    #[default]
    Once,
    /// Spring's rule: every instant whose wall clock matches, so a run can be skipped or doubled.
    WallClock,
}

impl Cron {
    /// Chooses the rule for clock changes.
    #[must_use]
    pub fn with_dst(mut self, dst: Dst) -> Self {
        self.dst = dst;
        self
    }

    /// Returns the first time strictly after `after` that matches, in `after`'s zone, or `None` if
    /// the expression never fires again.
    pub fn next_after<Z: TimeZone>(&self, after: &DateTime<Z>) -> Option<DateTime<Z>> {
        let (zone, start) = (after.timezone(), after.timestamp());
        let offset_at = |seconds: i64| {
            let offset = if seconds == start {
                after.offset().fix()
            } else {
                let time = DateTime::from_timestamp(seconds, 0)?.naive_utc();
                zone.offset_from_utc_datetime(&time).fix()
            };
            Some(i64::from(offset.local_minus_utc()))
        };
        let next = self.next_second(start, offset_at)?;
        Some(DateTime::from_timestamp(next, 0)?.with_timezone(&zone))
    }

    /// Does what [`next_after`](Self::next_after) does, in a [`Zone`](crate::Zone) under the
    /// bundled rules, which can be newer than those of `chrono_tz`.
    ///
    /// # Errors
    ///
    /// The zone is the host's and that is unknown, or the bundled rules lack it.
    #[cfg(feature = "zone-rules")]
    pub fn next_in<Z: TimeZone>(
        &self,
        zone: crate::Zone,
        after: &DateTime<Z>,
    ) -> Result<Option<DateTime<chrono::FixedOffset>>, ParseError> {
        let zone = crate::ZoneRules::Bundled.apply(zone)?;
        let next = self.next_second(after.timestamp(), |at| zone.offset_at(at));
        Ok(next.and_then(|next| {
            let offset = chrono::FixedOffset::east_opt(zone.offset_at(next)?.try_into().ok()?)?;
            Some(DateTime::from_timestamp(next, 0)?.with_timezone(&offset))
        }))
    }

    /// A schedule that never fires parses, but is a mistake on a job.
    #[doc(hidden)]
    pub fn check_fires(&self) -> Result<(), ParseError> {
        self.fields.first_match_from(0).map(drop).ok_or_else(|| {
            ParseError::new(format!(
                "`{self}` never fires: no date matches its day-of-month, month and day-of-week \
                 fields together; use `-` to switch a job off"
            ))
        })
    }
}

impl FromStr for Cron {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let fields = parse::fields(text)?;
        Ok(Self { text: text.trim().into(), fields, dst: Dst::default() })
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cron").field(&self.text).field(&self.dst).finish()
    }
}
