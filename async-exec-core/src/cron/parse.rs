//! Text to bit masks. The `cron` crate expands plain ranges and steps; names, Spring's weekday
//! numbers, oversized steps and `L`, `W` and `#` are translated here first.

use cron::{Schedule, TimeUnitSpec};

use super::calendar::Fields;
use crate::{ParseError, suggest};

const MAX_LENGTH: usize = 1024;

const MACROS: [(&str, &str); 7] = [
    ("@yearly", "0 0 0 1 1 *"),
    ("@annually", "0 0 0 1 1 *"),
    ("@monthly", "0 0 0 1 * *"),
    ("@weekly", "0 0 0 * * 0"),
    ("@daily", "0 0 0 * * *"),
    ("@midnight", "0 0 0 * * *"),
    ("@hourly", "0 0 * * * *"),
];

struct Field {
    name: &'static str,
    min: u32,
    max: u32,
    /// Names of the values from 1 up. The first three letters do as well.
    names: &'static [&'static str],
    other_forms: &'static str,
}

const SECOND: Field = Field { name: "second", min: 0, max: 59, names: &[], other_forms: "" };
const MINUTE: Field = Field { name: "minute", ..SECOND };
const HOUR: Field = Field { name: "hour", max: 23, ..SECOND };
const DAY: Field = Field {
    name: "day-of-month",
    min: 1,
    max: 31,
    names: &[],
    other_forms: ", `?`, `L`, `L-3`, `15W` or `LW`",
};
const MONTH: Field = Field {
    name: "month",
    min: 1,
    max: 12,
    names: &[
        "JANUARY",
        "FEBRUARY",
        "MARCH",
        "APRIL",
        "MAY",
        "JUNE",
        "JULY",
        "AUGUST",
        "SEPTEMBER",
        "OCTOBER",
        "NOVEMBER",
        "DECEMBER",
    ],
    other_forms: " or JAN-DEC",
};
const WEEKDAY: Field = Field {
    name: "day-of-week",
    min: 0,
    max: 7,
    names: &["MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY"],
    other_forms: " (0 and 7 are Sunday), MON-SUN, `?`, `5L` or `FRI#2`",
};

pub(super) fn fields(text: &str) -> Result<Fields, ParseError> {
    ParseError::check_length("the cron expression", text, MAX_LENGTH)?;
    let text = text.trim();
    if text.starts_with('@') {
        return match MACROS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
            Some((_, expansion)) => fields(expansion),
            None => {
                let hint = suggest::hint(text, &MACROS.map(|(name, _)| name));
                Err(ParseError::new(format!("unknown cron shorthand `{text}`{hint}")))
            }
        };
    }
    let parts: Vec<&str> = text.split_whitespace().collect();
    let &[second, minute, hour, day, month, weekday] = parts.as_slice() else {
        return Err(wrong_field_count(&parts));
    };
    let mut fields = Fields {
        seconds: SECOND.mask(second)?,
        minutes: MINUTE.mask(minute)?,
        hours: HOUR.mask(hour)?,
        months: MONTH.mask(month)?,
        ..Fields::default()
    };
    DAY.each_item(any_day(day), |item| add_day(&mut fields, item))?;
    WEEKDAY.each_item(any_day(weekday), |item| add_weekday(&mut fields, item))?;
    Ok(fields)
}

fn wrong_field_count(parts: &[&str]) -> ParseError {
    let fix = match parts.len() {
        5 => format!("; put the seconds first: `0 {}`", parts.join(" ")),
        7 => format!("; there is no year field: `{}`", parts[..6].join(" ")),
        _ => String::new(),
    };
    ParseError::new(format!(
        "a cron expression has 6 fields (second, minute, hour, day of month, month, day of week), \
         but this one has {}{fix}",
        parts.len()
    ))
}

fn any_day(field: &str) -> &str {
    if field == "?" { "*" } else { field }
}

fn add_day(fields: &mut Fields, item: &str) -> Option<()> {
    if item == "L" {
        fields.days_before_last |= 1;
    } else if item == "LW" {
        fields.last_workday = true;
    } else if let Some(days) = item.strip_prefix("L-") {
        // No month is long enough for more than 30, so that never matches, as in Spring.
        fields.days_before_last |= 1 << number(days).filter(|&days| days > 0)?.min(31);
    } else if let Some(day) = item.strip_suffix('W') {
        fields.workday_nearest |= 1 << DAY.value(day)?;
    } else {
        fields.days |= DAY.expand(item)?;
    }
    Some(())
}

fn add_weekday(fields: &mut Fields, item: &str) -> Option<()> {
    if let Some(weekday) = item.strip_suffix('L') {
        fields.last_weekdays |= 1 << (WEEKDAY.value(weekday)? % 7);
    } else if let Some((weekday, nth)) = item.split_once('#') {
        let week = number(nth)?.checked_sub(1)?.min(5);
        fields.nth_weekdays |= 1 << (week * 7 + WEEKDAY.value(weekday)? % 7);
    } else {
        let mask = WEEKDAY.expand(item)?;
        fields.weekdays |= (mask | mask >> 7) & 0x7f;
    }
    Some(())
}

fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

impl Field {
    fn mask(&self, text: &str) -> Result<u64, ParseError> {
        let mut mask = 0;
        self.each_item(text, |item| self.expand(item).map(|bits| mask |= bits))?;
        Ok(mask)
    }

    fn each_item(
        &self,
        text: &str,
        mut add: impl FnMut(&str) -> Option<()>,
    ) -> Result<(), ParseError> {
        let Self { name, min, max, other_forms, .. } = self;
        text.split(',').try_for_each(|item| {
            add(&item.to_ascii_uppercase()).ok_or_else(|| {
                let shown = if item.is_empty() { text } else { item };
                ParseError::new(format!(
                    "`{shown}` is not valid in the {name} field of a cron expression: values are \
                     {min}-{max}{other_forms}; a range runs upwards, and a step is at least 1"
                ))
            })
        })
    }

    fn value(&self, text: &str) -> Option<u32> {
        let named = (1..).zip(self.names).find(|(_, name)| **name == text || &name[..3] == text);
        let value = named.map(|(value, _)| value).or_else(|| number(text))?;
        (self.min..=self.max).contains(&value).then_some(value)
    }

    /// Returns the values of `*`, `a`, `a-b`, or one of those with a `/step`.
    fn expand(&self, item: &str) -> Option<u64> {
        let is_weekday = self.name == WEEKDAY.name;
        let (range, step) = item.split_once('/').map_or((item, None), |(a, b)| (a, Some(b)));
        let (first, last) = match range.split_once('-') {
            // Spring counts weekday steps from Monday, and lets Sunday open a range.
            None if range == "*" => (if is_weekday { 1 } else { self.min }, self.max),
            Some((first, last)) if is_weekday => (self.value(first)? % 7, self.value(last)?),
            Some((first, last)) => (self.value(first)?, self.value(last)?),
            None if step.is_some() => (self.value(range)?, self.max),
            None => return Some(1 << self.value(range)?),
        };
        let step = step.map_or(Some(1), number)?;
        if step > SECOND.max {
            return (first <= last).then_some(1 << first);
        }
        // Every field's values fit in the seconds field, which has no numbering quirks.
        let schedule: Schedule = format!("{first}-{last}/{step} * * * * *").parse().ok()?;
        Some(schedule.seconds().iter().fold(0, |mask, value| mask | 1 << value))
    }
}
