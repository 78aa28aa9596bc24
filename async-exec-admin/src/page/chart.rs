//! An executor's saturation as an SVG: the top edge is full, and the right edge is now.

use async_exec_runtime::ExecutorStats;
use maud::{Markup, html};

use crate::history::SAMPLES;

const HEIGHT: usize = 100;

pub(super) fn saturation(samples: &[ExecutorStats]) -> Markup {
    let left = SAMPLES - samples.len();
    // An unbounded queue is never full, so it is drawn against its own peak.
    let peak_queue = samples.iter().map(|sample| sample.queued).max().unwrap_or(0);
    let busy = steps(left, samples.iter().map(|sample| percent(sample.active, sample.max_size)));
    let queue = |sample: &ExecutorStats| {
        percent(sample.queued, sample.queue_capacity.unwrap_or(peak_queue))
    };
    let rejections: String = (samples.windows(2).zip(left + 1..))
        .filter(|(pair, _)| pair[1].rejected > pair[0].rejected)
        .map(|(_, x)| format!("M{x} -12h1v8h-1z"))
        .collect();
    let peak_busy = samples.iter().map(|sample| sample.active).max().unwrap_or(0);
    let summary = format!("At the peak, {peak_busy} active and {peak_queue} queued");
    html! {
        svg .chart viewBox={ "0 -12 " (SAMPLES) " " (HEIGHT + 14) }
            preserveAspectRatio="none" role="img" {
            title { (summary) }
            path .grid d={ "M0 0H" (SAMPLES) "M0 " (HEIGHT) "H" (SAMPLES) } {}
            path .busy d={ (busy) "V" (HEIGHT) "z" } {}
            @if peak_queue > 0 { path .queue d=(steps(left, samples.iter().map(queue))) {} }
            path .rejected d=(rejections) {}
        }
    }
}

/// Rounds up, so that one task among a thousand slots still shows.
fn percent(part: usize, whole: usize) -> usize {
    part.saturating_mul(HEIGHT).div_ceil(whole.max(1)).min(HEIGHT)
}

fn steps(left: usize, percents: impl Iterator<Item = usize>) -> String {
    let levels: Vec<usize> = percents.collect();
    let stretches = levels.chunk_by(PartialEq::eq);
    let path: String =
        stretches.map(|level| format!("V{}h{}", HEIGHT - level[0], level.len())).collect();
    format!("M{left} {HEIGHT}{path}")
}
