//! What must hold of a share group before a member joins it.

use std::sync::atomic::Ordering;
use std::time::Duration;

use dekaf_wire::Error as WireError;
use dekaf_wire::share::{ShareGroup, Terms};
use tokio::time::{Instant, sleep};
use tracing::info;

use crate::clients::rdkafka::Member;
use crate::contracts::config::settings::Start;
use crate::runtime::consumer::Consumer;
use crate::runtime::plan::Plan;
use crate::words::error::Error;
use crate::words::text::Escaped;
use crate::words::topic::TopicPartition;

const ASK_AGAIN: Duration = Duration::from_millis(100);
/// A new cluster takes a moment to make its coordinators.
const PATIENCE: Duration = Duration::from_secs(10);

impl Consumer {
    /// Kafka's defaults would skip what was written before the group began, and hand out
    /// aborted records.
    pub(in crate::runtime) fn share_settings(&self) -> [(&'static str, &'static str); 2] {
        let isolation = self.settings.connection.kafka.get("isolation.level");
        let reads_all =
            isolation.is_some_and(|level| level.eq_ignore_ascii_case("read_uncommitted"));
        let isolation = if reads_all { "read_uncommitted" } else { "read_committed" };
        // Always the earliest, since it also holds for retry topics and later partitions.
        [("share.auto.offset.reset", "earliest"), ("share.isolation.level", isolation)]
    }

    pub(super) async fn prepare(&self, group: &ShareGroup, plan: &Plan) -> Result<Terms, Error> {
        let settings = self.share_settings();
        let terms = insist(|| group.configure(&settings)).await.map_err(|error| match error {
            WireError::Kafka(_) if !error.is_routine() => Error::refused(format!(
                "cannot check or set the share group's settings: {error}. Allow DescribeConfigs on \
                 the group, and either allow AlterConfigs too or run: kafka-configs.sh \
                 --bootstrap-server {} --alter --entity-type groups --entity-name '{}' --add-config {}",
                self.cluster.address(),
                self.settings.group,
                settings.map(|(name, value)| format!("{name}={value}")).join(",")
            )),
            other => failure(&other),
        })?;
        let is_embedded = self.settings.connection.is_embedded();
        if self.settings.start != Start::Earliest
            && self.may_be_new.load(Ordering::Relaxed)
            && !is_embedded
        {
            self.begin(group, plan).await?;
        }
        self.may_be_new.store(false, Ordering::Relaxed);
        Ok(terms)
    }

    async fn begin(&self, group: &ShareGroup, plan: &Plan) -> Result<(), Error> {
        let (start, sources) = (self.settings.start, &plan.first_sources);
        let failed = |error| failure(&error).within("cannot set where the share group begins");
        if sources.is_empty() || insist(|| group.exists()).await.map_err(failed)? {
            return Ok(());
        }
        let known = plan.topics.iter().filter(|(topic, _)| sources.contains(topic));
        let all = known.flat_map(|(topic, (_, info))| {
            (0..info.partitions).map(|at| TopicPartition::new(topic.as_str(), at))
        });
        // It subscribes to nothing, and so joins no group.
        let (client, _events) = Member::new(&self.cluster, &self.settings.group, 0)?;
        let offsets = client.offsets_of(start, all.collect()).await?.into_iter();
        let offsets: Vec<_> =
            offsets.map(|(at, offset)| ((at.topic, at.partition), offset)).collect();
        // If it has members by now, one of them has done this.
        if insist(|| group.begin_at(&offsets)).await.map_err(failed)? {
            info!(consumer = self.name(), "the group is new, and begins at {start}");
        }
        Ok(())
    }
}

pub(in crate::runtime) async fn insist<T, F>(ask: impl Fn() -> F) -> Result<T, WireError>
where
    F: Future<Output = Result<T, WireError>>,
{
    let began = Instant::now();
    loop {
        match ask().await {
            Err(error) if error.is_routine() && began.elapsed() < PATIENCE => {
                sleep(ASK_AGAIN).await
            }
            answer => return answer,
        }
    }
}

pub(in crate::runtime) fn failure(error: &WireError) -> Error {
    let text = Escaped(error).to_string();
    if error.is_routine() { Error::kafka(text) } else { Error::refused(text) }
}
