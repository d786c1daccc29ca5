//! What a member does unasked: it passes verdicts on, acquires more, and gives back what waits.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use dekaf_wire::share::{Appetite, Verdict};
use tracing::warn;

use super::Session;
use super::arrivals::Held;
use crate::decisions::appetite::{Capacity, appetite};
use crate::decisions::ward::{Turn, is_spare};
use crate::runtime::claim::{Claim, Ending};
use crate::runtime::drain::GRACE;
use crate::runtime::gates::Circuit;
use crate::words::text::Escaped;

/// A broker tracks a batch offset by offset once a part of it is settled, which costs it more
/// than quick calls cost us. So a batch is given this long to finish as a whole.
const LINGER: Duration = Duration::from_millis(5);
/// A record that has not started by then is left to other members.
const STALE: Duration = Duration::from_secs(2);
const LOOK_AGAIN: Duration = Duration::from_millis(10);
const REMIND_EVERY: Duration = Duration::from_secs(30);

impl Session {
    /// Does all that can be done now, and says when to look again if nothing else will say.
    pub(super) fn turn(&mut self) -> Option<Instant> {
        let now = Instant::now();
        let finished = self.collect_verdicts();
        let lately = self.pace.add(finished, now - self.began);
        if let Some((left, until)) = self.lingering.take()
            && left > finished
            && now < until
        {
            self.lingering = Some((left - finished, until));
            return Some(until);
        }
        self.bury_the_lost(now);
        let is_waiting = !self.is_ward_open(now) || !self.lost.is_empty();
        let is_hungry = !is_waiting && !self.is_leaving && self.hooks.is_empty();
        let appetite = if is_hungry { self.appetite(lately) } else { Appetite::default() };
        self.is_starving &= !self.consumer.pool.is_paused() && self.held.is_empty();
        self.takes_whole_batches = appetite.records > 0 && !appetite.is_exact;

        // What lies behind a record that is not due or cannot be read would only wait too.
        let blocking =
            self.held.values().filter(|held| held.waiting_room.is_some() || held.flaw.is_some());
        let blocked: HashSet<_> =
            blocking.map(|held| (held.partition.topic(), held.partition.partition)).collect();
        self.worker.send(appetite, |topic, partition| blocked.contains(&(topic, partition)));
        (is_waiting || self.is_leaving).then(|| now + LOOK_AGAIN)
    }

    pub(super) fn linger_for(&mut self, records: usize) {
        if self.takes_whole_batches {
            self.lingering.get_or_insert_with(|| (0, Instant::now() + LINGER)).0 += records;
        }
    }

    /// Gives how many offsets they cover.
    fn collect_verdicts(&mut self) -> usize {
        let mut verdicts = std::mem::take(&mut *self.outbox.lock());
        verdicts.sort_unstable_by_key(|(lease, offsets, _)| (*lease, offsets.start));
        let mut count = 0;
        for same in verdicts.chunk_by(|a, b| (a.0, a.1.end, a.2) == (b.0, b.1.start, b.2)) {
            let ((lease, first, verdict), (_, last, _)) = (&same[0], &same[same.len() - 1]);
            count += last.end.abs_diff(first.start) as usize;
            self.worker.decide(*lease, first.start..last.end, *verdict);
        }
        count
    }

    fn appetite(&self, lately: usize) -> Appetite {
        let (consumer, settings) = (&self.consumer, &self.consumer.settings);
        if consumer.pool.is_paused() {
            return Appetite::default();
        }
        let schedule = consumer.pool.lock();
        let (out, queued) = schedule.lanes.load();
        let capacity = Capacity {
            concurrency: settings.concurrency,
            call_size: if settings.handler.takes_batch { settings.batch_size } else { 1 },
            free_slots: schedule.free + usize::from(schedule.gathering.is_some()),
            queued: queued + schedule.returning.len(),
            held: out + queued,
            prefetch: settings.prefetch,
            bytes: self.account.credit().bytes,
            call_time: schedule.call_time,
            rate_limit: settings.rate_limit,
            breaker_is_open: false,
        };
        drop(schedule);
        let breaker_is_open = consumer.circuit.as_ref().is_some_and(Circuit::is_open);
        let capacity = Capacity { breaker_is_open, ..capacity };
        let all = appetite(&capacity, lately, self.record_bytes, self.worker.round_trip());
        Appetite { records: all.records.div_ceil(settings.instances), ..all }
    }

