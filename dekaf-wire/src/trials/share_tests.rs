//! Leases and share sessions, under seeded schedules and in the cases that have rules.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::log::Log;
use super::queue::{LOCK, Lock};
use super::shift::Shift;
use super::writer::{Draft, Record};
use crate::error::Error;
use crate::share::Verdict;
use crate::share::machine::{Request, Response};

const SECOND: Duration = Duration::from_secs(1);

impl Shift {
    fn random(rng: &mut Rng) -> Self {
        Self::new((0..rng.usize(1..4)).map(|_| Log::random(rng.usize(1..5), rng)).collect())
    }

    /// One partition with one batch of ten records.
    fn plain() -> Self {
        let (mut log, record) =
            (Log::default(), |offset| (Record { offset, ..Record::default() }, 0));
        let records = (0..10).map(record).collect();
        log.push(Draft { offsets: 0..10, records, producer: -1, ..Draft::default() }, false, true);
        Self::new(vec![log])
    }

    /// A lock that runs out at the broker must have run out here before.
    fn pass(&mut self, time: Duration) {
        self.now += time;
        for (at, partition) in self.queue.partitions.iter_mut().enumerate() {
            for offset in partition.unlock(|until| until <= self.now) {
                let mut own = self.held.values().filter(|held| held.partition == at);
                assert!(own.all(|held| held.deadline <= self.now || !held.open.contains(&offset)));
            }
        }
    }

    fn serve_first(&mut self) -> (Arc<str>, Response) {
        let (broker, request) = self.asks.remove(0);
        let response = self.queue.answer(broker.parse().unwrap(), &request, self.now);
        (broker, response)
    }

    fn exchange(&mut self, records: usize) {
        self.plan(records, -1);
        while !self.asks.is_empty() {
            let (broker, response) = self.serve_first();
            self.answer(&broker, Ok(response));
        }
    }

    fn locks(&self) -> Vec<Lock> {
        self.queue.partitions[0].offsets.iter().map(|&(lock, _)| lock).collect()
    }

    /// Every record ends as accepted, because it was; and nothing but a gap ends as one.
    fn finish(&mut self) {
        for _ in 0..200 {
            self.machine.assign(self.queue.assignment(), self.now);
            self.decide(Verdict::Accept, || true);
            self.pass(SECOND);
            self.exchange(9);
        }
        assert!(self.held.is_empty());
        for (at, partition) in self.queue.partitions.iter().enumerate() {
            let records = partition.log.visible(0);
            assert!(self.given.iter().all(|(own, record)| *own != at || records.contains(record)));
            for (&(lock, _), offset) in partition.offsets.iter().zip(0..) {
                let is_record = records.iter().any(|record| record.offset == offset);
                assert_eq!(lock, Lock::Ended(is_record.into()), "offset {offset}");
                assert_eq!(self.accepted.contains(&(at, offset)), is_record);
            }
        }
    }
}

#[test]
fn without_faults_each_record_is_delivered_once_however_long_it_takes() {
    for seed in 0..150 {
        let run = || {
            let mut rng = Rng::with_seed(seed);
            let mut shift = Shift::random(&mut rng);
            for _ in 0..400 {
                shift.decide(Verdict::Accept, || rng.u8(..100) == 0);
                shift.plan(rng.usize(..6), rng.i32(-1..3));
                shift.pass(SECOND.mul_f64(rng.f64()));
                if !shift.asks.is_empty() {
                    let (broker, response) = shift.serve_first();
                    shift.pass(SECOND.mul_f64(rng.f64()));
                    shift.answer(&broker, Ok(response));
                }
            }
            shift.finish();
            assert_eq!((shift.losses, shift.given.len()), (0, shift.accepted.len()));
        };
        assert!(std::panic::catch_unwind(run).is_ok(), "seed {seed}");
    }
}

#[test]
fn no_schedule_of_faults_ends_a_record_that_was_not_accepted() {
    let run = |seed| {
        let mut rng = Rng::with_seed(seed);
        let mut shift = Shift::random(&mut rng);
        for _ in 0..300 {
            let verdict = if rng.u8(..4) == 0 { Verdict::Release } else { Verdict::Accept };
            shift.decide(verdict, || rng.u8(..40) == 0);
            shift.plan(rng.usize(..6), rng.i32(-1..3));
            let at = rng.usize(..shift.queue.partitions.len());
            let (partition, mut delay) = (&mut shift.queue.partitions[at], SECOND);
            match rng.u8(..60) {
                0 => {
                    (partition.leader, partition.epoch) =
                        (1 - partition.leader, partition.epoch + 1);
                    partition.unlock(|_| true);
                }
                1 => shift.queue.disconnect(rng.usize(..2)),
                2 => shift.queue.refuses_renewals ^= true,
                3 => shift.pass(LOCK.mul_f64(rng.f64() * 1.2)),
                4 => delay = LOCK.mul_f64(rng.f64() * 1.2),
                5..10 => {
                    shift.machine.assign(shift.queue.assignment(), shift.now);
                    shift.listen();
                }
                _ => {}
            }
            if !shift.asks.is_empty() {
                let (broker, response) = shift.serve_first();
                shift.pass(delay);
                let broke = Error::Connection("it broke".into());
                shift.answer(&broker, if rng.u8(..50) == 0 { Err(broke) } else { Ok(response) });
            }
        }
        shift.finish();
        shift.losses
    };
    let losses =
        |seed| std::panic::catch_unwind(|| run(seed)).unwrap_or_else(|_| panic!("seed {seed}"));
    assert!((0..300).map(losses).sum::<usize>() > 1_000, "the faults must bite");
}

