//! One member's share sessions, one with each broker. It does no I/O and has no clock.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::LeaderNotAvailable;
use kafka_protocol::messages::{
    GroupId, ShareAcknowledgeRequest, ShareAcknowledgeResponse, ShareFetchRequest,
    ShareFetchResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::leases::{Leases, Parcel, Place};
use super::{LeaseId, Loss, ShareEvent, Verdict};
use crate::config::Config;
use crate::error::Error;

/// A routine error is news only when it has lasted this long.
const PATIENCE: Duration = Duration::from_secs(10);
/// Until a broker has named one: the least that Kafka allows by default.
const SHORTEST_LOCK: Duration = Duration::from_secs(15);

pub(crate) enum Request {
    Fetch(ShareFetchRequest),
    Acknowledge(ShareAcknowledgeRequest),
}

pub(crate) enum Response {
    /// With the size of the buffer under it, and whether its broker knows renewals.
    Fetch(ShareFetchResponse, usize, bool),
    Acknowledge(ShareAcknowledgeResponse),
}

/// An assigned partition, as metadata shows it.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Assigned {
    pub topic: Arc<str>,
    /// Its address.
    pub leader: Option<Arc<str>>,
    pub leader_epoch: i32,
}

/// What keeps a broker or a partition from being asked.
#[derive(Default)]
pub(super) struct Rest {
    pub until: Option<Instant>,
    /// Since when it fails, how often, and with what.
    trouble: Option<(Instant, u32, Error)>,
}

impl Rest {
    pub(super) fn fail(&mut self, error: Error, config: &Config, now: Instant) {
        let (since, count) = self.trouble.take().map_or((now, 0), |(at, count, _)| (at, count + 1));
        let pause = config.error_backoff.saturating_mul(1 << count.min(16));
        self.until = Some(now + pause.min(config.longest_backoff));
        self.trouble = Some((since, count, error));
    }

    pub(super) fn recover(&mut self) {
        self.trouble = None;
    }

    pub(super) fn news(&self, now: Instant) -> Option<&Error> {
        let (since, _, error) = self.trouble.as_ref()?;
        (!error.is_routine() || now >= *since + PATIENCE).then_some(error)
    }
}

/// The one request that a session may have in flight.
pub(super) struct Flight {
    pub sent: Instant,
    pub parcel: Parcel,
    pub is_renewal: bool,
    /// How many records it asks for.
    pub asks_for: usize,
}

#[derive(Default)]
pub(super) struct Session {
    /// Of the next request. Zero opens the session, and -1 has closed it.
    pub epoch: i32,
    /// What the broker fetches for it, with each topic's name.
    pub partitions: BTreeMap<Place, Arc<str>>,
    pub flight: Option<Flight>,
    pub rest: Rest,
    /// Whether its last fetch brought records.
    pub is_fruitful: bool,
    pub fetched_last: bool,
    pub renewed_last: bool,
    pub knows_renewals: bool,
}

pub(crate) struct Machine {
    pub(super) config: Config,
    pub(super) group: GroupId,
    pub(super) member: StrBytes,
    pub(super) renew_every: Duration,
    /// Whether the group allows renewals.
    pub may_renew: bool,
    pub(super) assigned: BTreeMap<Place, (Assigned, Rest)>,
    /// By the broker's address.
    pub(super) sessions: BTreeMap<Arc<str>, Session>,
    pub(super) leases: Leases,
    pub(super) lock: Duration,
    /// Of a fetch from a backlog, smoothed.
    pub round_trip: Duration,
    /// Decides which broker is offered the appetite first.
    pub(super) turn: usize,
    pub(super) is_closing: bool,
    pub wants_metadata: bool,
}

