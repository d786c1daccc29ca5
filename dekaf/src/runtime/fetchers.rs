//! Which fetcher serves a consumer, and what is said when one cannot fetch.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::warn;

use super::claim::Claim;
use super::consumer::Consumer;
use super::session::Session;
use crate::clients::direct::Direct;
use crate::contracts::config::settings::FetcherKind;
use crate::contracts::fetch::Fetcher;
use crate::words::error::Error;
use crate::words::text::Escaped;
use crate::words::topic::TopicPartition;

/// Just under the time after which fetchers repeat themselves.
const REMIND_EVERY: Duration = Duration::from_secs(29);

#[derive(Default)]
pub(super) struct Fetching {
    /// The direct fetcher could not serve, so from now on partitions go to librdkafka's.
    fell_back: AtomicBool,
    /// When each topic's each trouble was last logged. One cause often stalls many partitions.
    logged: Mutex<HashMap<(Arc<str>, String), Instant>>,
}

impl Consumer {
    /// A direct fetcher for one session, unless librdkafka's is wanted or needed.
    pub(super) fn direct_fetcher(&self) -> Result<Option<Direct>, Error> {
        if self.settings.fetcher == Some(FetcherKind::Librdkafka) || self.has_fallen_back() {
            return Ok(None);
        }
        let cluster = &self.cluster;
        match Direct::new(cluster.connection(), cluster.address(), cluster.tokens.as_deref()) {
            Ok(direct) => Ok(Some(direct)),
            Err(error) if self.fall_back(&error) => Ok(None),
            Err(error) => Err(error.within("`fetcher` is `direct`, which cannot serve")),
        }
    }

    /// Says false if the direct fetcher was asked for by name.
    pub(super) fn fall_back(&self, cause: impl std::fmt::Display) -> bool {
        let may = self.settings.fetcher.is_none();
        if may && !self.fetching.fell_back.swap(true, Ordering::Relaxed) {
            warn!(consumer = self.name(), "fetching through librdkafka, which is slower: {cause}");
        }
        may
    }

    /// Whether retries and dead letters are written by librdkafka's producer.
    pub(super) fn copies_through_librdkafka(&self) -> bool {
        self.settings.fetcher == Some(FetcherKind::Librdkafka)
            || self.has_fallen_back()
            || self.outlet.writer.is_err()
    }

    fn has_fallen_back(&self) -> bool {
        self.fetching.fell_back.load(Ordering::Relaxed)
    }

    pub(super) fn note_stall(&self, claim: &Claim, cause: String) {
        claim.stalled.store(true, Ordering::Relaxed);
        let (partition, mut logged) = (&claim.partition, self.fetching.logged.lock());
        logged.retain(|_, at| at.elapsed() < REMIND_EVERY);
        logged.entry((partition.topic.clone(), cause)).or_insert_with_key(|(_, cause)| {
            warn!(
                consumer = self.name(),
                "cannot fetch {partition}, and will keep trying: {}",
                Escaped(cause)
            );
            Instant::now()
        });
    }
}

impl Session {
    /// Whom to start a partition with.
    pub(super) fn fetcher(&self) -> &dyn Fetcher {
        match &self.direct {
            Some(direct) if !self.consumer.has_fallen_back() => direct,
            _ => &self.member,
        }
    }

    pub(super) fn stop_fetching(&self, partition: &TopicPartition) {
        self.member.stop(partition);
        self.direct.iter().for_each(|direct| direct.stop(partition));
    }

    pub(super) async fn fetcher_failure(&self) -> Error {
        match &self.direct {
            Some(direct) => direct.failure().await,
            None => std::future::pending().await,
        }
    }
}
