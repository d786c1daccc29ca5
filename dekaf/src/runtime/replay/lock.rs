//! Keeps two replays from handling the same dead letters at once.
//!
//! Each joins one consumer group on the ledger's topic, and the member that is given its first
//! partition has the lock. Kafka frees it when that member leaves or its session ends.

use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;
use tracing::info;

use crate::clients::rdkafka::{GroupEvent, Member};
use crate::contracts::config::settings::Settings;
use crate::runtime::consumer::Consumer;
use crate::words::error::Error;
use crate::words::topic::TopicPartition;

/// Brokers hold a new group's first rebalance back for 3 s.
const USUAL_WAIT: Duration = Duration::from_secs(5);
const CLOSE_LIMIT: Duration = Duration::from_secs(5);

pub(super) struct Lock {
    member: Member,
    events: UnboundedReceiver<GroupEvent>,
    group: String,
    partition: TopicPartition,
}

pub(in crate::runtime) fn lock_group(settings: &Settings) -> String {
    format!("{}.dekaf-replay", settings.group)
}

impl Lock {
    /// Joins the line for the lock.
    pub(super) async fn request(consumer: &Consumer, ledger_topic: &str) -> Result<Self, Error> {
        let group = lock_group(&consumer.settings);
        let (member, events) = Member::new(&consumer.cluster, &group, 0)?;
        member.subscribe(vec![ledger_topic.into()]).await?;
        Ok(Self { member, events, group, partition: TopicPartition::new(ledger_topic, 0) })
    }

    pub(super) async fn acquire(&mut self) -> Result<(), Error> {
        if let Ok(changed) = timeout(USUAL_WAIT, self.change()).await {
            return changed;
        }
        info!(
            "waiting for another replay in group `{}` to end; one that was killed counts until its session ends",
            self.group
        );
        self.change().await
    }

    /// Waits until a lock that was acquired is no longer ours. Dropping the future loses nothing.
    pub(super) async fn loss(&mut self) -> Error {
        self.change().await.err().unwrap_or_else(|| {
            let group = &self.group;
            Error::kafka(format!("group `{group}` took the lock from this replay; run it again"))
        })
    }

    /// Leaves the group, so that the next replay need not wait for a session to end.
    pub(super) async fn release(self) {
        let Self { member, mut events, .. } = self;
        drop(member);
        _ = timeout(CLOSE_LIMIT, async { while events.recv().await.is_some() {} }).await;
    }

    /// Follows rebalances until one gives us the partition or takes it away. The latter is
    /// answered only by leaving, so that no other replay begins before this one has saved.
    async fn change(&mut self) -> Result<(), Error> {
        loop {
            match self.events.recv().await {
                Some(GroupEvent::Revoked { partitions, .. })
                    if partitions.contains(&self.partition) =>
                {
                    return Ok(());
                }
                Some(GroupEvent::Assigned(partitions)) if partitions.contains(&self.partition) => {
                    self.member.accept();
                    return Ok(());
                }
                Some(GroupEvent::Assigned(_) | GroupEvent::Revoked { .. }) => self.member.accept(),
                Some(GroupEvent::Failed(error)) => {
                    return Err(
                        error.within(format!("a replay takes its lock in group `{}`", self.group))
                    );
                }
                None => return Err(Error::kafka("the Kafka client ended")),
            }
        }
    }
}
