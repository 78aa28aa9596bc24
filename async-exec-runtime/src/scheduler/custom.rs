//! Asking a custom schedule for its next tick.

use std::sync::Arc;
use std::time::Duration;

use super::schedule::{Cadence, TriggerContext};
use super::scheduled::Scheduled;
use super::state::TriggerId;
use crate::report::Cause;
use crate::time::{Axis, clock};
use crate::util::unwind;

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);

impl Scheduled {
    pub(super) async fn ask_for_next_tick(self: Arc<Self>, id: TriggerId) {
        loop {
            let question = self.update(|state, now| {
                let last_run = state.recent.front().cloned();
                let trigger = state.trigger(id).filter(|trigger| !trigger.ended)?;
                let Cadence::Custom(next) = &trigger.schedule.cadence else { return None };
                let last_tick = trigger.last_tick.map(clock::to_date);
                Some((
                    Arc::clone(next),
                    TriggerContext { now: clock::to_date(now.wall), last_tick, last_run },
                ))
            });
            let Some((next, context)) = question else { return };
            let last_tick = context.last_tick;
            let last_run_tick = context.last_run.as_ref().map(|run| run.tick);
            let fault = match unwind::catch_future(async { next(context).await }).await {
                Err(panic) => Cause::Panicked(format!("in its custom schedule: {panic}")),
                // It counts from its last run, and the tick after that one was skipped.
                Ok(Some(tick)) if Some(tick) <= last_tick && Some(tick) > last_run_tick => {
                    self.env.timer.sleep(ASK_AGAIN_AFTER).await;
                    return self.plan_answer(id, Some(self.env.timer.clock.read(Axis::Wall)));
                }
                Ok(Some(tick)) if Some(tick) == last_tick => {
                    Cause::Failed(format!("its custom schedule returned {tick} twice"))
                }
                Ok(tick) => return self.plan_answer(id, tick.map(clock::from_date)),
            };
            self.env.reporter.report(self.failure(fault));
            self.env.timer.sleep(ASK_AGAIN_AFTER).await;
        }
    }

    fn plan_answer(self: &Arc<Self>, id: TriggerId, tick: Option<Duration>) {
        self.update(|state, _| {
            if let Some(trigger) = state.trigger(id).filter(|trigger| !trigger.ended) {
                trigger.suspended = false;
                trigger.plan(tick);
            }
        });
    }
}
