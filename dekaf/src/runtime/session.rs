//! One member's life in its group: it follows rebalances, and owns the claims that they bring.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::adoption::Reset;
use super::claim::{Claim, Role};
use super::commits::Committer;
use super::consumer::Consumer;
use super::drain::Parting;
use super::plan::Plan;
use super::publish::transaction::Transaction;
use super::starts::{Beginning, Unknown};
use crate::clients::direct::Direct;
use crate::clients::rdkafka::{GroupEvent, Member};
use crate::decisions::checkpoint::Checkpoint;
use crate::words::error::{Error, ErrorKind};
use crate::words::topic::{TopicId, TopicPartition, list};

/// How long leaving the group is waited for.
const CLOSE_LIMIT: Duration = Duration::from_secs(2);
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// A partition that this member owns.
pub(super) struct Owned {
    pub claim: Arc<Claim>,
    pub topic_id: Option<TopicId>,
    /// What the broker is known to have stored, or what needs no storing.
    pub committed: Checkpoint,
    pub is_doubted: bool,
    /// Its offsets are no longer ours to commit.
    pub void: bool,
}

impl Owned {
    /// Has the next commit include this partition, whether it has moved or not.
    pub(super) fn doubt_commit(&mut self) {
        self.is_doubted = true;
    }
}

pub(super) struct Session {
    pub consumer: Arc<Consumer>,
    pub member: Member,
    pub direct: Option<Direct>,
    pub owned: Mutex<BTreeMap<TopicPartition, Owned>>,
    pub committer: Committer,
    pub transaction: Option<Arc<Transaction>>,
    /// Claims that must be made anew.
    pub resets: UnboundedSender<(Arc<Claim>, Reset)>,
    /// Kept after a topic has left the plan, since an assignment may still name it.
    pub roles: Mutex<BTreeMap<String, Role>>,
    joined: AtomicBool,
    /// It has subscribed, and has heard nothing from the group yet.
    pub joining: AtomicBool,
    /// The generation that it was thrown out of, which librdkafka goes on naming.
    lost_in: AtomicI32,
}

/// Runs one member until `stop` fires or its client fails, and then leaves the group.
pub(super) async fn run(
    consumer: Arc<Consumer>,
    instance: usize,
    plans: watch::Receiver<Option<Plan>>,
    stop: &CancellationToken,
) -> Result<(), Error> {
    let (member, mut events) = Member::new(&consumer.cluster, &consumer.settings.group, instance)?;
    let direct = consumer.direct_fetcher()?;
    let transaction =
        consumer.settings.transactional.then(|| Transaction::new(&consumer, instance));
    let transaction = transaction.transpose()?;
    let (resets, reset_requests) = unbounded_channel();
    let (owned, committer, roles, joined, joining, lost_in) = Default::default();
    let session = Session {
        consumer,
        member,
        direct,
        owned,
        committer,
        transaction,
        resets,
        roles,
        joined,
        joining,
        lost_in,
    };
    let life = async {
        let result = tokio::select! {
            biased;
            () = stop.cancelled() => Ok(()),
            error = session.follow(&mut events, reset_requests, plans) => Err(error),
            error = session.fetcher_failure() => Err(error),
        };
        session.set_joined(false);
        session
            .leave(if result.is_ok() { Parting::Drain } else { Parting::Abrupt }, &mut events)
            .await;
        result
    };
    let result = tokio::select! {
        result = life => result,
        never = session.keep_committing() => match never {},
    };
    drop(session);
    _ = tokio::time::timeout(CLOSE_LIMIT, async { while events.recv().await.is_some() {} }).await;
    result
}