    /// Starts a suspect if it is its turn.
    fn is_ward_open(&mut self, now: Instant) -> bool {
        let consumer = &self.consumer;
        let is_calm = || {
            let is_copying = |held: &Held| held.lease.is_last() && !held.is_idle(consumer);
            let has_no_calls = consumer.pool.lock().free == consumer.settings.concurrency;
            has_no_calls
                && !self.held.values().any(is_copying)
                && self.outbox.lock().is_empty()
                && self.worker.is_calm()
        };
        let turn = consumer.commons.suspects.lock().turn(self.id, is_calm, now);
        if let Turn::Run((claim, record)) = &turn {
            let (first, times) = (record.first(), record.first().delivery_count());
            warn!(consumer = consumer.name(), "{first} runs alone, since this is delivery {times}");
            consumer.push(claim, record.clone());
        }
        matches!(turn, Turn::Open)
    }

    fn bury_the_lost(&mut self, now: Instant) {
        if self.lost.is_empty() {
            return;
        }
        let consumer = &self.consumer;
        let is_over =
            |(since, held): &mut (Instant, Held)| now >= *since + GRACE || held.is_idle(consumer);
        for (_, held) in self.lost.extract_if(.., is_over) {
            held.end(consumer, Ending::Abandoned);
            held.forget(consumer);
        }
        if self.lost.is_empty() {
            Vec::from_iter(self.held.keys().copied()).into_iter().for_each(|id| self.admit(id));
        }
    }

    /// Releases what has not started, but for records that have been delivered before. Those
    /// are left to the drain, so that restarts do not use up their deliveries.
    pub(super) fn give_up_the_unstarted(&mut self) {
        let consumer = self.consumer.clone();
        let suspects = consumer.commons.suspects.lock().discharge(self.id, |_| true);
        suspects.into_iter().for_each(|(claim, record)| consumer.push(&claim, record));
        let limit = self.delivery_limit;
        self.release_unstarted(|held| {
            is_spare(held.deliveries, limit) || held.waiting_room.is_some()
        });
    }

    fn release_unstarted(&mut self, is_it: impl Fn(&Held) -> bool) {
        for (&id, held) in self.held.iter_mut().filter(|(_, held)| is_it(held)) {
            let [claim] = &held.claims[..] else { continue };
            held.waiting_room.take().inspect(|room| room.abort());
            let from = self.consumer.pool.lock().lanes.recall(claim.id);
            self.worker.decide(id, from..i64::MAX, Verdict::Release);
        }
    }

    pub(super) fn keep_house(&mut self) {
        // A broker that cannot renew cannot keep to a number either, and would only give them back.
        if self.worker.can_renew() {
            let limit = self.delivery_limit;
            self.release_unstarted(|held| {
                is_spare(held.deliveries, limit)
                    && held.waiting_room.is_none()
                    && held.since.elapsed() >= STALE
            });
        }
        // A worker may have seen a deadline pass in the very moment in which it was renewed.
        let is_dead = |claim: &Arc<Claim>| {
            claim.broken.load(Ordering::Relaxed)
                || (!self.is_draining && claim.is(Ending::Cancelled))
        };
        for (id, held) in self.held.extract_if(.., |_, held| held.claims.iter().any(is_dead)) {
            held.end(&self.consumer, Ending::Cancelled);
            self.worker.decide(id, 0..i64::MAX, Verdict::Release);
            self.lost.push((Instant::now(), held));
        }
        let claims = self.held.values().flat_map(|held| &held.claims);
        claims.for_each(|claim| self.consumer.keep_vigil(claim));

        let flaw = |held: &Held| Some(format!("{}: {}", held.partition, held.flaw.as_ref()?));
        let mut own = self
            .standstills
            .iter()
            .filter(|(at, _)| self.is_starving && self.assigned.contains(at));
        let standstill = own.find(|(_, (_, is_unmoved))| *is_unmoved).map(|(partition, (start, _))| {
            format!(
                "{partition}: the broker hands out nothing more than {} offsets past {start}, where a member holds a record or a long aborted transaction begins",
                self.most_locks
            )
        });
        let trouble =
            self.held.values().find_map(flaw).or_else(|| self.worker.trouble()).or(standstill);
        self.set_stalled(trouble.is_some());
        if let Some(trouble) = trouble.filter(|_| !self.is_leaving) {
            self.complain(format!("cannot go on with {}", Escaped(trouble)), REMIND_EVERY);
        }
    }

    /// One cause often hits many leases, so a text is logged only once in `quiet`.
    pub(super) fn complain(&mut self, text: String, quiet: Duration) {
        let now = Instant::now();
        self.complaints.retain(|_, until| now < *until);
        self.complaints.entry(text).or_insert_with_key(|text| {
            warn!(consumer = self.consumer.name(), "{text}");
            now + quiet
        });
    }
}
