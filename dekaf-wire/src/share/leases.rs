//! The locks that one member holds: what it knows of each offset, and what it has to say of them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{InvalidRecordState, InvalidRequest};
use rangemap::RangeMap;
use uuid::Uuid;

use super::{LeaseId, Loss, ShareEvent, Verdict};
use crate::alarm::Alarm;
use crate::error::Error;

/// Kafka's number for a renewal, beside those of the verdicts.
pub(crate) const RENEW: i8 = 4;

/// A topic's id and a partition's number.
pub(crate) type Place = (Uuid, i32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Open,
    Decided(Verdict),
    Sent(Verdict),
}

/// How long a lock is ours. It counts from when it was asked for, which is before it was given.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub began: Instant,
    pub lasts: Duration,
    pub renew_after: Duration,
}

impl Term {
    pub(super) fn deadline(&self) -> Instant {
        self.began + self.lasts
    }
}

pub(super) struct Lease {
    pub place: Place,
    pub broker: Arc<str>,
    pub deliveries: u32,
    /// Those that the broker has not confirmed a verdict on. There is at least one.
    pub offsets: RangeMap<i64, State>,
    pub term: Term,
    /// One bad offset fails all that a request says of its partition. After that, each lease
    /// is sent alone.
    pub in_doubt: bool,
}

impl Lease {
    fn has(&self, is_it: impl Fn(State) -> bool) -> bool {
        self.offsets.iter().any(|(_, &state)| is_it(state))
    }

    fn is_open(&self) -> bool {
        self.has(|state| state == State::Open)
    }

    /// Gives the offsets that `change` has a new state for, or `Some(None)` to remove.
    fn rewrite(
        &mut self,
        within: Range<i64>,
        change: impl Fn(State) -> Option<Option<State>>,
    ) -> Vec<(Range<i64>, State)> {
        let clip = |(range, &state): (&Range<i64>, _)| {
            (range.start.max(within.start)..range.end.min(within.end), state)
        };
        let found = self.offsets.overlapping(&within).map(clip);
        let found: Vec<_> = found.filter(|&(_, state)| change(state).is_some()).collect();
        for (range, state) in &found {
            match change(*state).flatten() {
                Some(state) => self.offsets.insert(range.clone(), state),
                None => self.offsets.remove(range.clone()),
            }
        }
        found
    }
}

/// What one request says of one partition.
#[derive(Default)]
pub(super) struct Item {
    leases: Vec<LeaseId>,
    /// Ascending, each with Kafka's number for what is said.
    pub batches: Vec<(Range<i64>, i8)>,
}

pub(super) type Parcel = BTreeMap<Place, Item>;

const ALL: Range<i64> = 0..i64::MAX;

#[derive(Default)]
pub(super) struct Leases {
    all: BTreeMap<LeaseId, Lease>,
    last_id: LeaseId,
    /// Everything that the machine has to tell, in order.
    pub events: Vec<ShareEvent>,
}

impl Leases {
    pub(super) fn add(&mut self, lease: Lease) -> LeaseId {
        self.last_id += 1;
        self.all.insert(self.last_id, lease);
        self.last_id
    }

    /// An offset's first verdict stands.
    pub(super) fn decide(&mut self, id: LeaseId, offsets: Range<i64>, verdict: Verdict) {
        let decided = |state| (state == State::Open).then_some(Some(State::Decided(verdict)));
        if let Some(lease) = self.all.get_mut(&id).filter(|_| !offsets.is_empty()) {
            lease.rewrite(offsets, decided);
        }
    }

    pub(super) fn release_all(&mut self) {
        let ids: Vec<_> = self.all.keys().copied().collect();
        ids.into_iter().for_each(|id| self.decide(id, ALL, Verdict::Release));
    }

    pub(super) fn lose(&mut self, mut why: impl FnMut(&Lease) -> Option<Loss>) {
        self.all.retain(|&id, lease| {
            why(lease).map(|loss| self.events.push(ShareEvent::Lost(id, loss))).is_none()
        });
    }

    /// Takes the offsets that are held already out of `acquired`, which has their delivery
    /// counts. A lease on an earlier delivery of any of them has been lost.
    pub(super) fn deduct(&mut self, place: Place, acquired: &mut RangeMap<i64, u32>) {
        self.lose(|lease| {
            let held = lease.offsets.iter().filter(|_| lease.place == place);
            let mut again = held.flat_map(|(range, _)| acquired.overlapping(range));
            again.any(|(_, &count)| count != lease.deliveries).then_some(Loss::Redelivered)
        });
        for lease in self.all.values().filter(|lease| lease.place == place) {
            lease.offsets.iter().for_each(|(range, _)| acquired.remove(range.clone()));
        }
    }