impl Machine {
    pub(crate) fn new(
        config: Config,
        group: GroupId,
        member: StrBytes,
        renew_every: Duration,
    ) -> Self {
        let (assigned, sessions, leases, round_trip, turn) = Default::default();
        Self {
            config,
            group,
            member,
            renew_every,
            may_renew: true,
            assigned,
            sessions,
            leases,
            lock: SHORTEST_LOCK,
            round_trip,
            turn,
            is_closing: false,
            wants_metadata: false,
        }
    }

    pub(crate) fn assign(&mut self, partitions: BTreeMap<Place, Assigned>, now: Instant) {
        if !partitions.keys().eq(self.assigned.keys()) {
            let names = partitions.iter().map(|(place, one)| (one.topic.clone(), place.1));
            self.tell(ShareEvent::Assigned(names.collect()));
        }
        let mut former = std::mem::take(&mut self.assigned);
        for (place, news) in partitions {
            let entry = match former.remove(&place) {
                Some(known) if known.0.leader_epoch > news.leader_epoch => known,
                Some((_, rest)) => (news, rest),
                None => (news, Rest::default()),
            };
            self.assigned.insert(place, entry);
        }
        self.leases.lose(|lease| {
            let leader = self.assigned.get(&lease.place)?.0.leader.as_ref()?;
            (*leader != lease.broker).then_some(Loss::Moved)
        });
        for (Assigned { leader, .. }, rest) in self.assigned.values_mut() {
            match leader {
                Some(leader) => _ = self.sessions.entry(leader.clone()).or_default(),
                None => {
                    rest.fail(Error::Kafka(LeaderNotAvailable), &self.config, now);
                    self.wants_metadata = true;
                }
            }
        }
    }

    pub(crate) fn decide(&mut self, lease: LeaseId, offsets: Range<i64>, verdict: Verdict) {
        self.leases.decide(lease, offsets, verdict);
    }

    /// Releases what has no verdict, and ends each session once its verdicts are told.
    pub(crate) fn close(&mut self) {
        self.is_closing = true;
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.sessions.values().all(|session| session.flight.is_none() && session.epoch <= 0)
    }

    /// Whether no record can arrive, and no verdict is unconfirmed.
    pub(crate) fn is_calm(&self) -> bool {
        !self.is_fetching() && !self.leases.has_verdicts()
    }

    pub(crate) fn is_fetching(&self) -> bool {
        self.asked_for() > 0
    }

    /// Whether a verdict or an appetite could lead to a request right now.
    pub(crate) fn has_idle_session(&self) -> bool {
        let is_used =
            |broker: &Arc<str>| self.leads_any(broker) || self.leases.is_working_for(broker);
        self.sessions.iter().any(|(broker, session)| session.flight.is_none() && is_used(broker))
    }

    pub(super) fn asked_for(&self) -> usize {
        self.sessions.values().flat_map(|session| &session.flight).map(|one| one.asks_for).sum()
    }

    fn leads_any(&self, broker: &Arc<str>) -> bool {
        self.assigned.values().any(|(one, _)| one.leader.as_ref() == Some(broker))
    }

    /// What keeps records from being fetched, if that is news.
    pub(crate) fn trouble(&self, now: Instant) -> Option<String> {
        self.assigned.iter().find_map(|(place, (one, rest))| {
            let of_broker = || self.sessions.get(one.leader.as_ref()?)?.rest.news(now);
            let error = rest.news(now).or_else(of_broker)?;
            Some(format!("{}[{}]: {error}", one.topic, place.1))
        })
    }

    pub(crate) fn tell(&mut self, event: ShareEvent) {
        self.leases.events.push(event);
    }

    pub(crate) fn can_renew(&self) -> bool {
        let knows = |session: &Session| session.knows_renewals || session.epoch == 0;
        self.may_renew && self.sessions.values().all(knows)
    }

    pub(crate) fn has_events(&self) -> bool {
        !self.leases.events.is_empty()
    }

    pub(crate) fn take_events(&mut self) -> Vec<ShareEvent> {
        std::mem::take(&mut self.leases.events)
    }
}
