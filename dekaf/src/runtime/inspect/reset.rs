//! Moving a group that has no members to other offsets.

use std::time::Duration;

use dekaf_wire::share::Partition;
use tokio::time::timeout;

use super::Inspector;
use super::lag::Lag;
use crate::clients::direct::{share_group, survey};
use crate::contracts::config::settings::Start;
use crate::decisions::checkpoint::Checkpoint;
use crate::runtime::share::joining::{failure, insist};
use crate::words::error::Error;
use crate::words::text::suggestion;
use crate::words::topic::{Position, TopicPartition};

const COMMIT_LIMIT: Duration = Duration::from_secs(30);

/// What a reset does to one partition.
pub(crate) struct Move {
    pub from: Lag,
    pub to: i64,
}

impl Inspector {
    /// With no `topics` it moves the sources, and with no `partitions` all of them.
    pub(crate) async fn plan_reset(
        &self,
        to: Start,
        topics: &[String],
        partitions: &[i32],
    ) -> Result<Vec<Move>, Error> {
        let (mut lags, _) = self.lag().await?;
        let known = || lags.iter().map(|lag| lag.extent.partition.topic());
        if let Some(topic) = topics.iter().find(|topic| known().all(|known| known != *topic)) {
            let (name, hint) = (self.consumer.name(), suggestion(topic, known()));
            return Err(Error::config(format!("consumer `{name}` has no topic {topic:?}{hint}")));
        }
        lags.retain(|lag| match topics {
            [] => lag.tier.is_none(),
            _ => topics.iter().any(|topic| topic == lag.extent.partition.topic()),
        });
        let has = |number: &i32| lags.iter().any(|lag| lag.extent.partition.partition == *number);
        if let Some(number) = partitions.iter().find(|number| !has(number)) {
            return Err(Error::config(format!("none of these topics has a partition {number}")));
        }
        lags.retain(|lag| {
            partitions.is_empty() || partitions.contains(&lag.extent.partition.partition)
        });
        if lags.is_empty() {
            return Err(Error::config("none of the consumer's topics exists"));
        }

        let all = lags.iter().map(|lag| lag.extent.partition.clone()).collect();
        let targets = self.member.offsets_of(to, all).await?;
        let plan = |from: Lag| match targets.get(&from.extent.partition) {
            Some(&to) => Ok(Move { from, to }),
            None => Err(Error::kafka(format!("{} has just been deleted", from.extent.partition))),
        };
        lags.into_iter().map(plan).collect()
    }

    /// `None` where only librdkafka can connect, which does not tell.
    pub(crate) async fn is_live(&self) -> Result<Option<bool>, Error> {
        let Ok(survey) = survey(&self.consumer.cluster) else { return Ok(None) };
        match insist(|| survey.group(&self.consumer.settings.group)).await {
            Ok(group) => Ok(Some(group.is_live)),
            Err(error) if error.is_too_old() => Ok(None),
            Err(error) => Err(failure(&error)),
        }
    }

    /// The coordinator itself refuses this while the group has members, so none can slip in.
    pub(crate) async fn reset(&self, moves: &[Move]) -> Result<(), Error> {
        let (consumer, name) = (&self.consumer, &self.consumer.settings.group);
        if consumer.settings.is_share() {
            let group = share_group(&consumer.cluster, name)?;
            let start = |one: &Move| {
                let TopicPartition { topic, partition } = one.from.extent.partition.clone();
                ((topic, partition), one.to)
            };
            let starts: Vec<(Partition, i64)> = moves.iter().map(start).collect();
            let is_done =
                insist(|| group.begin_at(&starts)).await.map_err(|error| failure(&error))?;
            return if is_done { Ok(()) } else { Err(self.refusal()) };
        }
        let checkpoint = |Move { from: Lag { extent, .. }, to }: &Move| {
            let position = Position { offset: *to, epoch: None };
            (extent.partition.clone(), Checkpoint::at(position, extent.topic_id))
        };
        self.about_group(async {
            let committing = self.member.commit(moves.iter().map(checkpoint).collect());
            match timeout(COMMIT_LIMIT, committing).await {
                Ok(Ok(())) => Ok(()),
                Ok(Err(error)) => Err(Error::kafka(format!(
                    "Kafka refused the commit, as it does while a group has members: {error}"
                ))),
                Err(_) => {
                    Err(Error::kafka("the commit got no answer; `lag` shows whether it was stored"))
                }
            }
        })
        .await
    }

    /// The error for a group that is live.
    pub(crate) fn refusal(&self) -> Error {
        Error::refused(format!(
            "group `{}` has members, so nothing was reset; stop every instance of the service first",
            self.consumer.settings.group
        ))
    }
}