impl Session {
    async fn follow(
        &self,
        events: &mut UnboundedReceiver<GroupEvent>,
        mut resets: UnboundedReceiver<(Arc<Claim>, Reset)>,
        mut plans: watch::Receiver<Option<Plan>>,
    ) -> Error {
        let mut plan = Plan::default();
        let mut seen_in_group = false;
        plans.mark_changed();
        loop {
            let step = tokio::select! {
                            event = events.recv() => self.on_event(event, &plan).await,
                            Some((claim, cause)) = resets.recv() => {
                                self.reset(&claim, cause).await;
                                Ok(())
                            }
                            transaction = self.failed_transaction() => self.recover(transaction).await,
                            // Under KIP-848 a member that gets no partition is told nothing. Looking twice
                            // gives an assignment that is on its way the time to arrive first.
                            () = sleep(LOOK_AGAIN), if !self.joined.load(Ordering::Relaxed) => {
                                let generation = self.member.generation().await.map_or(0, |it| it.number);
            let is_in_group = generation > 0 && generation != self.lost_in.load(Ordering::Relaxed);
                                let was_in_group = std::mem::replace(&mut seen_in_group, is_in_group);
                                self.set_joined(was_in_group && is_in_group && events.is_empty());
                                Ok(())
                            }
                            Ok(()) = plans.changed() => {
                                let next = plans.borrow_and_update().clone().unwrap_or_default();
                                let former = std::mem::replace(&mut plan, next);
                                self.on_plan(&former, &plan).await
                            }
                        };
            if let Err(error) = step {
                return error;
            }
        }
    }

    async fn on_plan(&self, former: &Plan, plan: &Plan) -> Result<(), Error> {
        self.roles
            .lock()
            .extend(plan.topics.iter().map(|(name, (role, _))| (name.clone(), role.clone())));
        for Owned { claim, topic_id, .. } in self.owned.lock().values() {
            if plan
                .topics
                .get(claim.partition.topic())
                .is_some_and(|(_, info)| info.id != *topic_id)
            {
                _ = self.resets.send((claim.clone(), Reset::MadeAgain));
            }
        }
        if former.topics.keys().eq(plan.topics.keys()) {
            return Ok(());
        }
        self.joining.fetch_or(former.topics.is_empty(), Ordering::Relaxed);
        self.member.subscribe(plan.topics.keys().cloned().collect()).await
    }

    async fn on_event(&self, event: Option<GroupEvent>, plan: &Plan) -> Result<(), Error> {
        let (consumer, functions) = (&self.consumer, &self.consumer.settings.functions);
        self.joining.store(false, Ordering::Relaxed);
        match event.ok_or_else(|| Error::kafka("the Kafka client ended"))? {
            GroupEvent::Failed(error) => return Err(error),
            GroupEvent::Assigned(partitions) => {
                if !partitions.is_empty() {
                    let beginnings = self.insist_on_beginnings(&partitions, plan).await?;
                    info!(consumer = consumer.name(), "assigned {}", list(&partitions));
                    let event = consumer.rebalance(partitions, false);
                    consumer.hook("on_assign", functions.on_assign.as_ref(), &event).await;
                    event.partitions.into_iter().zip(beginnings).for_each(
                        |(partition, beginning)| self.adopt(partition, beginning, BTreeMap::new()),
                    );
                }
                self.set_joined(true);
            }
            GroupEvent::Revoked { partitions, lost } => {
                if lost {
                    self.set_joined(false);
                    let generation = self.member.generation().await.map_or(0, |it| it.number);
                    self.lost_in.store(generation, Ordering::Relaxed);
                }
                self.release(&partitions, if lost { Parting::Lost } else { Parting::Drain }).await;
            }
        }
        self.member.accept();
        Ok(())
    }

    async fn insist_on_beginnings(
        &self,
        partitions: &[TopicPartition],
        plan: &Plan,
    ) -> Result<Vec<Beginning>, Error> {
        loop {
            match self.beginnings(partitions, plan).await {
                Ok(beginnings) => return Ok(beginnings),
                Err(Unknown::Refused(error)) => return Err(error),
                Err(Unknown::Yet(error)) if error.kind() == ErrorKind::Unreachable => {}
                Err(Unknown::Yet(error)) => warn!(
                    consumer = self.consumer.name(),
                    "cannot tell yet where to begin: {error}"
                ),
            }
            sleep(LOOK_AGAIN).await;
        }
    }

    fn set_joined(&self, joined: bool) {
        if self.joined.swap(joined, Ordering::Relaxed) != joined {
            self.consumer.count_member(joined);
            self.joining.fetch_and(!joined, Ordering::Relaxed);
        }
    }
}

/// However a session ends, nothing goes on running for its claims.
impl Drop for Session {
    fn drop(&mut self) {
        self.set_joined(false);
        let claims: Vec<_> =
            self.owned.get_mut().values().map(|owned| owned.claim.clone()).collect();
        self.forget(&claims);
        self.transaction.iter().for_each(|transaction| transaction.clear());
    }
}
