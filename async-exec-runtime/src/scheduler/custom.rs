//! Asking the function of a custom schedule for its next tick.

use std::time::Duration;

use super::definition::Definition;
use super::schedule::{CustomTrigger, TriggerContext};
use crate::report::Cause;
use crate::time::{Axis, clock};
use crate::util::unwind;

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);

/// Asks until it has a usable answer. It gives up, with `None`, once `question` has none to ask.
pub(super) async fn ask(
    job: &Definition,
    question: impl Fn() -> Option<(CustomTrigger, TriggerContext)>,
) -> Option<Option<Duration>> {
    loop {
        let (next, context) = question()?;
        let last_tick = context.last_tick;
        let last_run_tick = context.last_run.as_ref().map(|run| run.tick);
        let fault = match unwind::catch_future(async { next(context).await }).await {
            Err(panic) => Cause::Panicked(format!("in its custom schedule: {panic}")),
            // The function counts from the last run, and the tick after that run was skipped.
            Ok(Some(tick)) if Some(tick) <= last_tick && Some(tick) > last_run_tick => {
                job.env.timer.sleep(ASK_AGAIN_AFTER).await;
                return Some(Some(job.env.timer.clock.read(Axis::Wall)));
            }
            Ok(Some(tick)) if Some(tick) == last_tick => {
                Cause::Failed(format!("its custom schedule returned {tick} twice"))
            }
            Ok(tick) => return Some(tick.map(clock::from_date)),
        };
        job.report(fault);
        job.env.timer.sleep(ASK_AGAIN_AFTER).await;
    }
}
