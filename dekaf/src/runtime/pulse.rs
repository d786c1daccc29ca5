//! The beat that shows the service to be alive.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use super::consumer::Consumer;

pub(crate) const BEAT: Duration = Duration::from_secs(1);
/// Beats are counted, not time, so that a process which was suspended is not taken for dead.
const SILENT_BEATS: u32 = 30;
const SUMMARY_BEATS: u32 = 10;

/// The supervising thread and the handlers' runtime each count the beats that the other misses.
#[derive(Default)]
pub(crate) struct Pulse([AtomicU32; 2]);

impl Pulse {
    pub(super) async fn beat_for_handlers(&self) {
        loop {
            self.beat(0).await;
        }
    }

    pub(super) async fn beat_for_supervision(&self, consumers: &[Arc<Consumer>]) {
        loop {
            for _ in 0..SUMMARY_BEATS {
                self.beat(1).await;
            }
            consumers.iter().for_each(|consumer| consumer.log_withheld());
        }
    }

    async fn beat(&self, own: usize) {
        self.0[own].store(0, Ordering::Relaxed);
        self.0[1 - own].fetch_add(1, Ordering::Relaxed);
        tokio::time::sleep(BEAT).await;
    }

    pub(crate) fn cause_of_death(&self) -> Option<&'static str> {
        let causes = [
            "the runtime that handlers run on has been blocked for 30 s",
            "dekaf's own thread has been stuck for 30 s",
        ];
        let is_silent = |missed: &AtomicU32| missed.load(Ordering::Relaxed) > SILENT_BEATS;
        Some(causes[self.0.iter().position(is_silent)?])
    }
}
