//! What each share session asks next.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::{
    ShareAcknowledgeRequest, ShareFetchRequest, share_acknowledge_request as acknowledge,
    share_fetch_request as fetch,
};
use uuid::Uuid;

use super::leases::{Parcel, Place};
use super::machine::{Flight, Machine, Request};
use super::{Appetite, Loss};
use crate::alarm::Alarm;

/// Verdicts and other brokers wait behind a fetch, so it waits no longer than one of these.
const BRISK_WAIT: Duration = Duration::from_millis(5);
const WORKING_WAIT: Duration = Duration::from_millis(50);
const IDLE_WAIT: Duration = Duration::from_millis(500);
/// Among several brokers, one that had nothing last time is asked for only this part.
const PROBE: usize = 16;

/// The partitions that a session is to fetch, with each topic's name.
type Wanted = BTreeMap<Place, Arc<str>>;

impl Machine {
    /// Gives the requests to send, each with its broker, and when to plan again. Partitions that
    /// are `held_back` are not fetched.
    pub(crate) fn plan(
        &mut self,
        now: Instant,
        appetite: Appetite,
        held_back: impl Fn(&str, i32) -> bool,
    ) -> (Vec<(Arc<str>, Request)>, Option<Instant>) {
        let mut alarm = Alarm { now, next: None };
        self.expire(&mut alarm);
        if self.is_closing {
            self.leases.release_all();
        }
        let mut wanted = BTreeMap::<Arc<str>, Wanted>::new();
        for (&place, (one, rest)) in self.assigned.iter().filter(|_| !self.is_closing) {
            let is_ready = rest.until.is_none_or(|at| alarm.is_due(at));
            if let Some(leader) = one.leader.as_ref().filter(|_| is_ready)
                && !held_back(&one.topic, place.1)
            {
                wanted.entry(leader.clone()).or_default().insert(place, one.topic.clone());
            }
        }
        let is_fruitful = |broker: &&Arc<str>| self.sessions[*broker].is_fruitful;
        let (brokers, fruitful) = (wanted.len(), wanted.keys().filter(is_fruitful).count());

        let mut order: Vec<_> = self.sessions.keys().cloned().collect();
        let first = self.turn % order.len().max(1);
        order.rotate_left(first);
        let mut asks = Vec::new();
        for (at, broker) in order.into_iter().enumerate() {
            let session = &self.sessions[&broker];
            if session.flight.is_some() || !session.rest.until.is_none_or(|at| alarm.is_due(at)) {
                continue;
            }
            let part = match (brokers, session.is_fruitful) {
                (_, true) => fruitful.max(1),
                (1, _) => 1,
                _ => PROBE,
            };
            let left = appetite.records.saturating_sub(self.asked_for());
            let records = appetite.records.div_ceil(part).min(left);
            // A broker that gets none of the appetite waits for this one's fetch.
            let is_scarce = appetite.records < brokers;
            let wait = match () {
                () if appetite.is_brisk || (is_scarce && fruitful > 0) => BRISK_WAIT,
                () if is_scarce || self.leases.is_working_for(&broker) => WORKING_WAIT,
                () => IDLE_WAIT,
            };
            let own = Appetite { records, bytes: appetite.bytes / brokers.max(1), ..appetite };
            let wanted = wanted.remove(&broker).filter(|_| records > 0).unwrap_or_default();
            if let Some(request) = self.next_request(&broker, wanted, own, wait, &mut alarm) {
                if matches!(request, Request::Fetch(_)) {
                    self.turn = first + at + 1;
                }
                asks.push((broker, request));
            }
        }
        (asks, alarm.next)
    }

    pub(super) fn expire(&mut self, alarm: &mut Alarm) {
        self.leases.lose(|lease| {
            let renews = self.may_renew && self.sessions[&lease.broker].knows_renewals;
            let loss = if renews { Loss::Expired } else { Loss::Unrenewable };
            alarm.is_due(lease.term.deadline()).then(|| loss(lease.term.lasts))
        });
    }

