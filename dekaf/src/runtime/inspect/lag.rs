//! How far a group is behind in each partition of its sources and retry topics.

use std::collections::HashMap;
use std::time::Duration;

use super::{Extent, Inspector};
use crate::clients::direct::share_group;
use crate::contracts::config::settings::Start;
use crate::decisions::checkpoint::{Beyond, Checkpoint};
use crate::runtime::share::joining::{failure, insist};
use crate::words::error::Error;
use crate::words::topic::TopicPartition;

pub(crate) struct Lag {
    pub extent: Extent,
    /// The delay, in a retry topic.
    pub tier: Option<Duration>,
    /// `None` if there is no commit, or only one for a former topic of the same name.
    pub committed: Option<i64>,
    /// Where the consumer would go on.
    pub next: i64,
    /// The offsets from there on that have not finished.
    pub behind: u64,
}

/// A commit, and how many offsets beyond it have finished.
type Progress = HashMap<TopicPartition, (i64, u64)>;

impl Inspector {
    /// Each partition's lag, with the sources first; and the sources that do not exist.
    pub(crate) async fn lag(&self) -> Result<(Vec<Lag>, Vec<String>), Error> {
        let consumer = &self.consumer;
        let mut sources = consumer.sources(&self.listing);
        let tiers: HashMap<_, _> =
            sources.iter().flat_map(|source| consumer.tiers(source, &self.listing)).collect();
        let names = sources.iter().chain(tiers.keys()).cloned().collect();
        let existing = consumer.cluster.describe(names).await?;
        sources.retain(|source| !existing.contains_key(source));

        // Commits are read before the ends, so that none lies beyond its end by chance.
        let extents = self.extents(&existing).await?;
        let progress = match consumer.settings.is_share() {
            true => self.share_progress(&extents).await?,
            false => self.commits(&extents).await?,
        };
        let extents = self.extents(&existing).await?;

        let of_sources = extents.iter().map(|extent| extent.partition.clone());
        let of_sources: Vec<_> = of_sources.filter(|at| !tiers.contains_key(at.topic())).collect();
        let is_new =
            !of_sources.is_empty() && of_sources.iter().all(|at| !progress.contains_key(at));
        let beginnings = match consumer.settings.start {
            start if is_new && start != Start::Earliest => {
                self.member.offsets_of(start, of_sources).await?
            }
            _ => HashMap::new(),
        };
        let lag = |extent: Extent| {
            let (partition, start, end) =
                (&extent.partition, extent.offsets.start, extent.offsets.end);
            let stored = progress.get(partition).copied();
            // An offset that is out of range resumes at the earliest record.
            let (next, finished) =
                stored.filter(|(offset, _)| (start..=end).contains(offset)).unwrap_or((
                    beginnings.get(partition).map_or(start, |&at| at.clamp(start, end)),
                    0,
                ));
            Lag {
                tier: tiers.get(partition.topic()).copied(),
                committed: stored.map(|(offset, _)| offset),
                next,
                behind: end.abs_diff(next).saturating_sub(finished),
                extent,
            }
        };
        let mut lags: Vec<_> = extents.into_iter().map(lag).collect();
        lags.sort_by_key(|lag| lag.tier);
        Ok((lags, sources))
    }

    async fn commits(&self, extents: &[Extent]) -> Result<Progress, Error> {
        let partitions = extents.iter().map(|extent| extent.partition.clone()).collect();
        let mut stored = self.about_group(self.member.committed(partitions)).await?;
        let progress = |extent: &Extent| {
            let Checkpoint { position, topic_id, beyond: Beyond { unfinished, end, .. } } =
                stored.remove(&extent.partition)?;
            let span = if unfinished.is_empty() { 0 } else { end.abs_diff(position.offset) };
            let finished = span.saturating_sub(unfinished.len() as u64);
            let is_same_topic = topic_id.zip(extent.topic_id).is_none_or(|(then, now)| then == now);
            is_same_topic.then(|| (extent.partition.clone(), (position.offset, finished)))
        };
        Ok(extents.iter().filter_map(progress).collect())
    }

    async fn share_progress(&self, extents: &[Extent]) -> Result<Progress, Error> {
        let name = &self.consumer.settings.group;
        let group = share_group(&self.consumer.cluster, name)?;
        let failed = |error| failure(&error).within(format!("share group `{name}`"));
        if !insist(|| group.exists()).await.map_err(failed)? {
            return Ok(Progress::new());
        }
        let stored = insist(|| group.progress()).await.map_err(failed)?;
        let progress = |Extent { partition, offsets, .. }: &Extent| {
            let &(start, lag) = stored.get(&(partition.topic.clone(), partition.partition))?;
            let span = u64::try_from(offsets.end.saturating_sub(start)).unwrap_or(0);
            let finished = u64::try_from(lag).map_or(0, |lag| span.saturating_sub(lag));
            (start >= 0).then(|| (partition.clone(), (start, finished)))
        };
        Ok(extents.iter().filter_map(progress).collect())
    }
}
