//! The circuit breaker: it tells an outage of the handler's dependency from bad records.

use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BreakerPolicy {
    /// How many different records must fail in a row to open it.
    pub failures: usize,
    /// The time between probes.
    pub cooldown: Duration,
    /// How long probes may fail before one record's failures count again.
    pub patience: Duration,
}

/// Names a record: its assignment and its offset.
pub(crate) type RecordId = (u64, i64);

/// What the breaker has learnt of one record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Standing {
    #[default]
    Unknown,
    /// It failed while the breaker was open. If it fails once another record has succeeded,
    /// the fault is its own and says nothing of the dependency.
    Suspect,
    /// It outlasted the patience, and goes down the ladder although the breaker is open. Order
    /// may leave no other record to probe with, and a bad one must not block for ever.
    GivenUp,
}

pub(crate) struct Breaker {
    policy: BreakerPolicy,
    state: State,
}

enum State {
    Closed { failed: Vec<RecordId> },
    Open { next_probe: Instant, patient_since: Instant },
}

impl Breaker {
    pub(crate) fn new(policy: BreakerPolicy) -> Self {
        Self { policy, state: State::Closed { failed: Vec::new() } }
    }

    /// While the breaker is open: when one record may be tried.
    pub(crate) fn next_probe(&self) -> Option<Instant> {
        match self.state {
            State::Open { next_probe, .. } => Some(next_probe),
            State::Closed { .. } => None,
        }
    }

    /// Notes that a probe has begun, so that one which hangs does not hold up the next.
    pub(crate) fn probe(&mut self, now: Instant) {
        if let State::Open { next_probe, .. } = &mut self.state {
            *next_probe = now + self.policy.cooldown;
        }
    }

    /// Lets the next record probe at once, since this probe said nothing of the dependency.
    pub(crate) fn waste_probe(&mut self, now: Instant) {
        if let State::Open { next_probe, .. } = &mut self.state {
            *next_probe = now;
        }
    }

    /// Only a probe closes it: another success began before the outage did.
    pub(crate) fn succeed(&mut self, was_probe: bool) {
        if was_probe || self.next_probe().is_none() {
            self.state = State::Closed { failed: Vec::new() };
        }
    }

    /// Notes a failed call, and says whether it spends one of the record's attempts.
    pub(crate) fn fail(&mut self, now: Instant, record: RecordId, standing: &mut Standing) -> bool {
        match &mut self.state {
            State::Closed { failed } => {
                if *standing == Standing::Unknown && !failed.contains(&record) {
                    failed.push(record);
                }
                if failed.len() >= self.policy.failures {
                    let next_probe = now + self.policy.cooldown;
                    self.state = State::Open { next_probe, patient_since: now };
                }
                true
            }
            State::Open { .. } if *standing == Standing::GivenUp => true,
            State::Open { patient_since, .. } => {
                let outlasted = now.duration_since(*patient_since) >= self.policy.patience;
                *standing = Standing::Suspect;
                if outlasted {
                    (*standing, *patient_since) = (Standing::GivenUp, now);
                }
                outlasted
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: BreakerPolicy = BreakerPolicy {
        failures: 3,
        cooldown: Duration::from_secs(30),
        patience: Duration::from_secs(300),
    };

    #[test]
    fn an_outage_spends_attempts_only_of_the_records_that_opened_it() {
        for seed in 0..500 {
            let (mut rng, mut now) = (fastrand::Rng::with_seed(seed), Instant::now());
            let mut breaker = Breaker::new(POLICY);
            let (mut standings, mut spent) = ([Standing::Unknown; 50], [false; 50]);
            for _ in 0..250 {
                now += Duration::from_millis(rng.u64(..1_000));
                let at = rng.usize(..50);
                spent[at] |= breaker.fail(now, (0, at as i64), &mut standings[at]);
            }
            assert_eq!(spent.iter().filter(|&&spent| spent).count(), 3, "seed {seed}");
        }
    }

    #[test]
    fn one_record_cannot_open_it_and_suspects_cannot_open_it_again() {
        let (mut breaker, now) = (Breaker::new(POLICY), Instant::now());
        let mut standings = [Standing::Unknown; 9];
        (0..10).for_each(|_| assert!(breaker.fail(now, (0, 0), &mut standings[0])));
        assert_eq!(breaker.next_probe(), None);
        (1..9).for_each(|at| _ = breaker.fail(now, (0, at as i64), &mut standings[at]));
        assert_eq!(breaker.next_probe(), Some(now + POLICY.cooldown));

        breaker.succeed(false);
        assert!(breaker.next_probe().is_some());
        breaker.succeed(true);
        (3..9).for_each(|at| assert!(breaker.fail(now, (0, at as i64), &mut standings[at])));
        assert_eq!(breaker.next_probe(), None);
    }

    #[test]
    fn each_patience_gives_up_one_record() {
        let (mut breaker, now) = (Breaker::new(POLICY), Instant::now());
        (0..3).for_each(|offset| _ = breaker.fail(now, (0, offset), &mut Standing::Unknown));
        let (mut first, mut second) = (Standing::Unknown, Standing::Unknown);
        assert!(!breaker.fail(now + POLICY.cooldown, (0, 3), &mut first));
        assert!(breaker.fail(now + POLICY.patience, (0, 3), &mut first));
        assert!(breaker.fail(now + POLICY.patience, (0, 3), &mut first));
        assert!(!breaker.fail(now + POLICY.patience + POLICY.cooldown, (0, 4), &mut second));
    }
}
