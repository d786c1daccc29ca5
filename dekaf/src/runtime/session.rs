//! One member's life in its group: it follows rebalances, and owns the claims that they bring.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::claim::{Claim, Ending, Role};
use super::commits::Committer;
use super::consumer::Consumer;
use super::drain::Parting;
use super::plan::Plan;
use super::starts::{Beginning, Unknown};
use super::tier::Arrival;
use crate::clients::rdkafka::{GroupEvent, Member};
use crate::contracts::fetch::{Feed, Fetched, Fetcher};
use crate::decisions::checkpoint::Checkpoint;
use crate::words::error::{Error, ErrorKind};
use crate::words::failure::Rebalance;
use crate::words::topic::{Position, TopicId, TopicPartition, list};

/// How long leaving the group is waited for.
const CLOSE_LIMIT: Duration = Duration::from_secs(2);
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// A partition that this member owns.
pub(super) struct Owned {
    pub claim: Arc<Claim>,
    pub topic_id: Option<TopicId>,
    /// What the broker is known to have stored, or what needs no storing.
    pub committed: Checkpoint,
    /// Its offsets are no longer ours to commit.
    pub void: bool,
}

pub(super) struct Session {
    pub consumer: Arc<Consumer>,
    pub member: Member,
    pub owned: Mutex<BTreeMap<TopicPartition, Owned>>,
    pub committer: Committer,
    /// Claims that must be made anew, each with the offset from which its records are void.
    pub resets: UnboundedSender<(Arc<Claim>, i64)>,
    /// Kept after a topic has left the plan, since an assignment may still name it.
    roles: Mutex<BTreeMap<String, Role>>,
    joined: AtomicBool,
}

