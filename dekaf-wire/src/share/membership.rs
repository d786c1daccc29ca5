//! Keeps one member in its share group, on a connection of its own, and finds the leaders.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{
    FencedMemberEpoch, GroupAuthorizationFailed, GroupIdNotFound, GroupMaxSizeReached,
    InvalidGroupId, InvalidRequest, TopicAuthorizationFailed, UnknownMemberId, UnsupportedVersion,
};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, ShareGroupHeartbeatRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::group::{ShareGroup, Terms};
use super::leases::Place;
use super::machine::{Assigned, Rest};
use crate::connection::{ANSWER_LIMIT, Connection, address, text};
use crate::error::Error;

/// Between looks at the leaders, while an outage keeps asking for them.
const LEAST_APART: Duration = Duration::from_millis(50);
const FURTHEST_APART: Duration = Duration::from_secs(1);
/// A first assignment comes only with a later heartbeat, so those come sooner until it has.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const AT_ONCE: Duration = Duration::ZERO;

/// All that the membership knows, as of now.
#[derive(Clone, Default)]
pub(super) struct View {
    pub partitions: BTreeMap<Place, Assigned>,
    pub terms: Option<Terms>,
    pub trouble: Option<String>,
    pub failure: Option<Error>,
}

pub(super) struct Membership {
    pub group: ShareGroup,
    pub member: StrBytes,
    /// When its sender is dropped, the member leaves.
    pub topics: watch::Receiver<Vec<String>>,
    pub refresh: Arc<Notify>,
    pub view: watch::Sender<View>,
}

#[derive(Default)]
struct Standing {
    connection: Option<Connection>,
    epoch: i32,
    /// What the coordinator is known to have as our subscription.
    told: Option<Vec<String>>,
    /// Topics that metadata does not show yet stay here, since they are not sent again.
    assigned: Vec<Place>,
    brokers: Vec<Arc<str>>,
    refreshed: Option<Instant>,
    waiting_beats: u32,
    rest: Rest,
}

impl Membership {
    pub(super) async fn run(mut self) {
        let (mut standing, mut apart) = (Standing::default(), LEAST_APART);
        loop {
            let began = Instant::now();
            let late = |_| Err(Error::Timeout("a heartbeat".into()));
            let beat = timeout(3 * ANSWER_LIMIT, self.beat(&mut standing)).await;
            let next = match beat.unwrap_or_else(late) {
                Ok(pause) => {
                    standing.rest.recover();
                    began + pause
                }
                Err(error @ (Error::NoShareGroups | Error::Dismissed(_))) => {
                    return self.view.send_modify(|view| view.failure = Some(error));
                }
                Err(error) => {
                    (standing.connection, standing.told, standing.refreshed) = (None, None, None);
                    standing.rest.fail(error, self.group.connector.config(), Instant::now().into());
                    standing.rest.until.map_or(began, Instant::from)
                }
            };
            let trouble =
                standing.rest.news(began.into()).map(|error| format!("the group: {error}"));
            self.view.send_if_modified(|view| {
                std::mem::replace(&mut view.trouble, trouble) != view.trouble
            });
            let asked_to_refresh = async {
                sleep(apart).await;
                self.refresh.notified().await;
            };
            tokio::select! {
                changed = self.topics.changed() => if changed.is_err() { break },
                () = asked_to_refresh, if standing.connection.is_some() => {
                    (standing.refreshed, apart) = (None, FURTHEST_APART.min(apart * 2));
                }
                () = sleep_until(next) => apart = LEAST_APART.max(apart / 2),
            }
        }
        if let Some(mut connection) = standing.connection.filter(|_| standing.epoch > 0) {
            _ = connection.send(&self.heartbeat(-1), 1..=1, AT_ONCE).await;
        }
    }

    fn heartbeat(&self, epoch: i32) -> ShareGroupHeartbeatRequest {
        let rack = Some(&self.group.connector.config().rack).filter(|rack| !rack.is_empty());
        ShareGroupHeartbeatRequest::default()
            .with_group_id(self.group.id.clone())
            .with_member_id(self.member.clone())
            .with_member_epoch(epoch)
            .with_rack_id(rack.map(|rack| text(rack)))
    }

