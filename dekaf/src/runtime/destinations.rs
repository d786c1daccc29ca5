//! Creates the retry and dead-letter topics that are missing, and checks those that are not.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tracing::{info, warn};

use super::consumer::Consumer;
use crate::clients::rdkafka::{Admin, NewTopic, TopicInfo};
use crate::words::error::Error;
use crate::words::text::spell;
use crate::words::topic::TopicId;

/// Kafka's default for `max.message.bytes`.
const USUAL_LIMIT: i64 = 1_048_588;
/// Our headers take under 2 KiB. The rest is for a record that compresses less well as a copy.
pub(super) const HEADROOM: i64 = 64 * 1024;
const TIER_GRACE: Duration = Duration::from_secs(7 * 86_400);

pub(super) type Config = HashMap<String, String>;

#[derive(Default)]
pub(super) struct Destinations {
    checked: HashSet<(String, Option<TopicId>)>,
}

impl Destinations {
    /// Makes sure that `source`'s failed records have a safe place to go. Topics that it
    /// creates are added to `existing`.
    pub(super) async fn prepare(
        &mut self,
        consumer: &Consumer,
        source: &str,
        existing: &mut HashMap<String, TopicInfo>,
    ) -> Result<(), Error> {
        let (settings, cluster) = (&consumer.settings, &consumer.cluster);
        let key = |name: &String, info: &TopicInfo| (name.clone(), info.id);
        let tiers =
            settings.tiers.iter().map(|&delay| (settings.tier_topic(source, delay), Some(delay)));
        let mut wanted: Vec<_> =
            tiers.chain(settings.dead_letter_topic(source).map(|name| (name, None))).collect();
        wanted.retain(|(name, _)| {
            existing.get(name).is_none_or(|info| !self.checked.contains(&key(name, info)))
        });
        let (false, Some(&like)) = (wanted.is_empty(), existing.get(source)) else { return Ok(()) };

        if consumer.copies_through_librdkafka() {
            cluster.prepare_producer()?;
        }
        let admin = cluster.admin()?;
        let source_config = admin.config(source).await?;
        for (name, delay) in wanted {
            let topic = modelled_on(like, &source_config, name.clone(), delay);
            let is_ours = !existing.contains_key(&name) && admin.create(&topic).await?;
            let info = match existing.get(&name) {
                Some(&info) => info,
                None => appearance(consumer, &name).await?,
            };
            if is_ours {
                info!(consumer = consumer.name(), "created topic {name}");
            } else {
                check(consumer, &admin, &name, delay, &source_config).await?;
            }
            self.checked.insert(key(&name, &info));
            existing.insert(name, info);
        }
        Ok(())
    }
}

pub(super) fn number(config: &Config, name: &str) -> Option<i64> {
    config.get(name)?.parse().ok()
}

/// `delay` is a tier's; without one the topic is for dead letters.
pub(super) fn modelled_on(
    source: TopicInfo,
    source_config: &Config,
    name: String,
    delay: Option<Duration>,
) -> NewTopic {
    let largest = number(source_config, "max.message.bytes").unwrap_or(0).max(USUAL_LIMIT);
    let retention = delay.map_or(-1, |delay| (delay + TIER_GRACE).as_millis() as i64);
    let mut config = vec![
        ("cleanup.policy", "delete".into()),
        ("retention.ms", retention.to_string()),
        ("retention.bytes", "-1".into()),
        ("max.message.bytes", (largest + HEADROOM).min(i32::MAX.into()).to_string()),
    ];
    config.extend(
        source_config
            .get("min.insync.replicas")
            .map(|count| ("min.insync.replicas", count.clone())),
    );
    NewTopic { name, partitions: source.partitions, replication: source.replication, config }
}

/// Brokers learn of a new topic a moment after it is made.
pub(super) async fn appearance(consumer: &Consumer, name: &str) -> Result<TopicInfo, Error> {
    for _ in 0..100 {
        if let Some(info) = consumer.cluster.describe(vec![name.into()]).await?.remove(name) {
            return Ok(info);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Err(Error::kafka(format!("topic {name} was created but has not appeared")))
}

async fn check(
    consumer: &Consumer,
    admin: &Admin<'_>,
    name: &str,
    delay: Option<Duration>,
    source_config: &Config,
) -> Result<(), Error> {
    let mut config = admin.config(name).await?;
    if config.is_empty() && !consumer.settings.connection.is_embedded() {
        // Another process may have made it just now, and not every broker knows of it yet.
        tokio::time::sleep(Duration::from_secs(1)).await;
        config = admin.config(name).await?;
    }
    if config.is_empty() && !consumer.settings.connection.is_embedded() {
        warn!(
            consumer = consumer.name(),
            "cannot check that topic {name} keeps its records; grant DescribeConfigs on it"
        );
    }
    for Flaw { is_fatal, what, mend } in flaws(name, delay, &config, source_config) {
        if is_fatal {
            return Err(Error::config(format!("{what}; {mend}")));
        }
        warn!(consumer = consumer.name(), "{what}; {mend}");
    }
    Ok(())
}

/// Something wrong with a retry or dead-letter topic.
pub(super) struct Flaw {
    pub is_fatal: bool,
    pub what: String,
    pub mend: String,
}

/// The fatal ones come first.
pub(super) fn flaws(
    name: &str,
    delay: Option<Duration>,
    config: &Config,
    source_config: &Config,
) -> Vec<Flaw> {
    let mut found = Vec::new();
    let mut add = |is_fatal, what: &str, mend: &str| {
        found.push(Flaw { is_fatal, what: format!("topic {name} {what}"), mend: mend.into() });
    };
    if config.get("cleanup.policy").is_some_and(|policy| policy.contains("compact")) {
        let what = "is compacted, so it would lose failed records that share a key";
        add(true, what, "set its cleanup.policy to delete");
    }
    let limit = |name| number(config, name).and_then(|limit| u64::try_from(limit).ok());
    match limit("retention.ms").map(Duration::from_millis) {
        Some(retention) if retention <= delay.unwrap_or_default() => {
            let what =
                format!("forgets records after {}, before they can be read", spell(retention));
            add(true, &what, "raise its retention.ms");
        }
        Some(retention) if delay.is_none() => {
            let what = format!("deletes dead letters after {}", spell(retention));
            add(false, &what, "set its retention.ms to -1 to keep them");
        }
        _ => {}
    }
    if let Some(bytes) = limit("retention.bytes") {
        let what = format!("deletes failed records once a partition holds {bytes} bytes");
        add(false, &what, "set its retention.bytes to -1");
    }
    if let (Some(own), Some(source)) =
        (number(config, "max.message.bytes"), number(source_config, "max.message.bytes"))
        && own < source
    {
        let what = format!(
            "takes records of {own} bytes but its source {source}; a larger one that fails will hold up its partition"
        );
        add(false, &what, &format!("raise its max.message.bytes to {}", source + HEADROOM));
    }
    found
}