/// Runs one member until `stop` fires or its client fails, and then leaves the group.
pub(super) async fn run(
    consumer: Arc<Consumer>,
    instance: usize,
    plans: watch::Receiver<Option<Plan>>,
    stop: &CancellationToken,
) -> Result<(), Error> {
    let (member, mut events) = Member::new(&consumer.cluster, &consumer.settings.group, instance)?;
    let (resets, reset_requests) = unbounded_channel();
    let (owned, committer, roles, joined) = Default::default();
    let session = Session { consumer, member, owned, committer, resets, roles, joined };
    let life = async {
        let result = tokio::select! {
            biased;
            () = stop.cancelled() => Ok(()),
            error = session.follow(&mut events, reset_requests, plans) => Err(error),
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
        mut resets: UnboundedReceiver<(Arc<Claim>, i64)>,
        mut plans: watch::Receiver<Option<Plan>>,
    ) -> Error {
        let mut plan = Plan::default();
        let mut seen_in_group = false;
        plans.mark_changed();
        loop {
            let step = tokio::select! {
                event = events.recv() => self.on_event(event, &plan).await,
                Some((claim, void_from)) = resets.recv() => self.reset(&claim, void_from, &plan).await,
                // Under KIP-848 a member that gets no partition is told nothing. Looking twice
                // gives an assignment that is on its way the time to arrive first.
                () = sleep(LOOK_AGAIN), if !self.joined.load(Ordering::Relaxed) => {
                    let is_in_group = self.member.is_in_group().await;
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
                _ = self.resets.send((claim.clone(), i64::MAX));
            }
        }
        if former.topics.keys().eq(plan.topics.keys()) {
            return Ok(());
        }
        self.member.subscribe(plan.topics.keys().cloned().collect()).await
    }

    async fn on_event(&self, event: Option<GroupEvent>, plan: &Plan) -> Result<(), Error> {
        let (consumer, functions) = (&self.consumer, &self.consumer.settings.functions);
        match event.ok_or_else(|| Error::kafka("the Kafka client ended"))? {
            GroupEvent::Failed(error) => return Err(error),
            GroupEvent::Assigned(partitions) => {
                if !partitions.is_empty() {
                    let beginnings = self.insist_on_beginnings(&partitions, plan).await?;
                    info!(consumer = consumer.name(), "assigned {}", list(&partitions));
                    let event = Rebalance {
                        consumer: consumer.settings.name.clone(),
                        partitions,
                        lost: false,
                    };
                    consumer.hook("on_assign", functions.on_assign.as_ref(), &event).await;
                    event
                        .partitions
                        .into_iter()
                        .zip(beginnings)
                        .for_each(|(partition, beginning)| self.adopt(partition, beginning));
                }
                self.set_joined(true);
            }
            GroupEvent::Revoked { partitions, lost } => {
                if lost {
                    self.set_joined(false);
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

    fn adopt(&self, partition: TopicPartition, Beginning { topic_id, stored }: Beginning) {
        let role = self.roles.lock().get(partition.topic()).cloned();
        let role = role.unwrap_or_else(|| Role { source: partition.topic.clone(), tier: None });
        let claim = Claim::new(partition.clone(), role);
        let from = stored.as_ref().map(|stored| stored.position);
        let committed =
            stored.unwrap_or_else(|| Checkpoint::at(Position { offset: 0, epoch: None }, topic_id));
        self.consumer.add_claim(&claim, committed.clone());
        self.member.start(partition.clone(), from, self.feed(&claim));
        self.owned.lock().insert(partition, Owned { claim, topic_id, committed, void: false });
    }

    fn feed(&self, claim: &Arc<Claim>) -> Feed {
        let (consumer, claim, resets) = (self.consumer.clone(), claim.clone(), self.resets.clone());
        let account = consumer.pool.open_account(claim.role.tier);
        let waiting_room = claim.role.tier.filter(|_| !consumer.commons.skip_delays).map(|delay| {
            let (room, arrivals) = unbounded_channel();
            let admitting = consumer.clone().admit_when_due(claim.clone(), delay, arrivals);
            tokio::spawn(claim.token(Ending::Leaving).clone().run_until_cancelled_owned(admitting));
            room
        });
        let waits = waiting_room.is_some();
        let deliver = move |fetched| {
            let arrival = match fetched {
                Fetched::Run(run) => Arrival::Records(run.into()),
                Fetched::Advanced(offset) => Arrival::Advanced(offset),
                Fetched::Rewound(offset) => return drop(resets.send((claim.clone(), offset))),
                Fetched::Gap(gone) => {
                    let (partition, count) = (&claim.partition, gone.end.abs_diff(gone.start));
                    warn!(
                        consumer = consumer.name(),
                        "{partition} lost offsets {} to {} to retention before they were read",
                        gone.start,
                        gone.end - 1
                    );
                    consumer.pool.count(|counts| counts.expired += count);
                    Arrival::Advanced(gone.end)
                }
            };
            match &waiting_room {
                Some(room) => _ = room.send((Instant::now(), arrival)),
                None => consumer.admit(&claim, arrival),
            }
        };
        Feed { account, waits, deliver: Box::new(deliver) }
    }

    /// Replaces a claim whose log was truncated or made again, or whose worker died.
    async fn reset(&self, claim: &Arc<Claim>, void_from: i64, plan: &Plan) -> Result<(), Error> {
        let partition = &claim.partition;
        let is_current =
            self.owned.lock().get(partition).is_some_and(|owned| owned.claim.id == claim.id);
        if !is_current {
            return Ok(());
        }
        // The plan may have been older than the claim.
        let now = self
            .insist_on_beginnings(std::slice::from_ref(partition), plan)
            .await?
            .remove(0)
            .topic_id;
        let made_again =
            self.owned.lock().get(partition).is_some_and(|owned| owned.topic_id != now);
        if !made_again && void_from == i64::MAX && !claim.broken.load(Ordering::Relaxed) {
            return Ok(());
        }
        let mut stored = self.withdraw(claim).await.filter(|_| !made_again);
        if let Some(stored) = stored.as_mut().filter(|_| void_from < i64::MAX) {
            *stored = Checkpoint::at(
                Position { offset: stored.position.offset.min(void_from), epoch: None },
                now,
            );
        }
        let (consumer, at) =
            (self.consumer.name(), stored.as_ref().map_or(0, |stored| stored.position.offset));
        match (made_again, void_from) {
            (true, _) => {
                warn!(consumer, "{partition} was made again, and is read from its earliest record")
            }
            (_, i64::MAX) => warn!(
                consumer,
                "a task died with records of {partition}, which is read again from {at}"
            ),
            _ => warn!(
                consumer,
                "{partition} was truncated or its offset is out of range; it is read again from {at}"
            ),
        }
        self.adopt(partition.clone(), Beginning { topic_id: now, stored });
        // What the broker has stored may lie beyond this, and must be replaced.
        self.owned
            .lock()
            .entry(partition.clone())
            .and_modify(|owned| owned.committed.position.offset = -1);
        Ok(())
    }

    fn set_joined(&self, joined: bool) {
        match (self.joined.swap(joined, Ordering::Relaxed), joined) {
            (false, true) => {
                self.consumer.joined.fetch_add(1, Ordering::Relaxed);
                self.consumer.starting_up.store(false, Ordering::Relaxed);
            }
            (true, false) => _ = self.consumer.joined.fetch_sub(1, Ordering::Relaxed),
            _ => {}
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
    }
}
