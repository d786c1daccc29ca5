use super::*;

struct Scripted {
    rng: fastrand::Rng,
    custom_retries_left: u32,
    may_dead_letter: bool,
}

impl Advice for Scripted {
    fn custom_retry(&mut self) -> Option<Duration> {
        self.custom_retries_left = self.custom_retries_left.checked_sub(1)?;
        Some(Duration::from_millis(7))
    }

    fn may_dead_letter(&mut self) -> bool {
        self.may_dead_letter
    }

    fn chance(&mut self) -> f64 {
        self.rng.f64()
    }
}

fn advice(seed: u64) -> Scripted {
    Scripted { rng: fastrand::Rng::with_seed(seed), custom_retries_left: 0, may_dead_letter: true }
}

/// Every combination of options, against a count worked out apart from the ladder.
#[test]
fn a_record_that_always_fails_gets_the_promised_calls_and_destination() {
    let backoff = Backoff { first: Duration::from_millis(3), max: Duration::MAX, jitter: true };
    let fixed = (0..5).map(|attempts| (InPlace::Fixed { attempts, backoff }, attempts.max(1)));
    let custom = (1..4).map(|calls| (InPlace::Custom, calls));
    let policies: Vec<_> = fixed.chain(custom).chain([(InPlace::Never, 1)]).collect();

    for seed in 0..20_000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (in_place, calls_a_delivery) = policies[rng.usize(..policies.len())];
        let tiers = rng.usize(0..4);
        let max_failures = rng.bool().then(|| rng.u32(1..8));
        let hopeless_at = rng.bool().then(|| rng.u32(1..10));
        let mut advice = Scripted { may_dead_letter: rng.bool(), ..advice(seed) };

        let (mut ladder, mut visited, mut calls) = (Ladder::default(), 0, 0);
        advice.custom_retries_left = calls_a_delivery - 1;
        let end = loop {
            let rungs = Rungs {
                in_place,
                next_tier: (visited < tiers).then_some(visited),
                dead_letter_after: max_failures.map(|max| if tiers > 0 { 1 } else { max }),
            };
            let remedy = match rng.u8(..4) {
                0 => Remedy::Wait,
                _ if hopeless_at == Some(calls + 1) => Remedy::None,
                1 => Remedy::RetryAfter(Duration::from_secs(77)),
                _ => Remedy::Retry,
            };
            calls += u32::from(remedy != Remedy::Wait);
            ladder.count(remedy);
            assert_eq!(ladder.failures(), calls, "seed {seed}");
            match ladder.next(rungs, remedy, &mut advice) {
                Step::Retry(delay) => {
                    let asked = matches!(remedy, Remedy::RetryAfter(_));
                    assert_eq!(delay == Duration::from_secs(77), asked, "seed {seed}");
                }
                Step::Tier(tier) => {
                    assert_eq!(tier, visited, "seed {seed}");
                    visited += 1;
                    ladder = Ladder::after_failures(ladder.failures());
                    advice.custom_retries_left = calls_a_delivery - 1;
                }
                end => break end,
            }
        };

        let full = match max_failures {
            Some(max) if tiers == 0 => calls_a_delivery.max(max),
            _ => calls_a_delivery * (tiers as u32 + 1),
        };
        assert_eq!(calls, hopeless_at.map_or(full, |at| at.min(full)), "seed {seed}");
        let taken = max_failures.is_some() && advice.may_dead_letter;
        assert_eq!(end, if taken { Step::DeadLetter } else { Step::Dispose }, "seed {seed}");
    }
}

#[test]
fn backoff_doubles_within_its_cap_and_never_overflows() {
    let edges = [Duration::ZERO, Duration::from_nanos(1), Duration::from_secs(5), Duration::MAX];
    let mut rng = fastrand::Rng::with_seed(1);
    for (first, max) in edges.into_iter().flat_map(|first| edges.map(|max| (first, max))) {
        let backoff = Backoff { first, max, jitter: true };
        assert_eq!(backoff.nth(1), first.min(max));
        for n in (1..200).chain([u32::MAX - 1]) {
            assert_eq!(backoff.nth(n + 1), backoff.nth(n).saturating_mul(2).min(max));
            let (plain, jittered) = (backoff.nth(n), backoff.jittered(n, rng.f64()));
            assert!(
                jittered <= max && jittered <= plain.saturating_mul(2) && jittered >= plain / 3
            );
        }
    }
}

#[test]
fn calls_added_by_max_failures_reuse_the_last_delay_or_double_from_100ms() {
    let delays = |in_place| {
        let rungs = Rungs { in_place, next_tier: None, dead_letter_after: Some(4) };
        let mut ladder = Ladder::default();
        [(); 3].map(|()| {
            ladder.count(Remedy::Retry);
            ladder.next(rungs, Remedy::Retry, &mut advice(0))
        })
    };
    let retries = |millis: [u64; 3]| millis.map(|ms| Step::Retry(Duration::from_millis(ms)));
    assert_eq!(delays(InPlace::Never), retries([100, 200, 400]));
    let backoff = Backoff { first: Duration::from_millis(5), max: Duration::MAX, jitter: false };
    assert_eq!(delays(InPlace::Fixed { attempts: 3, backoff }), retries([5, 10, 10]));
}

#[test]
fn patience_doubles_from_one_second_to_thirty() {
    let mut ladder = Ladder::default();
    assert_eq!([(); 7].map(|()| ladder.patience().as_secs()), [1, 2, 4, 8, 16, 30, 30]);
}