#[test]
fn a_verdict_after_the_deadline_is_never_sent() {
    let mut shift = Shift::plain();
    shift.exchange(10);
    shift.now += LOCK;
    shift.decide(Verdict::Accept, || true);
    shift.plan(0, -1);
    assert!(shift.asks.is_empty() && shift.losses == 1);
}

#[test]
fn one_lost_lock_does_not_take_the_verdicts_beside_it() {
    let mut shift = Shift::plain();
    (0..3).for_each(|_| shift.exchange(1));
    shift.queue.partitions[0].offsets[1].0 = Lock::Free;
    shift.decide(Verdict::Accept, || true);
    (0..4).for_each(|_| shift.exchange(0));
    assert_eq!(shift.locks()[..3], [Lock::Ended(1), Lock::Free, Lock::Ended(1)]);
    assert_eq!((shift.losses, shift.held.len()), (1, 0));
}

#[test]
fn what_cannot_be_read_is_never_a_gap() {
    for is_cut_off in [false, true] {
        let mut shift = Shift::plain();
        let bytes = &mut shift.queue.partitions[0].log.batches[0].bytes;
        if is_cut_off {
            bytes.truncate(70)
        } else {
            bytes[16] = 9
        }
        shift.exchange(10);
        for _ in 0..100 {
            shift.pass(SECOND);
            shift.exchange(0);
        }
        // One that is cut off may come whole next time. A corrupt one is kept from the limit.
        assert!(shift.locks().iter().all(|lock| match lock {
            Lock::Free => is_cut_off,
            Lock::Until(_) => !is_cut_off,
            Lock::Ended(_) => false,
        }));
    }
}

#[test]
fn the_records_around_a_corrupt_batch_are_delivered() {
    let mut log = Log::default();
    for offsets in [0..2, 2..4, 4..6] {
        let records =
            offsets.clone().map(|offset| (Record { offset, ..Record::default() }, 0)).collect();
        log.push(Draft { offsets, records, producer: -1, ..Draft::default() }, false, true);
    }
    // Its count of records.
    log.batches[1].bytes[60] = 99;
    let mut shift = Shift::new(vec![log]);
    shift.exchange(6);
    shift.decide(Verdict::Accept, || true);
    shift.exchange(0);
    let ended: Vec<_> = shift.locks().iter().map(|lock| matches!(lock, Lock::Ended(_))).collect();
    assert_eq!((ended, shift.given.len()), (vec![true, true, false, false, true, true], 4));
}

#[test]
fn renewals_on_a_slow_link_leave_room_for_verdicts() {
    let mut shift = Shift::plain();
    shift.exchange(2);
    shift.pass(SECOND * 10);
    let mut first = true;
    shift.decide(Verdict::Accept, || std::mem::take(&mut first));
    for _ in 0..2 {
        shift.plan(0, -1);
        let (broker, response) = shift.serve_first();
        shift.pass(SECOND * 11);
        shift.answer(&broker, Ok(response));
    }
    assert_eq!(shift.locks()[0], Lock::Ended(1));
}

#[test]
fn a_throttle_is_waited_out_and_closing_releases_what_is_left() {
    let mut shift = Shift::plain();
    shift.plan(4, -1);
    let (broker, Response::Fetch(response, ..)) = shift.serve_first() else { panic!() };
    shift.answer(&broker, Ok(Response::Fetch(response.with_throttle_time_ms(900), 0, true)));
    let mut first = true;
    shift.decide(Verdict::Reject, || std::mem::take(&mut first));
    shift.plan(4, -1);
    assert!(shift.asks.is_empty());

    shift.pass(SECOND);
    shift.machine.close();
    shift.held.values_mut().for_each(|held| held.open.clear());
    shift.exchange(4);
    shift.plan(4, -1);
    assert!(
        matches!(&shift.asks[..], [(_, Request::Acknowledge(it))] if it.share_session_epoch == -1)
    );
    shift.exchange(4);
    assert_eq!(shift.locks()[..3], [Lock::Ended(3), Lock::Free, Lock::Free]);
    assert!(shift.machine.is_closed());
}

#[test]
fn an_appetite_for_one_record_reaches_every_broker_in_turn() {
    let mut rng = Rng::with_seed(1);
    let mut shift = Shift::new(vec![Log::default(), Log::random(3, &mut rng)]);
    for _ in 0..400 {
        shift.plan(usize::from(shift.held.values().all(|held| held.open.is_empty())), -1);
        let fetches = shift.asks.iter().filter(|(_, request)| matches!(request, Request::Fetch(_)));
        assert!(fetches.count() <= 1);
        shift.exchange(0);
        shift.decide(Verdict::Accept, || true);
    }
    assert_eq!(shift.accepted.len(), shift.queue.partitions[1].log.visible(0).len());
}
