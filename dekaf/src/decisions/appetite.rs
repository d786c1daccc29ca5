//! How much a member of a share group acquires: no more than it can start soon.

use std::time::Duration;

use dekaf_wire::share::Appetite;

/// "Soon" is two round trips, within these bounds.
const SOONEST: Duration = Duration::from_millis(20);
const LATEST: Duration = Duration::from_millis(200);
/// A broker that need not keep to the number gives whole batches, of about this many at most.
const OVERSHOOT: usize = 4_000;
/// An open breaker needs a few different records to probe with.
const PROBES: usize = 8;

/// What a consumer is doing, and can do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capacity {
    pub concurrency: usize,
    /// How many records a call takes.
    pub call_size: usize,
    pub free_slots: usize,
    /// Records that wait for a slot.
    pub queued: usize,
    /// Records that are queued, running, or waiting to be tried again.
    pub held: usize,
    pub prefetch: usize,
    /// How much more may be held.
    pub bytes: usize,
    /// How long calls have taken lately.
    pub call_time: Duration,
    /// The time that the rate limit leaves between two records.
    pub rate_limit: Option<Duration>,
    pub breaker_is_open: bool,
}

/// Counts what has finished in the last two ticks.
#[derive(Default)]
pub(crate) struct Pace {
    ticks: [usize; 2],
    tick: u128,
}

impl Pace {
    const TICK: Duration = Duration::from_millis(100);

    /// `now` counts from any fixed time.
    pub(crate) fn add(&mut self, finished: usize, now: Duration) -> usize {
        let tick = now.as_nanos() / Self::TICK.as_nanos();
        match tick - std::mem::replace(&mut self.tick, tick) {
            0 => {}
            1 => self.ticks = [self.ticks[1], 0],
            _ => self.ticks = [0, 0],
        }
        self.ticks[1] += finished;
        self.ticks[0] + self.ticks[1]
    }
}

/// `lately` is how many records have just finished, and `record_bytes` their usual size.
pub(crate) fn appetite(
    capacity: &Capacity,
    lately: usize,
    record_bytes: usize,
    round_trip: Duration,
) -> Appetite {
    let &Capacity { concurrency, call_size, free_slots, queued, held, bytes, .. } = capacity;
    let within = |span: Duration, each: Duration| {
        usize::try_from(span.as_nanos() / each.as_nanos().max(1)).unwrap_or(usize::MAX)
    };
    let soon = (round_trip * 2).clamp(SOONEST, LATEST);
    let all_slots = u32::try_from(concurrency.saturating_mul(call_size)).unwrap_or(u32::MAX);
    let could_start = within(soon * all_slots, capacity.call_time);
    // The calls that have ended say nothing of slow ones that have not, but `lately` does.
    let wanted = free_slots.saturating_mul(call_size).saturating_add(could_start.min(lately));

    let mut most = capacity.prefetch;
    if let Some(interval) = capacity.rate_limit {
        most = most
            .min(held - held.min(queued + concurrency - free_slots) + within(LATEST, interval) + 1);
    }
    if capacity.breaker_is_open {
        most = most.min(PROBES);
    }
    let room = most.saturating_sub(held).min(bytes.div_ceil(record_bytes.max(1)));
    let is_roomy = could_start.min(room) >= OVERSHOOT && lately >= concurrency.min(64);
    let records = wanted.saturating_sub(queued).min(room);
    Appetite { records, bytes, is_exact: !is_roomy, is_brisk: lately > 0 && held > 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDLE: Capacity = Capacity {
        concurrency: 64,
        call_size: 1,
        free_slots: 64,
        queued: 0,
        held: 0,
        prefetch: 200_000,
        bytes: 16 << 20,
        call_time: Duration::from_secs(1),
        rate_limit: None,
        breaker_is_open: false,
    };

    fn records(capacity: Capacity, lately: usize) -> (usize, bool) {
        let Appetite { records, is_exact, .. } = appetite(&capacity, lately, 100, Duration::ZERO);
        (records, is_exact)
    }

    #[test]
    fn slow_calls_get_their_free_slots_and_quick_ones_whole_batches() {
        let slow = Capacity { call_time: Duration::from_secs(60), ..IDLE };
        assert_eq!(records(slow, 64), (64, true));
        assert_eq!(records(Capacity { free_slots: 3, held: 61, ..slow }, 64), (3, true));
        let quick = Capacity { call_time: Duration::from_nanos(50), ..IDLE };
        assert_eq!(records(quick, 50_000), (50_064, false));
        // They were quick, but now every slot is taken and nothing finishes.
        assert_eq!(records(Capacity { free_slots: 0, held: 64, ..quick }, 0), (0, true));
        assert_eq!(records(Capacity { prefetch: 500, ..quick }, 50_000), (500, true));
    }

    #[test]
    fn a_rate_limit_and_an_open_breaker_leave_the_records_to_others() {
        let limited = Capacity { rate_limit: Some(Duration::from_secs(1)), ..IDLE };
        assert_eq!(records(limited, 0).0, 1);
        assert_eq!(records(Capacity { free_slots: 63, held: 1, ..limited }, 1).0, 0);
        assert_eq!(records(Capacity { held: 5, ..limited }, 0).0, 1, "five wait in a backoff");
        assert_eq!(records(Capacity { breaker_is_open: true, held: 30, ..IDLE }, 0).0, 0);
    }

    #[test]
    fn it_keeps_every_bound_and_never_leaves_a_consumer_idle() {
        for seed in 0..20_000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut any = |bits: u32| rng.usize(..1 << bits) >> rng.u32(..=bits);
            let (concurrency, call_size, queued) = (1 + any(14), 1 + any(10), any(12));
            let free_slots = any(14).min(concurrency);
            let capacity = Capacity {
                concurrency,
                call_size,
                free_slots,
                queued,
                held: queued + concurrency - free_slots + any(4),
                prefetch: 1 + any(20),
                bytes: 1 + any(24),
                call_time: Duration::from_nanos(any(36) as u64),
                ..IDLE
            };
            let (lately, round_trip) = (any(18), Duration::from_millis(any(10) as u64));
            let records = appetite(&capacity, lately, any(20), round_trip).records;
            let beyond_slots = (records + queued).saturating_sub(free_slots * call_size);
            let wait =
                capacity.call_time.mul_f64(beyond_slots as f64 / (concurrency * call_size) as f64);
            assert!(records == 0 || wait <= LATEST, "seed {seed}");
            assert!(records <= capacity.prefetch.saturating_sub(capacity.held), "seed {seed}");
            assert!(records > 0 || capacity.held > 0, "seed {seed}");
        }
    }

    #[test]
    fn the_pace_forgets() {
        let (mut pace, at) = (Pace::default(), Duration::from_millis);
        assert_eq!(
            [(5, 0), (2, 150), (0, 250), (1, 900)].map(|(n, ms)| pace.add(n, at(ms))),
            [5, 7, 2, 1]
        );
    }
}