    /// Whether records from `broker` are still being worked on.
    pub(super) fn is_working_for(&self, broker: &str) -> bool {
        self.all.values().any(|lease| *lease.broker == *broker && lease.is_open())
    }

    pub(super) fn has_verdicts_for(&self, broker: &str) -> bool {
        self.all
            .values()
            .any(|lease| *lease.broker == *broker && lease.has(|state| state != State::Open))
    }

    pub(super) fn has_verdicts(&self) -> bool {
        self.all.values().any(|lease| lease.has(|state| state != State::Open))
    }

    /// Asks to renew, if any lease is due. Those that are half due go along.
    pub(super) fn renewals(&mut self, broker: &str, alarm: &mut Alarm) -> Parcel {
        let mut own = self.all.values().filter(|lease| *lease.broker == *broker && lease.is_open());
        if !own.any(|Lease { term, .. }| alarm.is_due(term.began + term.renew_after)) {
            return Parcel::new();
        }
        let is_wanted = |lease: &Lease| {
            lease.is_open() && lease.term.began + lease.term.renew_after / 2 <= alarm.now
        };
        let renew = |lease: &mut Lease| {
            lease.offsets.iter().map(|(range, _)| (range.clone(), RENEW)).collect()
        };
        self.pack(broker, is_wanted, renew)
    }

    /// Tells the verdicts on partitions that `includes`.
    pub(super) fn verdicts(&mut self, broker: &str, includes: impl Fn(&Place) -> bool) -> Parcel {
        let sent = |state| match state {
            State::Decided(verdict) => Some(Some(State::Sent(verdict))),
            _ => None,
        };
        let number = |(range, state)| match state {
            State::Decided(verdict) => Some((range, verdict as i8)),
            _ => None,
        };
        let is_wanted =
            |lease: &Lease| includes(&lease.place) && lease.has(|state| sent(state).is_some());
        self.pack(broker, is_wanted, |lease| {
            lease.rewrite(ALL, sent).into_iter().filter_map(number).collect()
        })
    }

    fn pack(
        &mut self,
        broker: &str,
        is_wanted: impl Fn(&Lease) -> bool,
        say: impl Fn(&mut Lease) -> Vec<(Range<i64>, i8)>,
    ) -> Parcel {
        let (mut parcel, mut full) = (Parcel::new(), Vec::new());
        let own = self.all.iter_mut().filter(|(_, lease)| *lease.broker == *broker);
        for (&id, lease) in own.filter(|(_, lease)| is_wanted(lease)) {
            let item = parcel.entry(lease.place).or_default();
            if full.contains(&lease.place) || (lease.in_doubt && !item.leases.is_empty()) {
                continue;
            }
            full.extend(lease.in_doubt.then_some(lease.place));
            item.leases.push(id);
            item.batches.extend(say(lease));
        }
        parcel.values_mut().for_each(|item| item.batches.sort_by_key(|(range, _)| range.start));
        parcel
    }

    /// The broker took `item`. With a `term`, it was a renewal.
    pub(super) fn confirm(&mut self, item: &Item, term: Option<Term>) {
        for &id in &item.leases {
            let Some(lease) = self.all.get_mut(&id) else { continue };
            lease.in_doubt = false;
            if let Some(term) = term {
                lease.term = term;
                self.events.push(ShareEvent::Renewed(id, term.deadline()));
                continue;
            }
            let ended = lease.rewrite(ALL, |state| matches!(state, State::Sent(_)).then_some(None));
            let ended = ended.iter().filter(|(_, state)| *state != State::Sent(Verdict::Release));
            let finished = ended.map(|(range, _)| range.end.abs_diff(range.start)).sum();
            let is_over = lease.offsets.is_empty();
            if is_over {
                self.all.remove(&id);
            }
            self.events.push(ShareEvent::Confirmed { lease: id, finished, is_over });
        }
    }

    /// The broker took nothing of `item`, which is said again while its leases last.
    pub(super) fn refuse(&mut self, item: &Item, error: &Error) {
        let is_final = matches!(error, Error::Kafka(InvalidRecordState | InvalidRequest));
        for id in &item.leases {
            if is_final && item.leases.len() == 1 && self.all.remove(id).is_some() {
                self.events.push(ShareEvent::Lost(*id, Loss::Failed(error.clone())));
            }
            let Some(lease) = self.all.get_mut(id) else { continue };
            lease.in_doubt |= is_final;
            lease.rewrite(ALL, |state| match state {
                State::Sent(verdict) => Some(Some(State::Decided(verdict))),
                _ => None,
            });
        }
    }
}
