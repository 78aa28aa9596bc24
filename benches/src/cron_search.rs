//! Finding a cron expression's next time.

use std::hint::black_box;
use std::time::Instant;

use chrono::{DateTime, TimeZone};
use chrono_tz::Europe::Berlin;
use chrono_tz::Tz;

use crate::Contender::Rust;
use crate::Contest;
use crate::measure::Figures;

const SEARCHES: u32 = 50_000;

/// From the evening before the clocks go forward.
const CASES: [(&str, &str); 3] =
    [("simple ns", "0 */5 * * * *"), ("sparse ns", "0 0 0 29 2 *"), ("gap ns", "0 30 2 * * *")];

pub(crate) fn contests() -> Vec<Contest> {
    let contenders = vec![
        (
            "async-exec",
            Rust(|| search(|cron: &async_exec_runtime::Cron, now| cron.next_after(now))),
        ),
        ("cron", Rust(|| search(|cron: &cron::Schedule, now| cron.after(now).next()))),
        (
            "croner",
            Rust(|| search(|cron: &croner::Cron, now| cron.find_next_occurrence(now, false).ok())),
        ),
    ];
    vec![Contest { name: "next cron time", rounds: 9, contenders }]
}

fn search<C: std::str::FromStr<Err: std::fmt::Debug>>(
    next: impl Fn(&C, &DateTime<Tz>) -> Option<DateTime<Tz>>,
) -> Figures {
    let now = Berlin.with_ymd_and_hms(2025, 3, 29, 20, 1, 2).unwrap();
    let time = |(figure, expression): (&'static str, &str)| {
        let (cron, start) = (expression.parse().unwrap(), Instant::now());
        for _ in 0..SEARCHES {
            black_box(next(black_box(&cron), black_box(&now)).unwrap());
        }
        (figure, start.elapsed().as_secs_f64() * 1e9 / f64::from(SEARCHES))
    };
    CASES.map(time).into()
}
