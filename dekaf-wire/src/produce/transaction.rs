//! Transactions whose records are all known when they begin, so that each is open for moments.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, GroupId,
    InitProducerIdRequest, ProducerId, TopicName, TransactionalId, TxnOffsetCommitRequest,
};
use tokio::time::{sleep, timeout};

use super::answers::rest;
use super::driver::Driver;
use super::machine::{Machine, Topic};
use super::shipment::{Refusal, Shipment};
use crate::batch::{Position, Stamp};
use crate::connection::frame::Request;
use crate::connection::{ANSWER_LIMIT, Connection, Connector, Coordinator, text};
use crate::error::Error;

/// The last transaction's markers take about this long to be written.
const MARKER_TIME: Duration = Duration::from_millis(2);

/// Who a member of a consumer group is now. Its coordinator refuses offsets from any other.
#[derive(Clone, Debug)]
pub struct Generation {
    /// The group's generation, or under KIP-848 the member's epoch.
    pub number: i32,
    /// The member's id.
    pub member: String,
    /// Its `group.instance.id`.
    pub instance: Option<String>,
}

/// An offset to commit.
#[derive(Clone, Debug)]
pub struct Commit {
    /// The topic's name.
    pub topic: Arc<str>,
    /// The partition's number.
    pub partition: i32,
    /// Where its next reader begins.
    pub position: Position,
    /// What is stored with it.
    pub metadata: String,
}

/// Makes one transaction after another under one id.
///
/// Call [`write`](Self::write), [`add_offsets`](Self::add_offsets) and [`commit`](Self::commit)
/// in turn. If one fails or is dropped, call [`reset`](Self::reset).
pub struct Transactor {
    connector: Connector,
    id: TransactionalId,
    group: GroupId,
    driver: Driver,
    /// By [`Coordinator`].
    coordinators: [Option<Connection>; 2],
    /// A request of this epoch may still be on its way, and must not meet the next transaction.
    is_in_doubt: bool,
}

impl Transactor {
    /// It connects to nothing yet.
    pub fn new(connector: Connector, id: &str, group: &str) -> Self {
        let driver = Driver::new(Machine::new(connector.config().clone()), connector.clone());
        let (id, group) = (TransactionalId(text(id)), GroupId(text(group)));
        Self { connector, id, group, driver, coordinators: [None, None], is_in_doubt: true }
    }

