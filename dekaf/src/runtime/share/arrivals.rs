//! What a member does with what its group and its brokers tell it.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use dekaf_wire::share::{Acquired, LeaseId, Loss, ShareEvent, Terms, Verdict};
use futures_util::FutureExt;
use futures_util::future::{AbortHandle, abortable};
use tokio::sync::mpsc::unbounded_channel;
use tracing::{error, info, warn};

use super::Session;
use super::joining::failure;
use super::lease::Lease;
use crate::decisions::checkpoint::Checkpoint;
use crate::decisions::ward::{Standing, Ward, is_spare};
use crate::runtime::claim::{Claim, Ending, Role};
use crate::runtime::consumer::Consumer;
use crate::runtime::item::Item;
use crate::runtime::route::Destination;
use crate::runtime::tier::{Arrival, is_due};
use crate::words::error::Error;
use crate::words::failure::Rebalance;
use crate::words::outcome::{FailureKind, Fault, Remedy};
use crate::words::run::{Run, Slice};
use crate::words::text::Escaped;
use crate::words::topic::{Position, TopicPartition, list};

/// Kafka's defaults, for brokers that do not tell their own.
const USUAL_DELIVERY_LIMIT: u32 = 5;
const USUAL_LOCKS: u32 = 2_000;

/// Ordered by group, partition and offset.
pub(in crate::runtime) type Suspects = Ward<(Arc<str>, TopicPartition, i64), (Arc<Claim>, Slice)>;

/// A lease that this member holds.
pub(super) struct Held {
    pub lease: Arc<Lease>,
    pub partition: TopicPartition,
    pub deliveries: u32,
    /// One, or one for each record that is treated on its own.
    pub claims: Vec<Arc<Claim>>,
    /// Records that have not been given to the lanes, the ward or a waiting room yet.
    pub parked: Vec<Slice>,
    pub waiting_room: Option<AbortHandle>,
    /// Since when all of its records could have started.
    pub since: Instant,
    /// Why its records cannot be read. It is held for good, since a release would skip them in
    /// the end.
    pub flaw: Option<String>,
}

impl Held {
    pub(super) fn end(&self, consumer: &Consumer, ending: Ending) {
        self.waiting_room.iter().for_each(AbortHandle::abort);
        self.claims.iter().for_each(|claim| consumer.pool.end(claim, ending));
    }

    pub(super) fn is_idle(&self, consumer: &Consumer) -> bool {
        self.claims.iter().all(|claim| consumer.pool.is_idle(claim))
    }

    pub(super) fn forget(&self, consumer: &Consumer) {
        self.claims.iter().for_each(|claim| consumer.pool.lock().lanes.remove(claim.id));
    }

    /// Says so if the end of this lease makes the broker drop a record.
    pub(super) fn mourn(&self, consumer: &Consumer, why: impl Display) {
        let unfinished = self.claims.iter().filter_map(|claim| consumer.pool.oldest(claim));
        let places = unfinished.map(|offset| format!("@{offset}"));
        let places = places.chain(self.flaw.iter().map(|flaw| format!(" ({})", Escaped(flaw))));
        for place in places.filter(|_| self.lease.is_last()) {
            mourn(consumer, format_args!("{}{place}", self.partition), &why);
        }
    }
}

/// For records that arrive while their member closes.
pub(super) fn mourn_late(consumer: &Consumer, acquired: &Acquired, limit: u32) {
    let Acquired { partition: (topic, at), deliveries, records, .. } = acquired;
    let entries = records.iter().flatten().flat_map(|chunk| &chunk.entries);
    for entry in entries.filter(|_| Standing::of(*deliveries, limit) == Standing::Last) {
        mourn(consumer, format_args!("{topic}[{at}]@{}", entry.offset), "its member left");
    }
}

fn mourn(consumer: &Consumer, record: impl Display, why: impl Display) {
    error!(
        consumer = consumer.name(),
        "{record} was on its last delivery and has no dead letter, since {why}; the group will skip it, and it remains in its topic"
    );
}

