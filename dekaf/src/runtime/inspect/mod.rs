//! Looking at a consumer's topics and group from outside it: lag, resets and dead letters.

pub(crate) mod lag;
pub(crate) mod letters;
pub(crate) mod reset;
pub(super) mod scan;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep};

use super::consumer::Consumer;
use super::share::joining::{failure, insist};
use crate::clients::direct::survey;
use crate::clients::rdkafka::{GroupEvent, Landmark, Member, TopicInfo};
use crate::words::error::{Error, ErrorKind};
use crate::words::topic::{TopicId, TopicPartition};

/// A partition that is new, or changes its leader, tells its offsets within this.
const PATIENCE: Duration = Duration::from_secs(5);
/// By default the brokers abort a dead consumer's transaction within 20 s.
const OPEN_TRANSACTION_LIMIT: Duration = Duration::from_secs(25);

/// The offsets that a partition held at one moment.
#[derive(Clone)]
pub(crate) struct Extent {
    pub partition: TopicPartition,
    pub topic_id: Option<TopicId>,
    pub offsets: Range<i64>,
}

/// A client that knows a consumer's group, and never joins it.
pub(crate) struct Inspector {
    pub(super) consumer: Arc<Consumer>,
    member: Member,
    events: tokio::sync::Mutex<UnboundedReceiver<GroupEvent>>,
    /// The name of every topic that we may see.
    pub(super) listing: Arc<[String]>,
}

impl Inspector {
    /// Fails if the brokers cannot be reached, where the service would wait for them.
    pub(crate) async fn connect(consumer: &Arc<Consumer>) -> Result<Self, Error> {
        let cluster = &consumer.cluster;
        if cluster.connection().is_embedded() {
            return Err(Error::config(
                "`brokers` is `embedded`, which exists only inside the running service",
            ));
        }
        let listing = cluster.topics().await.map_err(|error| match error.kind() {
            ErrorKind::Unreachable => {
                error.within(format!("cannot reach Kafka at {}", cluster.address()))
            }
            _ => error,
        })?;
        let (member, events) = Member::new(cluster, &consumer.settings.group, 0)?;
        Ok(Self { consumer: consumer.clone(), member, events: events.into(), listing })
    }

    /// Every partition of `topics`, in order.
    pub(super) async fn extents(
        &self,
        topics: &HashMap<String, TopicInfo>,
    ) -> Result<Vec<Extent>, Error> {
        let began = Instant::now();
        loop {
            match self.try_extents(topics).await {
                Err(_) if began.elapsed() < PATIENCE => sleep(Duration::from_millis(100)).await,
                result => return result.map_err(|error| error.within("cannot look up offsets")),
            }
        }
    }

    /// Likewise, once no open transaction hides any of the records that are there now.
    async fn whole_extents(
        &self,
        topics: &HashMap<String, TopicInfo>,
    ) -> Result<Vec<Extent>, Error> {
        let (mut extents, mut written) = (self.extents(topics).await?, HashMap::new());
        let Ok(survey) = survey(&self.consumer.cluster) else { return Ok(extents) };
        for topic in topics.keys() {
            let ends =
                insist(|| survey.high_watermarks(topic)).await.map_err(|error| failure(&error))?;
            written.extend(
                ends.into_iter().map(|(at, end)| (TopicPartition::new(topic.as_str(), at), end)),
            );
        }
        let began = Instant::now();
        let is_short = |it: &&Extent| written.get(&it.partition) > Some(&it.offsets.end);
        while let Some(Extent { partition, offsets, .. }) = extents.iter().find(is_short) {
            if began.elapsed() > OPEN_TRANSACTION_LIMIT {
                return Err(Error::kafka(format!(
                    "an open transaction hides {partition} from offset {} on; run this again once it has ended",
                    offsets.end
                )));
            }
            sleep(Duration::from_millis(100)).await;
            extents = self.extents(topics).await?;
        }
        Ok(extents)
    }

    async fn try_extents(&self, topics: &HashMap<String, TopicInfo>) -> Result<Vec<Extent>, Error> {
        let of_topic = |(name, info): (&String, &TopicInfo)| {
            let name = Arc::<str>::from(name.as_str());
            (0..info.partitions).map(move |at| TopicPartition::new(name.clone(), at))
        };
        let mut all: Vec<_> = topics.iter().flat_map(of_topic).collect();
        if all.is_empty() {
            return Ok(Vec::new());
        }
        all.sort();
        let starts = self.member.locate(all.clone(), Landmark::Earliest).await?;
        let ends = self.member.locate(all.clone(), Landmark::Latest).await?;
        let extent = |partition: TopicPartition| {
            let (&start, &end) = starts
                .get(&partition)
                .zip(ends.get(&partition))
                .ok_or_else(|| Error::kafka(format!("its leader does not know {partition}")))?;
            let topic_id = topics.get(partition.topic()).and_then(|info| info.id);
            Ok(Extent { partition, topic_id, offsets: start..end.max(start) })
        };
        all.into_iter().map(extent).collect()
    }

    /// Makes a request about the group. Left alone, one that is refused would only time out.
    async fn about_group<T>(
        &self,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let mut events = self.events.lock().await;
        let answer = tokio::select! {
            answer = request => answer,
            Some(GroupEvent::Failed(error)) = events.recv() => Err(error),
        };
        answer.map_err(|error| error.within(format!("group `{}`", self.consumer.settings.group)))
    }
}
