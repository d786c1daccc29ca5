//! Keeps a storm of failures from flooding the log.

use std::time::{Duration, Instant};

const BURST: u32 = 50;
const EVERY: Duration = Duration::from_secs(1);

/// Lets a burst of lines through, and then one each second.
#[derive(Default)]
pub(crate) struct Hush {
    /// When all of the burst will be free again.
    calm_at: Option<Instant>,
    /// How many were refused. Whoever reports that takes them.
    pub withheld: u64,
}

impl Hush {
    pub(crate) fn allows(&mut self, now: Instant) -> bool {
        let calm_at = self.calm_at.unwrap_or(now).max(now) + EVERY;
        let allows = calm_at <= now + EVERY * BURST;
        if allows {
            self.calm_at = Some(calm_at);
        }
        self.withheld += u64::from(!allows);
        allows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storm_gets_its_burst_and_its_seconds_and_the_rest_is_counted() {
        for seed in 0..100 {
            let (mut rng, mut hush, began) =
                (fastrand::Rng::with_seed(seed), Hush::default(), Instant::now());
            let (mut now, mut allowed) = (began, 0);
            for _ in 0..5_000 {
                now += Duration::from_micros(rng.u64(..5_000));
                allowed += u64::from(hush.allows(now));
            }
            let most = u64::from(BURST) + (now - began).as_secs();
            assert!(
                (most - 1..=most).contains(&allowed) && allowed + hush.withheld == 5_000,
                "seed {seed}"
            );
            assert!((0..BURST).all(|_| hush.allows(now + EVERY * BURST)), "seed {seed}");
        }
    }
}