    /// Takes a new epoch. That aborts an open transaction, and fences all requests made so far.
    ///
    /// # Errors
    /// Why the coordinator refused, or has not answered within `transaction.timeout.ms`.
    pub async fn reset(&mut self) -> Result<(), Error> {
        let mut config = self.connector.config().clone();
        config.write_timeout = config.write_timeout.min(config.transaction_timeout);
        config.linger = Duration::ZERO;
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.id.clone()))
            .with_transaction_timeout_ms(config.transaction_timeout.as_millis() as i32);
        let mut machine = Machine::new(config);
        machine.brokers = std::mem::take(&mut self.driver.machine.brokers);
        machine.transaction = Some(self.id.clone());
        (self.driver, self.is_in_doubt) = (Driver::new(machine, self.connector.clone()), true);

        let given = self.ask(Coordinator::Transaction, &request, 0..=4, |it| it.error_code).await?;
        let stamp = Stamp::first(given.producer_id.0, given.producer_epoch).in_transaction();
        (self.driver.machine.identity, self.is_in_doubt) = (Some(stamp), false);
        Ok(())
    }

    /// Begins a transaction, and writes `shipments`, which must not be patient.
    ///
    /// # Errors
    /// Why the coordinator refused. A record that is refused says so in its shipment, and others
    /// may then be left waiting.
    pub async fn write(&mut self, shipments: &[Arc<Shipment>]) -> Result<(), Error> {
        if self.is_in_doubt {
            self.reset().await?;
        }
        let (machine, now) = (&mut self.driver.machine, Instant::now());
        shipments.iter().for_each(|shipment| machine.take(shipment, None, now));
        machine.is_held = true;
        self.drive(|machine| machine.topics.values().all(|topic| topic.unplaced.is_empty())).await;
        if !self.enlist(shipments).await? {
            return Ok(());
        }
        self.driver.machine.is_held = false;
        self.drive(|_| shipments.iter().all(|shipment| shipment.has_ended())).await;
        Ok(())
    }

    /// Adds offsets of the group to the transaction.
    ///
    /// # Errors
    /// [`Error::StaleGeneration`], after which it may be called again, or another refusal.
    pub async fn add_offsets(
        &mut self,
        member: &Generation,
        commits: &[Commit],
    ) -> Result<(), Error> {
        // Kafka does not check a commit that names no member.
        if member.number <= 0 || member.member.is_empty() {
            return Err(Error::StaleGeneration);
        }
        let (producer, epoch) = self.identity();
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(producer)
            .with_producer_epoch(epoch)
            .with_group_id(self.group.clone());
        self.ask(Coordinator::Transaction, &request, 0..=3, |it| it.error_code).await?;

        let mut topics = BTreeMap::<_, Vec<_>>::new();
        for Commit { topic, partition, position, metadata } in commits {
            let commit = TxnOffsetCommitRequestPartition::default()
                .with_partition_index(*partition)
                .with_committed_offset(position.offset)
                .with_committed_leader_epoch(position.epoch.unwrap_or(-1))
                .with_committed_metadata(Some(text(metadata)));
            topics.entry(&**topic).or_default().push(commit);
        }
        let topic = |(name, commits)| {
            TxnOffsetCommitRequestTopic::default()
                .with_name(TopicName(text(name)))
                .with_partitions(commits)
        };
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id.clone())
            .with_group_id(self.group.clone())
            .with_producer_id(producer)
            .with_producer_epoch(epoch)
            .with_generation_id_or_member_epoch(member.number)
            .with_member_id(text(&member.member))
            .with_group_instance_id(member.instance.as_deref().map(text))
            .with_topics(topics.into_iter().map(topic).collect());
        let asking = self.ask(Coordinator::Group, &request, 3..=3, |response| {
            let all = response.topics.iter().flat_map(|topic| &topic.partitions);
            all.map(|one| one.error_code).find(|&code| code != 0).unwrap_or(0)
        });
        match asking.await {
            Err(Error::Kafka(IllegalGeneration | StaleMemberEpoch | RebalanceInProgress)) => {
                Err(Error::StaleGeneration)
            }
            result => result.map(drop),
        }
    }

    /// Commits the transaction.
    ///
    /// # Errors
    /// Why the coordinator has not confirmed that. It may have been committed all the same.
    pub async fn commit(&mut self) -> Result<(), Error> {
        let (producer, epoch) = self.identity();
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(producer)
            .with_producer_epoch(epoch)
            .with_committed(true);
        self.ask(Coordinator::Transaction, &request, 0..=3, |it| it.error_code).await.map(drop)
    }

    fn identity(&self) -> (ProducerId, i16) {
        let stamp = self.driver.machine.identity;
        stamp.map_or((ProducerId(-1), -1), |stamp| (ProducerId(stamp.producer), stamp.epoch))
    }

    async fn drive(&mut self, is_done: impl Fn(&Machine) -> bool) {
        loop {
            let alarm = self.driver.launch();
            if is_done(&self.driver.machine) {
                return;
            }
            self.driver.land(alarm).await;
        }
    }

    /// Tells the coordinator of the partitions that have records. Says false if it refuses a topic.
    async fn enlist(&mut self, shipments: &[Arc<Shipment>]) -> Result<bool, Error> {
        let loaded = |(name, topic): (&Arc<str>, &Topic)| {
            let all = topic.partitions.iter().zip(0..);
            let loaded = all.filter_map(|(partition, index)| partition.since().map(|_| index));
            AddPartitionsToTxnTopic::default()
                .with_name(TopicName(text(name)))
                .with_partitions(loaded.collect())
        };
        let topics = self.driver.machine.topics.iter().filter(|(_, topic)| !topic.is_idle());
        let (topics, (producer, epoch)) = (topics.map(loaded).collect::<Vec<_>>(), self.identity());
        if topics.is_empty() {
            return Ok(true);
        }
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(producer)
            .with_v3_and_below_producer_epoch(epoch)
            .with_v3_and_below_topics(topics);
        let mut culprit = None;
        let asking = self.ask(Coordinator::Transaction, &request, 0..=3, |response| {
            let all = response.results_by_topic_v3_and_below.iter().flat_map(|topic| {
                topic.results_by_partition.iter().map(|one| (&topic.name, one.partition_error_code))
            });
            let mut faults =
                all.filter(|&(_, code)| code != 0 && code != OperationNotAttempted.code());
            let Some((topic, code)) = faults.next() else { return 0 };
            culprit = Some(topic.as_str().into());
            code
        });
        match (asking.await, culprit) {
            (
                Err(error @ Error::Kafka(TopicAuthorizationFailed | UnknownTopicOrPartition)),
                Some(topic),
            ) => {
                let refusal = Arc::new(Refusal { topic, error });
                shipments.iter().for_each(|shipment| shipment.hinder(&refusal));
                Ok(false)
            }
            (result, _) => result.map(|_| true),
        }
    }

    /// Asks a coordinator, and again while `code_of` its answer is an error that passes.
    async fn ask<R: Request>(
        &mut self,
        whom: Coordinator,
        request: &R,
        versions: RangeInclusive<i16>,
        mut code_of: impl FnMut(&R::Response) -> i16,
    ) -> Result<R::Response, Error> {
        let (deadline, mut failures) =
            (Instant::now() + self.connector.config().transaction_timeout, 0);
        loop {
            let error = match self.ask_once(whom, request, versions.clone()).await {
                Ok(response) => match Error::check(code_of(&response)) {
                    Ok(()) => return Ok(response),
                    Err(error) => error,
                },
                Err(error) => error,
            };
            let is_busy = error == Error::Kafka(ConcurrentTransactions);
            self.is_in_doubt |= !is_busy;
            if !(is_busy || error.is_routine()) || Instant::now() >= deadline {
                return Err(error);
            }
            self.coordinators[whom as usize].take_if(|_| !is_busy);
            failures += 1;
            sleep(if is_busy { MARKER_TIME * failures.min(50) } else { rest(failures) }).await;
        }
    }

    async fn ask_once<R: Request>(
        &mut self,
        whom: Coordinator,
        request: &R,
        versions: RangeInclusive<i16>,
    ) -> Result<R::Response, Error> {
        let key = if whom == Coordinator::Group { &self.group.0 } else { &self.id.0 };
        let connection = match &mut self.coordinators[whom as usize] {
            Some(connection) => connection,
            none => {
                let known = self.driver.machine.addresses();
                none.insert(self.connector.coordinator(whom, key, &known).await?)
            }
        };
        let late = |_| Error::Timeout(format!("{:?}", R::KEY));
        let sending = timeout(ANSWER_LIMIT, connection.send(request, versions, Duration::ZERO));
        Ok(sending.await.map_err(late)??.0)
    }
}

impl std::fmt::Debug for Transactor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Transactor({})", self.id.as_str())
    }
}