    fn next_request(
        &mut self,
        broker: &Arc<str>,
        wanted: Wanted,
        appetite: Appetite,
        wait: Duration,
        alarm: &mut Alarm,
    ) -> Option<Request> {
        let (session, sent) = (self.sessions.get_mut(broker)?, alarm.now);
        let (epoch, member) = (session.epoch, Some(self.member.clone()));
        // Renewals travel alone, so that a refused one takes no verdict with it.
        let mut parcel = Parcel::new();
        // On a slow link the next is due as soon as one is answered, and must not come first again.
        let must_yield =
            session.renewed_last && (self.leases.has_verdicts_for(broker) || !wanted.is_empty());
        if self.may_renew && session.knows_renewals && !must_yield {
            parcel = self.leases.renewals(broker, alarm);
        }
        let is_renewal = !parcel.is_empty();
        session.renewed_last = is_renewal;
        // A fetch would add the partitions that it acknowledges to the session again.
        if !is_renewal && (wanted.is_empty() || session.fetched_last) {
            parcel = self.leases.verdicts(broker, |place| !wanted.contains_key(place));
        }
        let closes = self.is_closing && epoch > 0 && parcel.is_empty();
        session.fetched_last = parcel.is_empty() && !wanted.is_empty();
        if !parcel.is_empty() || closes {
            session.epoch = if closes { -1 } else { epoch };
            let request = ShareAcknowledgeRequest::default()
                .with_group_id(Some(self.group.clone()))
                .with_member_id(member)
                .with_share_session_epoch(session.epoch)
                .with_is_renew_ack(is_renewal)
                .with_topics(acknowledged(&parcel));
            session.flight = Some(Flight { sent, parcel, is_renewal, asks_for: 0 });
            return Some(Request::Acknowledge(request));
        }
        if wanted.is_empty() {
            return None;
        }

        let parcel = self.leases.verdicts(broker, |place| wanted.contains_key(place));
        let former = std::mem::replace(&mut session.partitions, wanted);
        let is_named = |place: &&Place| !former.contains_key(place) || parcel.contains_key(place);
        let named = session.partitions.keys().filter(is_named);
        let forgotten = former.keys().filter(|place| !session.partitions.contains_key(place));
        let forget = |(topic_id, partitions)| {
            fetch::ForgottenTopic::default().with_topic_id(topic_id).with_partitions(partitions)
        };
        let number = |size: usize| i32::try_from(size.max(1)).unwrap_or(i32::MAX);
        // A lock counts from the sending, so the wait must be a small part of it.
        let wait = wait.min(self.config.fetch_wait).min(self.lock / 8);
        let bytes = appetite.bytes.min(self.config.share_max_bytes).min(self.config.size_limit / 2);
        let request = ShareFetchRequest::default()
            .with_group_id(Some(self.group.clone()))
            .with_member_id(member)
            .with_share_session_epoch(epoch)
            .with_max_wait_ms(wait.as_millis() as i32)
            .with_min_bytes(self.config.fetch_min_bytes)
            .with_max_bytes(number(bytes))
            .with_max_records(number(appetite.records))
            .with_batch_size(number(appetite.records))
            .with_share_acquire_mode(appetite.is_exact.into())
            .with_topics(fetched(named, &parcel))
            .with_forgotten_topics_data(by_topic(forgotten, |place| place.1).map(forget).collect());
        session.flight = Some(Flight { sent, parcel, is_renewal, asks_for: appetite.records });
        Some(Request::Fetch(request))
    }
}

fn by_topic<'a, T>(
    places: impl Iterator<Item = &'a Place>,
    partition: impl Fn(&Place) -> T,
) -> impl Iterator<Item = (Uuid, Vec<T>)> {
    let mut topics = BTreeMap::<Uuid, Vec<T>>::new();
    places.for_each(|place| topics.entry(place.0).or_default().push(partition(place)));
    topics.into_iter()
}

/// The two requests have types of their own for the same fields.
macro_rules! batches {
    ($module:ident, $parcel:expr, $place:expr) => {{
        let batch = |(range, kind): &(Range<i64>, i8)| {
            $module::AcknowledgementBatch::default()
                .with_first_offset(range.start)
                .with_last_offset(range.end - 1)
                .with_acknowledge_types(vec![*kind])
        };
        $parcel.get($place).iter().flat_map(|item| &item.batches).map(batch).collect()
    }};
}

fn fetched<'a>(places: impl Iterator<Item = &'a Place>, parcel: &Parcel) -> Vec<fetch::FetchTopic> {
    let partition = |place: &Place| {
        fetch::FetchPartition::default()
            .with_partition_index(place.1)
            .with_acknowledgement_batches(batches!(fetch, parcel, place))
    };
    let topic = |(id, all)| fetch::FetchTopic::default().with_topic_id(id).with_partitions(all);
    by_topic(places, partition).map(topic).collect()
}

fn acknowledged(parcel: &Parcel) -> Vec<acknowledge::AcknowledgeTopic> {
    let partition = |place: &Place| {
        acknowledge::AcknowledgePartition::default()
            .with_partition_index(place.1)
            .with_acknowledgement_batches(batches!(acknowledge, parcel, place))
    };
    let topic =
        |(id, all)| acknowledge::AcknowledgeTopic::default().with_topic_id(id).with_partitions(all);
    by_topic(parcel.keys(), partition).map(topic).collect()
}
