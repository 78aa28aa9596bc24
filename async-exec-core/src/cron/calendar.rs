//! Matching on a plain calendar, with no zone. Times are seconds since 1970-01-01 00:00.

use chrono::{DateTime, Datelike, NaiveDate, NaiveTime};

pub(super) const DAY: i64 = 86_400;

/// The rarest date that can be asked for, a 29 February on a given weekday, recurs in 40 years.
const YEARS_TO_SEARCH: i32 = 41;

/// Bit `n` of a mask stands for the value `n`. Weekdays count from Sunday as 0.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Fields {
    pub(super) seconds: u64,
    pub(super) minutes: u64,
    pub(super) hours: u64,
    pub(super) months: u64,
    pub(super) days: u64,
    /// `L` is bit 0, and `L-n` bit `n`.
    pub(super) days_before_last: u32,
    /// `nW` is bit `n`.
    pub(super) workday_nearest: u32,
    /// The expression has `LW`.
    pub(super) last_workday: bool,
    pub(super) weekdays: u64,
    /// `dL` is bit `d`.
    pub(super) last_weekdays: u8,
    /// `d#n` is bit `7 * (n - 1) + d`.
    pub(super) nth_weekdays: u64,
}

fn lowest_from(mask: u64, from: u32) -> Option<u32> {
    let rest = mask >> from;
    (rest != 0).then(|| from + rest.trailing_zeros())
}

fn bits(mask: u64) -> impl Iterator<Item = u32> {
    std::iter::successors(lowest_from(mask, 0), move |&bit| lowest_from(mask, bit + 1))
}

impl Fields {
    pub(super) fn first_match_from(&self, from: i64) -> Option<i64> {
        let date = DateTime::from_timestamp(from, 0)?.date_naive();
        let second_of_day = from.rem_euclid(DAY);
        let time_today = self.first_time_from(second_of_day as u32);
        let (mut year, mut month) = (date.year(), date.month());
        let mut day = date.day() + u32::from(time_today.is_none());
        while year <= date.year() + YEARS_TO_SEARCH {
            match lowest_from(self.months, month) {
                None => (year, month, day) = (year + 1, 1, 1),
                Some(later) if later > month => (month, day) = (later, 1),
                Some(_) => {
                    let first = NaiveDate::from_ymd_opt(year, month, 1)?;
                    let Some(found) = lowest_from(self.days_in(first), day) else {
                        (month, day) = (month + 1, 1);
                        continue;
                    };
                    let found = first.with_day(found)?;
                    let time = if found == date { time_today } else { self.first_time_from(0) };
                    let midnight = found.and_time(NaiveTime::MIN).and_utc().timestamp();
                    return Some(midnight + i64::from(time?));
                }
            }
        }
        None
    }

    fn first_time_from(&self, from: u32) -> Option<u32> {
        let (hour, minute, second) = (from / 3600, from / 60 % 60, from % 60);
        let first_second = self.seconds.trailing_zeros();
        if self.hours >> hour & 1 == 1 {
            if self.minutes >> minute & 1 == 1
                && let Some(second) = lowest_from(self.seconds, second)
            {
                return Some(hour * 3600 + minute * 60 + second);
            }
            if let Some(minute) = lowest_from(self.minutes, minute + 1) {
                return Some(hour * 3600 + minute * 60 + first_second);
            }
        }
        let hour = lowest_from(self.hours, hour + 1)?;
        Some(hour * 3600 + self.minutes.trailing_zeros() * 60 + first_second)
    }

    /// Returns the days of the month that begins on `first` which match both day fields.
    fn days_in(&self, first: NaiveDate) -> u64 {
        let last = u32::from(first.num_days_in_month());
        let first_weekday = first.weekday().num_days_from_sunday();
        let weekday_of = |day: u32| (first_weekday + day - 1) % 7;
        let first_on = |weekday: u32| 1 + (weekday + 7 - first_weekday) % 7;

        let mut by_date = self.days;
        for before in bits(self.days_before_last.into()) {
            by_date |= 1 << last.saturating_sub(before);
        }
        for day in bits(self.workday_nearest.into()).filter(|&day| day <= last) {
            by_date |= 1
                << match weekday_of(day) {
                    6 if day == 1 => 3,
                    6 => day - 1,
                    // As in Spring, a Sunday that ends the month has no match.
                    0 => day + 1,
                    _ => day,
                };
        }
        if self.last_workday {
            by_date |= 1 << (last - [2, 0, 0, 0, 0, 0, 1][weekday_of(last) as usize]);
        }

        const EVERY_SEVENTH_BIT: u64 = 0x8_1020_4081;
        let mut by_weekday = (self.weekdays * EVERY_SEVENTH_BIT) >> first_weekday << 1;
        for weekday in bits(self.last_weekdays.into()) {
            by_weekday |= 1 << (last - (last - first_on(weekday)) % 7);
        }
        for bit in bits(self.nth_weekdays) {
            by_weekday |= 1 << (first_on(bit % 7) + bit / 7 * 7);
        }
        by_date & by_weekday & ((2 << last) - 2)
    }
}