    /// Gives the time until the next.
    async fn beat(&mut self, standing: &mut Standing) -> Result<Duration, Error> {
        let topics = self.topics.borrow_and_update().clone();
        if topics.is_empty() && standing.epoch == 0 {
            return Ok(ANSWER_LIMIT);
        }
        let connection = match &mut standing.connection {
            Some(connection) => connection,
            none => none.insert(self.group.coordinator(&standing.brokers).await?),
        };
        let names = (standing.told.as_ref() != Some(&topics))
            .then(|| topics.iter().map(|name| TopicName(text(name))).collect());
        let request = self.heartbeat(standing.epoch).with_subscribed_topic_names(names);
        let late = |_| Error::Timeout("a heartbeat".into());
        let sending = timeout(ANSWER_LIMIT, connection.send(&request, 1..=1, AT_ONCE));
        let (response, _) = sending.await.map_err(late)??;
        match Error::check(response.error_code) {
            Ok(()) => {}
            Err(Error::Kafka(UnknownMemberId | FencedMemberEpoch | GroupIdNotFound))
                if standing.epoch > 0 =>
            {
                (standing.epoch, standing.told) = (0, None);
                return Ok(LEAST_APART);
            }
            Err(Error::Kafka(UnsupportedVersion)) => return Err(Error::NoShareGroups),
            Err(
                error @ Error::Kafka(
                    GroupAuthorizationFailed
                    | GroupIdNotFound
                    | GroupMaxSizeReached
                    | InvalidGroupId
                    | InvalidRequest
                    | TopicAuthorizationFailed,
                ),
            ) => {
                let said = response.error_message.map(|said| said.to_string());
                return Err(Error::Dismissed(said.unwrap_or_else(|| error.to_string())));
            }
            Err(error) => return Err(error),
        }
        (standing.epoch, standing.told) = (response.member_epoch, Some(topics));
        if let Some(assignment) = response.assignment {
            let places = assignment.topic_partitions.into_iter().flat_map(|topic| {
                topic.partitions.into_iter().map(move |partition| (topic.topic_id, partition))
            });
            let kept = standing.assigned.iter().copied().filter(|_| self.group.is_on_mock);
            let mut places: Vec<_> = places.chain(kept).collect();
            places.sort();
            places.dedup();
            if places != standing.assigned {
                (standing.assigned, standing.refreshed) = (places, None);
            }
        }
        let every = self.group.connector.config().refresh_interval;
        if standing.refreshed.is_none_or(|at| !every.is_zero() && at.elapsed() >= every) {
            self.look_around(standing).await?;
        }
        let interval = Duration::from_millis(response.heartbeat_interval_ms.max(10) as u64);
        let is_waiting = standing.assigned.is_empty() || standing.refreshed.is_none();
        standing.waiting_beats = if is_waiting { standing.waiting_beats + 1 } else { 0 };
        let sooner = FIRST_PAUSE * standing.waiting_beats.min(1_000);
        Ok(if is_waiting { interval.min(sooner) } else { interval })
    }

    /// Reads the leaders and the group's settings.
    async fn look_around(&self, standing: &mut Standing) -> Result<(), Error> {
        let Some(connection) = &mut standing.connection else { return Ok(()) };
        let topic =
            |name: &String| MetadataRequestTopic::default().with_name(Some(TopicName(text(name))));
        let request = MetadataRequest::default()
            .with_topics(Some(standing.told.iter().flatten().map(topic).collect()))
            .with_allow_auto_topic_creation(false);
        let (response, _) = connection.send(&request, 10..=12, AT_ONCE).await?;
        let brokers = response.brokers.iter();
        let brokers: BTreeMap<_, _> =
            brokers.map(|one| (one.node_id, address(&one.host, one.port))).collect();
        let mut partitions = BTreeMap::new();
        for topic in &response.topics {
            let Some(name) = topic.name.as_ref().map(|name| Arc::<str>::from(name.as_str())) else {
                continue;
            };
            for one in &topic.partitions {
                let (place, leader) = ((topic.topic_id, one.partition_index), one.leader_id);
                if standing.assigned.binary_search(&place).is_ok() {
                    let (leader, leader_epoch) = (brokers.get(&leader).cloned(), one.leader_epoch);
                    partitions
                        .insert(place, Assigned { topic: name.clone(), leader, leader_epoch });
                }
            }
        }
        let terms = match self.group.is_on_mock {
            true => None,
            false => Some(self.group.terms(connection).await?),
        };
        standing.brokers = brokers.into_values().collect();
        standing.refreshed = (partitions.len() == standing.assigned.len()).then(Instant::now);
        self.view.send_modify(|view| (view.partitions, view.terms) = (partitions, terms));
        Ok(())
    }
}
