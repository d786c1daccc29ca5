//! Where each newly assigned partition begins.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use tracing::{info, warn};

use super::plan::Plan;
use super::session::Session;
use crate::clients::rdkafka::{CommitError, Landmark, Member, TopicInfo};
use crate::contracts::config::settings::Start;
use crate::decisions::checkpoint::Checkpoint;
use crate::words::error::Error;
use crate::words::topic::{Position, TopicId, TopicPartition};

pub(super) struct Beginning {
    pub topic_id: Option<TopicId>,
    /// `None` is the earliest record.
    pub stored: Option<Checkpoint>,
}

/// Why a beginning is not known.
pub(super) enum Unknown {
    /// A look-up failed, and can be made again.
    Yet(Error),
    /// Its transactions or the commit of `start` were refused, so this member must join anew.
    Refused(Error),
}

impl Session {
    pub(super) async fn beginnings(
        &self,
        partitions: &[TopicPartition],
        plan: &Plan,
    ) -> Result<Vec<Beginning>, Unknown> {
        if let Some(transaction) =
            self.transaction.as_ref().filter(|_| self.owned.lock().is_empty())
        {
            let _turn = self.committer.turn().await;
            transaction.prepare().await?;
        }
        let topics = partitions
            .iter()
            .map(|partition| partition.topic().into())
            .chain(plan.first_sources.clone());
        let existing =
            self.consumer.cluster.describe(topics.collect()).await.map_err(Unknown::Yet)?;
        let may_be_new = self.consumer.may_be_new.load(Ordering::Relaxed);
        let mut stored = self.member.committed(partitions.into()).await.map_err(Unknown::Yet)?;

        if may_be_new && self.consumer.settings.start != Start::Earliest {
            let of_topic = |topic: &String| {
                let count = existing.get(topic).map_or(0, |info| info.partitions);
                (0..count).map(|at| TopicPartition::new(topic.as_str(), at)).collect::<Vec<_>>()
            };
            let all = plan.first_sources.iter().flat_map(of_topic).collect();
            stored.extend(self.begin_group(all, &existing).await?);
        }
        self.consumer.may_be_new.store(false, Ordering::Relaxed);

        let beginning = |partition: &TopicPartition| {
            let topic_id = existing.get(partition.topic()).and_then(|info| info.id);
            let stored = stored.remove(partition).filter(|stored| {
                let same_topic = stored.topic_id.zip(topic_id).is_none_or(|(then, now)| then == now);
                if !same_topic {
                    warn!(consumer = self.consumer.name(), "{partition} was made again since its last commit, and is read from its earliest record");
                }
                same_topic
            });
            let topic_id = topic_id.or(stored.as_ref().and_then(|stored| stored.topic_id));
            Beginning { topic_id, stored: stored.map(|stored| Checkpoint { topic_id, ..stored }) }
        };
        Ok(partitions.iter().map(beginning).collect())
    }

    /// If the group has no commit at all, commits `start` for `all` of its partitions, also for
    /// other members'. Any partition without a commit is then known to have been added later.
    async fn begin_group(
        &self,
        all: Vec<TopicPartition>,
        existing: &HashMap<String, TopicInfo>,
    ) -> Result<HashMap<TopicPartition, Checkpoint>, Unknown> {
        let stored = self.member.committed(all.clone()).await.map_err(Unknown::Yet)?;
        if !stored.is_empty() || all.is_empty() {
            return Ok(stored);
        }
        let start = self.consumer.settings.start;
        let checkpoint = |(partition, offset): (TopicPartition, i64)| {
            let topic_id = existing.get(partition.topic()).and_then(|info| info.id);
            (partition, Checkpoint::at(Position { offset, epoch: None }, topic_id))
        };
        let offsets = self.member.offsets_of(start, all).await.map_err(Unknown::Yet)?;
        let checkpoints: Vec<_> = offsets.into_iter().map(checkpoint).collect();
        self.member.commit(checkpoints.clone()).await.map_err(|error: CommitError| {
            Unknown::Refused(Error::kafka(format!(
                "could not commit where the new group begins: {error}"
            )))
        })?;
        info!(consumer = self.consumer.name(), "the group is new, and begins at {start}");
        Ok(checkpoints.into_iter().collect())
    }
}

impl Member {
    pub(super) async fn offsets_of(
        &self,
        start: Start,
        all: Vec<TopicPartition>,
    ) -> Result<HashMap<TopicPartition, i64>, Error> {
        // The ends come first, so that a record which arrives during the look-up is not skipped.
        let mut offsets = self.locate(all.clone(), Landmark::Latest).await?;
        let landmark = match start {
            Start::Latest => return Ok(offsets),
            Start::Earliest | Start::Offset(_) => Landmark::Earliest,
            Start::Time(time) => Landmark::Time(time.as_millisecond()),
            Start::Ago(ago) => {
                Landmark::Time(jiff::Timestamp::now().as_millisecond() - ago.as_millis() as i64)
            }
        };
        let at_least = if let Start::Offset(offset) = start { offset } else { 0 };
        for (partition, found) in self.locate(all, landmark).await? {
            offsets.entry(partition).and_modify(|end| *end = found.max(at_least).min(*end));
        }
        Ok(offsets)
    }
}
