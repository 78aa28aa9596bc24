//! A locked job that is overdue here is so only until any replica runs it.

use std::sync::Arc;
use std::time::Duration;

use super::lease::within;
use super::scheduled::Scheduled;
use crate::util::unless;

const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

impl Scheduled {
    /// One of these runs for as long as the job is overdue.
    pub(super) async fn watch_other_replicas(self: Arc<Self>) {
        let (env, (locks, lock)) = (&self.env, self.store());
        let watch = async {
            let mut pause = SHORTEST_PAUSE;
            loop {
                env.timer.sleep(pause).await;
                {
                    let mut state = self.state.lock();
                    state.is_watched = state.overdue_since.is_some();
                    if !state.is_watched {
                        return;
                    }
                }
                if let Ok(latest) =
                    within(env, LONGEST_PAUSE, locks.last_activity(lock, &self.spec.name)).await
                {
                    self.update(|state, _| {
                        if latest >= state.overdue_tick {
                            state.caught_up();
                        }
                    });
                }
                // A virtual month has to be quick.
                let longest =
                    if env.timer.clock.is_paused() { Duration::MAX } else { LONGEST_PAUSE };
                pause = (pause + pause / 8).min(longest);
            }
        };
        unless(env.stopping.raised(), watch).await;
    }
}
