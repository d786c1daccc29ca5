//! The failure ladder: in place, then retry topics, then the dead letter, then the disposition.

use std::time::Duration;

use crate::words::outcome::Remedy;

/// Delays that double up to a cap.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Backoff {
    pub first: Duration,
    pub max: Duration,
    pub jitter: bool,
}

impl Backoff {
    /// Between the calls that `dlq(max_failures)` adds when there is no retry policy.
    const BEFORE_DEAD_LETTER: Self = Self::doubling_to_30s(Duration::from_millis(100));
    /// For whatever is tried until it works.
    pub(crate) const PATIENT: Self = Self::doubling_to_30s(Duration::from_secs(1));

    const fn doubling_to_30s(first: Duration) -> Self {
        Self { first, max: Duration::from_secs(30), jitter: false }
    }

    /// The delay before the `n`-th retry, from 1, without jitter.
    pub(crate) fn nth(&self, n: u32) -> Duration {
        let factor = 1_u128.checked_shl(n.saturating_sub(1)).unwrap_or(u128::MAX);
        let nanos = self.first.as_nanos().saturating_mul(factor);
        Duration::from_nanos_u128(nanos.min(self.max.as_nanos()))
    }

    /// `chance` is uniform in `0..1`.
    fn jittered(&self, n: u32, chance: f64) -> Duration {
        let factor = if self.jitter { 0.5 + chance } else { return self.nth(n) };
        let scaled = Duration::try_from_secs_f64(self.nth(n).as_secs_f64() * factor);
        scaled.map_or(self.max, |delay| delay.min(self.max))
    }
}

/// How a record is retried where it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum InPlace {
    Never,
    /// `attempts` counts calls, the first included.
    Fixed {
        attempts: u32,
        backoff: Backoff,
    },
    /// The user's function decides.
    Custom,
}

/// The rungs that one delivery of a record has before it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rungs {
    pub in_place: InPlace,
    /// The retry topic that comes next, if one is left.
    pub next_tier: Option<usize>,
    /// With a dead-letter topic: how many failures it takes to get there.
    pub dead_letter_after: Option<u32>,
}

/// What the ladder cannot work out by itself. Each is asked only when its rung is reached.
pub(crate) trait Advice {
    /// The custom retry policy's delay, or `None` when it gives up.
    fn custom_retry(&mut self) -> Option<Duration>;
    fn may_dead_letter(&mut self) -> bool;
    /// Uniform in `0..1`.
    fn chance(&mut self) -> f64;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Call the handler again after this long.
    Retry(Duration),
    /// Copy the record to this retry topic.
    Tier(usize),
    DeadLetter,
    /// Nothing took the record: the disposition has the last word.
    Dispose,
}

/// One delivery's way down the ladder.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ladder {
    /// Failed calls in earlier deliveries.
    inherited: u32,
    /// Failed calls in this one.
    failed_here: u32,
    in_place_ended: bool,
    last_delay: Option<Duration>,
    /// Waits that spent no attempt.
    waits: u32,
}

impl Ladder {
    pub(crate) fn after_failures(inherited: u32) -> Self {
        Self { inherited, ..Self::default() }
    }

    pub(crate) fn failures(&self) -> u32 {
        self.inherited.saturating_add(self.failed_here)
    }

    pub(crate) fn failed_here(&self) -> u32 {
        self.failed_here
    }

    /// Counts a failed call. [`Ladder::next`] then says what follows.
    pub(crate) fn count(&mut self, remedy: Remedy) {
        if !matches!(remedy, Remedy::Wait | Remedy::Probe) {
            self.failed_here = self.failed_here.saturating_add(1);
        }
    }

    pub(crate) fn next(&mut self, rungs: Rungs, remedy: Remedy, advice: &mut impl Advice) -> Step {
        match remedy {
            Remedy::Wait => return Step::Retry(self.patience()),
            Remedy::Probe => return Step::Retry(Duration::ZERO),
            _ => {}
        }
        if remedy != Remedy::None {
            let asked = if let Remedy::RetryAfter(delay) = remedy { Some(delay) } else { None };
            if let Some(delay) = self.in_place(rungs.in_place, advice) {
                return Step::Retry(asked.unwrap_or(delay));
            }
            if let Some(tier) = rungs.next_tier {
                return Step::Tier(tier);
            }
            if rungs.dead_letter_after.is_some_and(|needed| self.failures() < needed) {
                let own = Backoff::BEFORE_DEAD_LETTER.nth(self.failed_here);
                return Step::Retry(asked.or(self.last_delay).unwrap_or(own));
            }
        }
        if rungs.dead_letter_after.is_some() && advice.may_dead_letter() {
            return Step::DeadLetter;
        }
        Step::Dispose
    }

    /// The next wait of the `Retry` disposition, or of a failure that spends no attempt.
    pub(crate) fn patience(&mut self) -> Duration {
        self.waits = self.waits.saturating_add(1);
        Backoff::PATIENT.nth(self.waits)
    }

    fn in_place(&mut self, policy: InPlace, advice: &mut impl Advice) -> Option<Duration> {
        let delay = match policy {
            _ if self.in_place_ended => None,
            InPlace::Never => None,
            InPlace::Fixed { attempts, .. } if self.failed_here >= attempts => None,
            InPlace::Fixed { backoff, .. } => {
                Some(backoff.jittered(self.failed_here, advice.chance()))
            }
            InPlace::Custom => advice.custom_retry(),
        };
        self.in_place_ended = delay.is_none();
        self.last_delay = delay.or(self.last_delay);
        delay
    }
}

#[cfg(test)]
#[path = "ladder_tests.rs"]
mod tests;
