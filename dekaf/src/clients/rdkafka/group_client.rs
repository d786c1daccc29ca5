//! The librdkafka consumer behind a member, and its callbacks.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};
use tokio::sync::mpsc::UnboundedSender;

use super::list;
use super::member::GroupEvent;
use super::reach::Reach;
use crate::words::error::Error;
use crate::words::text::Escaped;
use crate::words::topic::{Position, TopicPartition};

pub(super) type GroupClient = BaseConsumer<Callbacks>;

/// A rebalance that librdkafka is waiting for us to answer.
pub(super) struct Question {
    pub assigns: bool,
    pub partitions: Vec<TopicPartition>,
}

/// It is dropped after its client has been destroyed, which closes `events`.
pub(super) struct Callbacks {
    pub reach: Reach,
    pub events: UnboundedSender<GroupEvent>,
    pub question: Mutex<Option<Question>>,
    /// Closing waits for every rebalance, so from then on they are answered at once.
    pub closing: AtomicBool,
    pub embedded: bool,
}

impl Callbacks {
    /// The mock does not keep leader epochs as Kafka does, so it is never sent any.
    pub(super) fn adapt(&self, position: Option<Position>) -> Option<Position> {
        position.map(|at| Position { epoch: at.epoch.filter(|_| !self.embedded), ..at })
    }
}

pub(super) fn answer(
    client: &GroupClient,
    assigns: bool,
    list: &TopicPartitionList,
) -> KafkaResult<()> {
    match (client.rebalance_protocol(), assigns) {
        (RebalanceProtocol::Cooperative, true) => client.incremental_assign(list),
        (RebalanceProtocol::Cooperative, false) => client.incremental_unassign(list),
        (_, true) => client.assign(list),
        (_, false) => client.unassign(),
    }
}

impl ConsumerContext for Callbacks {
    /// Only passes the question on, so that polling goes on through a drain.
    fn rebalance(&self, client: &GroupClient, code: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let assigns = code == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        if self.closing.load(Ordering::Relaxed) {
            _ = answer(client, assigns, list);
            return;
        }
        let partitions: Vec<_> =
            list::read(list).into_iter().map(|element| element.partition).collect();
        *self.question.lock() = Some(Question { assigns, partitions: partitions.clone() });
        _ = self.events.send(match assigns {
            true => GroupEvent::Assigned(partitions),
            false => GroupEvent::Revoked { partitions, lost: client.assignment_lost() },
        });
    }
}

impl ClientContext for Callbacks {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        self.reach.log(level, facility, text);
    }

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: KafkaError, reason: &str) {
        match error.rdkafka_error_code() {
            Some(code) if is_incurable(code) => {
                _ = self.events.send(GroupEvent::Failed(group_error(code, reason)));
            }
            // The consumer's own look at its topics reports these, and more clearly.
            Some(
                RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::UnknownPartition,
            ) => {}
            _ => self.reach.error(error, reason),
        }
    }
}

fn is_incurable(code: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode::*;
    matches!(
        code,
        GroupAuthorizationFailed
            | InconsistentGroupProtocol
            | InvalidGroupId
            | InvalidSessionTimeout
            | UnsupportedAssignor
            | UnsupportedFeature
            | UnsupportedVersion
    )
}

pub(super) fn group_error(code: RDKafkaErrorCode, reason: &str) -> Error {
    let reason = Escaped(reason);
    if is_incurable(code) {
        return Error::refused(format!("Kafka refused the group membership: {reason}"));
    }
    Error::kafka(format!("the Kafka client failed: {reason}"))
}
