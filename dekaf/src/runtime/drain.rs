//! Giving partitions up: the drain that a revocation and a shutdown share.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::claim::{Claim, Ending};
use super::consumer::Consumer;
use super::session::Session;
use crate::clients::rdkafka::GroupEvent;
use crate::decisions::checkpoint::Checkpoint;
use crate::words::topic::{TopicPartition, list};

/// From `Cancel` firing to the calls that ignore it being dropped.
pub(super) const GRACE: Duration = Duration::from_secs(5);
/// Brokers hold a new group's first join for 3 s by default.
const JOIN_LIMIT: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Parting {
    /// In good order: finish what was taken, and commit it.
    Drain,
    /// The client has failed: cancel at once, and commit if that still works.
    Abrupt,
    /// Another member may have the partitions already: cancel at once, and commit nothing.
    Lost,
}

impl Session {
    /// Gives up everything. Other rebalances wait for the close, but a loss cannot.
    pub(super) async fn leave(&self, parting: Parting, events: &mut UnboundedReceiver<GroupEvent>) {
        // Closed in the middle of joining, librdkafka may never say that it leaves, and the
        // group would keep partitions for it until its session times out.
        if self.joining.load(Ordering::Relaxed) {
            _ = timeout(JOIN_LIMIT, events.recv()).await;
        }
        let partitions: Vec<_> = self.owned.lock().keys().cloned().collect();
        let heed_loss = async {
            while let Some(event) = events.recv().await {
                if matches!(event, GroupEvent::Revoked { lost: true, .. }) {
                    self.void(&partitions)
                        .iter()
                        .for_each(|claim| self.consumer.pool.end(claim, Ending::Cancelled));
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            () = self.release(&partitions, parting) => {}
            () = heed_loss => {}
        }
    }

    pub(super) async fn release(&self, partitions: &[TopicPartition], parting: Parting) {
        let claims =
            if parting == Parting::Lost { self.void(partitions) } else { self.claims(partitions) };
        if claims.is_empty() {
            return;
        }
        let (consumer, lost) = (&self.consumer, parting != Parting::Drain);
        match lost {
            true => warn!(consumer = consumer.name(), "lost {}", list(partitions)),
            false => info!(consumer = consumer.name(), "giving up {}", list(partitions)),
        }
        self.wind_down(&claims, parting == Parting::Drain).await;
        let event = consumer.rebalance(partitions.into(), lost);
        let hook =
            consumer.hook("on_revoke", consumer.settings.functions.on_revoke.as_ref(), &event);
        tokio::join!(self.commit_for_good(&claims), hook);
        self.forget(&claims);
    }

    /// Ends one claim without a commit, and gives what it would have committed.
    pub(super) async fn withdraw(&self, claim: &Arc<Claim>) -> Option<Checkpoint> {
        let claims = self.void(std::slice::from_ref(&claim.partition));
        self.wind_down(&claims, false).await;
        let checkpoint = match self.transaction {
            None => self.consumer.pool.checkpoint(claim),
            // What has finished since goes with its outputs.
            Some(_) => {
                let _turn = self.committer.turn().await;
                self.owned.lock().get(&claim.partition).map(|owned| owned.committed.clone())
            }
        };
        self.forget(&claims);
        checkpoint
    }

    pub(super) fn forget(&self, claims: &[Arc<Claim>]) {
        for claim in claims {
            self.consumer.pool.end(claim, Ending::Abandoned);
            self.consumer.pool.lock().lanes.remove(claim.id);
            self.owned.lock().remove(&claim.partition);
        }
    }

    fn claims(&self, partitions: &[TopicPartition]) -> Vec<Arc<Claim>> {
        let owned = self.owned.lock();
        partitions
            .iter()
            .filter_map(|partition| Some(owned.get(partition)?.claim.clone()))
            .collect()
    }

    pub(super) fn void(&self, partitions: &[TopicPartition]) -> Vec<Arc<Claim>> {
        for partition in partitions {
            self.owned.lock().entry(partition.clone()).and_modify(|owned| owned.void = true);
        }
        self.claims(partitions)
    }

    pub(super) async fn wind_down(&self, claims: &[Arc<Claim>], gently: bool) {
        claims.iter().for_each(|claim| self.stop_fetching(&claim.partition));
        self.consumer.wind_down(claims, gently).await;
    }
}

impl Consumer {
    /// Takes `claims` through the steps of their ending, until none of their records is running.
    pub(super) async fn wind_down(&self, claims: &[Arc<Claim>], gently: bool) {
        let (consumer, settings) = (self, &self.settings);
        let end = |ending| claims.iter().for_each(|claim| consumer.pool.end(claim, ending));
        let busy = || claims.iter().filter(|claim| !consumer.pool.is_idle(claim));
        let idle = || async {
            while busy().next().is_some() {
                sleep(Duration::from_millis(2)).await;
            }
        };
        if gently {
            let drain = async {
                if settings.drain {
                    end(Ending::Leaving);
                    _ = timeout(settings.shutdown_timeout / 2, idle()).await;
                }
                end(Ending::Halted);
                idle().await;
            };
            _ = consumer
                .commons
                .hurry
                .run_until_cancelled(timeout(settings.shutdown_timeout, drain))
                .await;
        }
        end(Ending::Cancelled);
        if timeout(GRACE, idle()).await.is_err() {
            for claim in busy() {
                let (partition, offset) =
                    (&claim.partition, consumer.pool.oldest(claim).unwrap_or_default());
                warn!(
                    consumer = consumer.name(),
                    "abandoned what still runs in {partition}, from offset {offset}; it will be delivered again"
                );
            }
        }
        end(Ending::Abandoned);
    }
}
