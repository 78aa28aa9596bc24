//! Matching on a clock that changes. Times are Unix seconds, and a zone is a function from a time
//! to its offset. A zone is taken to change its offset at most once in 24 hours.

use super::calendar::DAY;
use super::{Cron, Dst};

const ALL_HOURS: u64 = (1 << 24) - 1;

/// Under `wall_clock` an expression can name only times that a gap swallows every year.
const HORIZON: i64 = 400 * 366 * DAY;

impl Cron {
    pub(crate) fn next_second(
        &self,
        after: i64,
        offset_at: impl Fn(i64) -> Option<i64>,
    ) -> Option<i64> {
        let once = self.dst == Dst::Once && self.fields.hours != ALL_HOURS;
        // Nothing up to `cursor` matches, and `offset` holds from there on, until a change.
        let (mut cursor, mut offset) = (after, offset_at(after)?);
        let mut wall = self.fields.first_match_from(cursor + offset + 1)?;
        if once && let Some(run) = run_for(wall, offset, &offset_at).filter(|&run| run > after) {
            return Some(run);
        }
        while cursor - after < HORIZON {
            let candidate = wall - offset;
            let probe = candidate.min(cursor + DAY);
            let later_offset = offset_at(probe)?;
            if later_offset != offset {
                // Where the clocks go forward, a match beyond the gap needs no search for its edge.
                let beyond_gap = wall - later_offset;
                if later_offset > offset
                    && (cursor + 1..=probe).contains(&beyond_gap)
                    && offset_at(beyond_gap)? == later_offset
                {
                    return Some(beyond_gap);
                }
                let change = first_change(cursor, probe, |time| offset_at(time) != Some(offset));
                if once && wall < change + later_offset {
                    return Some(change);
                }
                (cursor, offset) = (change - 1, later_offset);
            } else if probe < candidate {
                // No change of offset is large enough to bring the match two days closer.
                cursor = probe.max(candidate - 2 * DAY);
                offset = offset_at(cursor)?;
                if wall > cursor + offset {
                    continue;
                }
            } else if once && happened_before(wall, offset, &offset_at)? {
                cursor = candidate;
            } else {
                return Some(candidate);
            }
            wall = self.fields.first_match_from(cursor + offset + 1)?;
        }
        None
    }

    /// Returns how many ticks lie in `first..=until`, and the last of them. Whole days, hours and
    /// minutes are counted at once, so that a long suspend does not hold up the timer.
    pub(crate) fn count_ticks(
        &self,
        first: i64,
        until: i64,
        offset_at: impl Fn(i64) -> Option<i64> + Copy,
    ) -> (u64, i64) {
        let (mut count, mut last) = (0, first);
        let mut next = Some(first);
        while let Some(tick) = next.filter(|&tick| tick <= until) {
            let (ticks, end) = self.block_at(tick, until, offset_at).unwrap_or((1, tick));
            (count, last) = (count + ticks, end);
            next = (end < until).then(|| self.next_second(end, offset_at)).flatten();
        }
        (count, last)
    }

    /// Returns the size and last tick of the day, hour or minute that `tick` opens, if all of it is due.
    fn block_at(
        &self,
        tick: i64,
        until: i64,
        offset_at: impl Fn(i64) -> Option<i64>,
    ) -> Option<(u64, i64)> {
        let (seconds, minutes, hours) =
            (self.fields.seconds, self.fields.minutes, self.fields.hours);
        let lowest = |mask: u64| i64::from(mask.trailing_zeros());
        let spread = |mask: u64| i64::from(mask.ilog2()) - lowest(mask);
        if tick + spread(seconds) > until || tick == until {
            return None;
        }
        let offset = offset_at(tick)?;
        let wall = tick + offset;
        if wall % 60 != lowest(seconds) || self.fields.first_match_from(wall) != Some(wall) {
            return None;
        }
        let per_minute = u64::from(seconds.count_ones());
        let minute = (per_minute, tick + spread(seconds));
        let hour = (per_minute * u64::from(minutes.count_ones()), minute.1 + spread(minutes) * 60);
        let opens_hour = wall / 60 % 60 == lowest(minutes);
        let day = (hour.0 * u64::from(hours.count_ones()), hour.1 + spread(hours) * 3600);
        let opens_day = opens_hour && wall / 3600 % 24 == lowest(hours);
        let mut blocks = [opens_day.then_some(day), opens_hour.then_some(hour), Some(minute)]
            .into_iter()
            .flatten();
        blocks.find(|&(_, end)| end <= until && offset_at(end) == Some(offset))
    }
}

/// Returns when `wall` runs under `once`, if a few probes around the `guess`ed offset settle it.
fn run_for(wall: i64, guess: i64, offset_at: impl Fn(i64) -> Option<i64>) -> Option<i64> {
    let offset = offset_at(wall - guess)?;
    let confirmed = if offset == guess { offset } else { offset_at(wall - offset)? };
    if confirmed == offset {
        return (!happened_before(wall, offset, offset_at)?).then_some(wall - offset);
    }
    let in_gap = confirmed == guess && offset > guess;
    in_gap.then(|| {
        let changed = |time| offset_at(time) != Some(guess);
        // Clocks nearly always change on the hour.
        let hour = wall - guess - wall.rem_euclid(3600);
        if !changed(hour - 1) && changed(hour) {
            hour
        } else {
            first_change(wall - offset, wall - guess, changed)
        }
    })
}

/// Returns the first time in `before + 1..=after` that has `changed`.
fn first_change(mut before: i64, mut after: i64, changed: impl Fn(i64) -> bool) -> i64 {
    while after - before > 1 {
        let middle = before + (after - before) / 2;
        if changed(middle) { after = middle } else { before = middle }
    }
    after
}

/// Returns whether the clock already showed `wall` before it was set back to `offset`.
fn happened_before(wall: i64, offset: i64, offset_at: impl Fn(i64) -> Option<i64>) -> Option<bool> {
    let earlier = offset_at(wall - offset - DAY)?;
    Some(earlier > offset && offset_at(wall - earlier)? == earlier)
}
