//! The rate limit: calls are spaced evenly.

use std::time::{Duration, Instant};

/// Timers are coarse, so a caller that wakes late may catch up by this much.
const SLACK: Duration = Duration::from_millis(5);

pub(crate) struct Rate {
    /// The time that one record uses up.
    interval: Duration,
    next: Option<Instant>,
}

impl Rate {
    pub(crate) fn new(interval: Duration) -> Self {
        Self { interval, next: None }
    }

    /// Reserves the turn of a call with `records` records, and says how long it must wait.
    pub(crate) fn reserve(&mut self, now: Instant, records: u32) -> Duration {
        let earliest = now.checked_sub(SLACK).unwrap_or(now);
        let turn = self.next.map_or(now, |next| next.max(earliest));
        self.next = turn.checked_add(self.interval.saturating_mul(records));
        turn.saturating_duration_since(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_second_holds_more_calls_than_the_rate_even_after_a_pause() {
        for seed in 0..100 {
            let (mut rng, mut now) = (fastrand::Rng::with_seed(seed), Instant::now());
            let mut rate = Rate::new(Duration::from_millis(10));
            let starts = [(); 600].map(|()| {
                now += Duration::from_millis(if rng.u8(..) == 0 { 5_000 } else { rng.u64(..8) });
                now + rate.reserve(now, 1)
            });
            let spaced =
                |calls: &[Instant]| calls[100] - calls[0] >= Duration::from_secs(1) - SLACK;
            assert!(starts.windows(101).all(spaced), "seed {seed}");
        }
    }
}