impl Session {
    pub(super) fn on_event(&mut self, event: ShareEvent) -> Result<(), Error> {
        match event {
            ShareEvent::Failed(error) => return Err(failure(&error)),
            ShareEvent::Terms(terms) => self.heed(&terms),
            ShareEvent::Assigned(_) if self.is_leaving => {}
            ShareEvent::Assigned(all) => {
                let all = all.into_iter().map(|(topic, at)| TopicPartition::new(topic, at));
                self.on_assignment(all.collect());
            }
            ShareEvent::Acquired(acquired) => self.hold(acquired),
            ShareEvent::Renewed(lease, deadline) => {
                self.held.get(&lease).inspect(|held| *held.lease.deadline.lock() = deadline);
            }
            ShareEvent::Confirmed { lease, finished, is_over } => {
                let Some(Held { partition, .. }) = self.held.get(&lease) else { return Ok(()) };
                let mut sharing = self.consumer.sharing.lock();
                *sharing.finished.entry(partition.clone()).or_default() += finished as i64;
                drop(sharing);
                if is_over {
                    self.held.remove(&lease).inspect(|held| held.forget(&self.consumer));
                }
            }
            ShareEvent::Lost(lease, loss) => self.lose(lease, &loss),
        }
        Ok(())
    }

    pub(super) fn heed(&mut self, terms: &Terms) {
        let configured = self.consumer.settings.share.details().delivery_limit;
        let limit = terms.delivery_limit().into_iter().chain(configured).min();
        let limit = limit.unwrap_or(USUAL_DELIVERY_LIMIT);
        self.most_locks = terms.most_locks().unwrap_or(USUAL_LOCKS);
        for Held { lease, deliveries, .. } in self.held.values() {
            lease
                .is_last
                .store(Standing::of(*deliveries, limit) == Standing::Last, Ordering::Relaxed);
        }
        if std::mem::replace(&mut self.delivery_limit, limit) != limit && limit < 4 {
            warn!(
                consumer = self.consumer.name(),
                "the group delivers a record only {limit} times, so a crash or a restart can dead-letter sound ones; raise its `share.delivery.count.limit`"
            );
        }
    }

    pub(super) fn on_assignment(&mut self, now: BTreeSet<TopicPartition>) {
        let former = std::mem::replace(&mut self.assigned, now.clone());
        for (is_gain, changed) in [(false, &former - &now), (true, &now - &former)] {
            if changed.is_empty() {
                continue;
            }
            let (consumer, partitions) = (self.consumer.clone(), Vec::from_iter(changed));
            let verb = if is_gain { "assigned" } else { "giving up" };
            info!(consumer = consumer.name(), "{verb} {}", list(&partitions));
            self.hooks.push_back(Box::pin(async move {
                let (name, functions) = (&consumer.settings.name, &consumer.settings.functions);
                let event = Rebalance { consumer: name.clone(), partitions, lost: false };
                match is_gain {
                    true => consumer.hook("on_assign", functions.on_assign.as_ref(), &event).await,
                    false => consumer.hook("on_revoke", functions.on_revoke.as_ref(), &event).await,
                };
            }));
        }
        self.set_joined(!self.is_leaving && (self.is_joined || !now.is_empty()));
        self.consumer.sharing.lock().assigned.insert(self.id, now);
    }

    fn hold(&mut self, acquired: Acquired) {
        let Acquired { lease: id, partition: (topic, at), deliveries, deadline, records } =
            acquired;
        let partition = TopicPartition::new(topic, at);
        let is_last = Standing::of(deliveries, self.delivery_limit) == Standing::Last;
        let lease = Lease {
            id,
            deadline: deadline.into(),
            outbox: self.outbox.clone(),
            is_last: is_last.into(),
        };
        let flaw = records.as_ref().err().map(ToString::to_string);
        // Records that wait until they are due must not use up the sources' room.
        let tier = self.roles.get(partition.topic()).and_then(|role| role.tier);
        let account = tier.map_or(self.account.clone(), |_| self.consumer.pool.open_account(tier));
        let run = |chunk: dekaf_wire::Chunk| {
            self.record_bytes = chunk.buffer.len() / chunk.entries.len();
            let run = Run::in_place(partition.clone(), chunk).delivered(deliveries);
            Slice::from(run.charged_to(&account))
        };
        let parked: Vec<_> = records.into_iter().flatten().map(run).collect();
        self.linger_for(parked.iter().map(Slice::len).sum());
        let (claims, waiting_room, since) = (Vec::new(), None, Instant::now());
        let held = Held {
            lease: lease.into(),
            partition,
            deliveries,
            claims,
            parked,
            waiting_room,
            since,
            flaw,
        };
        self.held.insert(id, held);
        if self.lost.is_empty() || is_last {
            self.admit(id);
        }
    }

