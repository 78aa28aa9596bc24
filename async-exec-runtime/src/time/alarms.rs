//! The alarms on one clock, in the order of their times and then of their arming.

use std::collections::{BTreeMap, btree_map::Entry};
use std::task::Waker;
use std::time::Duration;

use smallvec::SmallVec;

/// Cron jobs share their ticks, so the tree has a node for each time and not for each alarm.
#[derive(Default)]
pub(crate) struct Alarms(BTreeMap<Duration, Bucket>);

#[derive(Default)]
struct Bucket {
    /// The wakers are sorted by serial number. A removed alarm leaves a gap, until the gaps are the majority.
    wakers: SmallVec<[(u64, Option<Waker>); 1]>,
    gaps: usize,
}

impl Alarms {
    pub(crate) fn earliest(&self) -> Option<Duration> {
        self.0.first_key_value().map(|(at, _)| *at)
    }

    /// Serial numbers must rise.
    pub(crate) fn insert(&mut self, at: Duration, serial: u64, waker: Waker) {
        self.0.entry(at).or_default().wakers.push((serial, Some(waker)));
    }

    pub(crate) fn remove(&mut self, at: Duration, serial: u64) -> Option<Waker> {
        let Entry::Occupied(mut entry) = self.0.entry(at) else { return None };
        let bucket = entry.get_mut();
        let index = bucket.wakers.binary_search_by_key(&serial, |(serial, _)| *serial).ok()?;
        let waker = bucket.wakers[index].1.take()?;
        bucket.gaps += 1;
        if bucket.gaps * 2 > bucket.wakers.len() {
            bucket.wakers.retain(|(_, waker)| waker.is_some());
            bucket.gaps = 0;
        }
        if bucket.wakers.is_empty() {
            entry.remove();
        }
        Some(waker)
    }

    /// Takes out the alarms of the earliest time, if that is `now` or before.
    pub(crate) fn pop_due(&mut self, now: Duration) -> Option<impl Iterator<Item = Waker> + use<>> {
        let bucket = self.0.first_entry().filter(|first| *first.key() <= now)?.remove();
        Some(bucket.wakers.into_iter().filter_map(|(_, waker)| waker))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_set_and_keeps_few_gaps() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut alarms, mut expected) = (Alarms::default(), BTreeSet::new());
        for serial in 0..20_000 {
            let at = Duration::from_secs(random.u64(0..4));
            alarms.insert(at, serial, Waker::noop().clone());
            expected.insert((at, serial));
            for _ in 0..random.usize(0..40) {
                let old = (
                    Duration::from_secs(random.u64(0..4)),
                    serial - random.u64(0..=serial.min(50)),
                );
                assert_eq!(alarms.remove(old.0, old.1).is_some(), expected.remove(&old));
            }
            let earliest = expected.first().map(|(at, _)| *at);
            assert_eq!(alarms.earliest(), earliest);
            if serial % 500 == 0 {
                let due = earliest.filter(|earliest| *earliest <= at);
                let count = expected.extract_if(.., |(at, _)| Some(*at) == due).count();
                assert_eq!(alarms.pop_due(at).map_or(0, Iterator::count), count);
            }
            let held: usize = alarms.0.values().map(|bucket| bucket.wakers.len()).sum();
            assert!(held <= 2 * expected.len());
        }
    }
}