    /// Sends a lease's parked records on their way.
    pub(super) fn admit(&mut self, id: LeaseId) {
        let Some(held) = self.held.get_mut(&id).filter(|held| !held.parked.is_empty()) else {
            return;
        };
        let (consumer, parked) = (&self.consumer, std::mem::take(&mut held.parked));
        let standing = Standing::of(held.deliveries, self.delivery_limit);
        let is_unwanted =
            self.is_draining || (self.is_leaving && is_spare(held.deliveries, self.delivery_limit));
        if is_unwanted && standing != Standing::Last {
            return self.worker.decide(id, 0..i64::MAX, Verdict::Release);
        }
        let role = self.roles.get(held.partition.topic()).cloned();
        let role =
            role.unwrap_or_else(|| Role { source: held.partition.topic.clone(), tier: None });
        let delay = role.tier.filter(|_| !consumer.commons.skip_delays);
        let mut new_claim = || {
            let claim =
                Claim::new(held.partition.clone(), role.clone(), Some(held.lease.clone()), None);
            consumer.add_claim(&claim, Checkpoint::at(Position { offset: 0, epoch: None }, None));
            held.claims.push(claim.clone());
            claim
        };
        match (standing, delay) {
            (Standing::Clear, None) => {
                let claim = new_claim();
                parked.into_iter().for_each(|records| consumer.push(&claim, records));
            }
            (Standing::Clear, Some(delay)) => {
                let (room, arrivals) = unbounded_channel();
                let arrive = |records| _ = room.send((Instant::now(), Arrival::Records(records)));
                parked.into_iter().for_each(arrive);
                let waiting = consumer.clone().admit_when_due(new_claim(), delay, arrivals);
                let (waiting, handle) = abortable(waiting);
                held.waiting_room = Some(handle);
                self.waiting_rooms.push(Box::pin(waiting.map(move |_| id)));
            }
            (standing, delay) => {
                for record in parked.into_iter().flat_map(Slice::singles) {
                    let (claim, offset) = (new_claim(), record.entries()[0].offset);
                    let is_early = delay.is_some_and(|delay| !is_due(record.first(), delay));
                    match standing {
                        // It has never run, and restarts must not use up its deliveries.
                        _ if is_early => consumer.divert(claim, record, Destination::SameTier),
                        Standing::Suspect(_) if self.is_leaving => consumer.push(&claim, record),
                        Standing::Suspect(chances) => {
                            let group = consumer.settings.group.clone();
                            let key = (group, claim.partition.clone(), offset);
                            let mut ward = consumer.commons.suspects.lock();
                            ward.admit(self.id, chances, key, (claim, record), Instant::now());
                        }
                        _ => consumer.divert(claim, record, Destination::DeadLetter),
                    }
                }
            }
        }
        held.since = Instant::now();
        if self.is_leaving {
            self.give_up_the_unstarted();
        }
    }

    pub(super) fn end_wait(&mut self, id: LeaseId) {
        if let Some(held) = self.held.get_mut(&id) {
            (held.waiting_room, held.since) = (None, Instant::now());
        }
    }

    fn lose(&mut self, id: LeaseId, loss: &Loss) {
        let Some(held) = self.held.remove(&id) else { return };
        let is_its =
            |(claim, _): &(Arc<Claim>, Slice)| held.claims.iter().any(|own| own.id == claim.id);
        self.consumer.commons.suspects.lock().discharge(self.id, is_its);
        held.end(&self.consumer, Ending::Cancelled);
        let cause = Escaped(loss);
        held.mourn(&self.consumer, format_args!("its lock was lost: {cause}"));
        let text = format!(
            "lost a lock in {}, so its records will be delivered again: {cause}",
            held.partition
        );
        self.complain(text, Duration::from_secs(1));
        self.lost.push((Instant::now(), held));
    }
}

impl Consumer {
    /// Copies a record without a call, since the broker would drop it soon.
    fn divert(self: &Arc<Self>, claim: Arc<Claim>, record: Slice, destination: Destination) {
        self.pool.lock().lanes.push_detached(claim.id, record.clone());
        if let Some(item) = self.item(claim, record) {
            self.divert_item(item, destination);
        }
    }

    pub(in crate::runtime) fn divert_item(
        self: &Arc<Self>,
        mut item: Item,
        destination: Destination,
    ) {
        let times = item.record().delivery_count();
        let cause = format!("it was delivered {times} times and never settled");
        // No call has failed, so none is counted.
        let fault = Fault::new(FailureKind::DeliveryLimit, cause).with(Remedy::Wait);
        let (failure, consumer) = (item.fail(self, fault), self.clone());
        self.commons.runtime.spawn(async move {
            if matches!(destination, Destination::DeadLetter) {
                let (record, topic) = (failure.record(), consumer.topic_for(&item, destination));
                let cause = failure.error();
                warn!(consumer = consumer.name(), "{record} is sent to {topic} unhandled: {cause}");
                consumer.report(&failure).await;
            }
            consumer.route(item, failure, destination).await;
        });
    }
}
