//! Whether the sources can be read, and failed records have a safe place to go.

use std::collections::BTreeMap;
use std::time::Duration;

use dekaf_wire::survey::Operation::{Create, DescribeConfigs, Read, Write};
use dekaf_wire::survey::{Rights, Survey};

use super::rights::Resource;
use super::{Doctor, Level};
use crate::clients::rdkafka::{Admin, NewTopic, TopicInfo};
use crate::contracts::config::settings::Subscription;
use crate::contracts::publish::reply::ReplyTo;
use crate::runtime::destinations::{Config, Flaw, HEADROOM, flaws, modelled_on, number};
use crate::runtime::inspect::letters::ledger_topic;
use crate::runtime::replay::ledger_like;
use crate::runtime::share::joining::{failure, insist};
use crate::words::error::{Error, ErrorKind};
use crate::words::text::suggestion;

/// The most that dekaf's headers add to a copy.
const HEADER_BYTES: i64 = 2 * 1024;
/// For asking whether a topic may be created, when its source cannot be seen.
const UNSEEN: TopicInfo = TopicInfo { id: None, partitions: 1, replication: -1 };

/// What can be learnt of a topic's name.
struct Topic {
    name: String,
    /// `None` if it does not exist, or is hidden.
    info: Option<TopicInfo>,
    /// We may not even know whether it exists.
    is_hidden: bool,
    rights: Option<Rights>,
    /// Empty where we may not read it.
    config: Config,
}

struct Ward<'a> {
    admin: Admin<'a>,
    survey: Option<&'a Survey>,
}

impl Topic {
    fn resource(&self) -> Resource<'_> {
        Resource { kind: "topic", name: &self.name, rights: self.rights }
    }
}

impl Doctor<'_> {
    pub(super) async fn check_topics(&mut self, survey: Option<&Survey>) -> Result<(), Error> {
        let (consumer, listing) = (self.consumer, &self.inspector.listing);
        let (settings, ward) =
            (&consumer.settings, Ward { admin: consumer.cluster.admin()?, survey });
        let sources = consumer.sources(listing);
        if let (Subscription::Pattern(..), []) = (&settings.subscription, &sources[..]) {
            let what = format!("there are no {} that we may see", settings.subscription);
            self.find(Level::Error, "topics", what, "create one, or allow Read on it");
        }
        let mut dead_letter_topics = BTreeMap::new();
        for name in &sources {
            if let Err(what) = settings.check_destinations(name, &sources) {
                self.find(
                    Level::Error,
                    "topics",
                    what,
                    "change `dlq.suffix`, `dlq.topic` or `retry_topic_name`",
                );
                continue;
            }
            let source = self.look(&ward, name).await?;
            self.check_source(&source);
            for (name, delay) in consumer.tiers(name, listing) {
                let tier = self.look(&ward, &name).await?;
                self.need(tier.resource(), Read, Level::Error, "to retry records");
                if settings.tiers.contains(&delay) {
                    self.check_destination(&ward, &source, &tier, Some(delay)).await;
                } else {
                    self.pass(
                        "topics",
                        format!("{name} is no longer configured, and will be drained"),
                    );
                }
            }
            if let Some(name) = settings.dead_letter_topic(name) {
                let dlq = self.look(&ward, &name).await?;
                self.check_destination(&ward, &source, &dlq, None).await;
                self.need(dlq.resource(), Read, Level::Note, "by the `dlq` commands");
                dead_letter_topics.insert(name, dlq.info.or(source.info).unwrap_or(UNSEEN));
            }
        }
        if let Some(ReplyTo::Topic(name)) = &settings.reply_to {
            let replies = self.look(&ward, name).await?;
            self.need(replies.resource(), Write, Level::Error, "to send replies there");
            if replies.info.is_none() && !replies.is_hidden {
                let what = format!("{name} does not exist");
                self.find(
                    Level::Error,
                    "topics",
                    what,
                    "create it; dekaf never creates a reply topic",
                );
            }
        }
        for (name, like) in dead_letter_topics {
            let ledger = self.look(&ward, &ledger_topic(&name)).await?;
            self.check_ledger(&ward, &ledger, like).await;
        }
        Ok(())
    }

    async fn look(&self, ward: &Ward<'_>, name: &str) -> Result<Topic, Error> {
        let names = vec![name.to_owned()];
        let (info, is_hidden) = match self.consumer.cluster.describe(names.clone()).await {
            Ok(mut found) => (found.remove(name), false),
            Err(error) if error.kind() == ErrorKind::Refused => (None, true),
            Err(error) => return Err(error),
        };
        let rights = match ward.survey {
            _ if is_hidden => Some(Rights::NONE),
            Some(survey) => insist(|| survey.topics(&names))
                .await
                .map_err(|error| failure(&error))?
                .remove(name),
            None => None,
        };
        let may_exist = info.is_some() || is_hidden;
        let config = if may_exist { ward.admin.config(name).await? } else { Config::new() };
        Ok(Topic { name: name.into(), info, is_hidden, rights, config })
    }

    fn check_source(&mut self, source: &Topic) {
        let (settings, name) = (&self.consumer.settings, &source.name);
        let is_shut = self.need(source.resource(), Read, Level::Error, "to consume it");
        if settings.dead_letter_topic(name).is_some() || !settings.tiers.is_empty() {
            self.need_config(source, "to make room for its largest record where failed ones go");
        }
        match source.info {
            Some(info) if !is_shut => {
                self.pass("topics", format!("{name} has {} partition(s)", info.partitions));
            }
            None if !source.is_hidden => {
                let listing = self.inspector.listing.iter();
                let similar = listing.filter(|topic| strsim::damerau_levenshtein(topic, name) <= 2);
                let what = format!("{name} does not exist{}", suggestion(name, similar));
                self.find(Level::Error, "topics", what, "create it; dekaf never creates a source");
            }
            _ => {}
        }
    }

    fn need_config(&mut self, topic: &Topic, purpose: &str) {
        if topic.config.is_empty() {
            self.need(topic.resource(), DescribeConfigs, Level::Warning, purpose);
        }
    }

    /// `delay` is a retry topic's; without one the topic is for dead letters.
    async fn check_destination(
        &mut self,
        ward: &Ward<'_>,
        source: &Topic,
        topic: &Topic,
        delay: Option<Duration>,
    ) {
        let (name, config, before) = (&topic.name, &topic.config, self.findings.len());
        self.need(topic.resource(), Write, Level::Error, "to send failed records there");
        self.need_config(topic, "to check that it keeps its records");
        let Some(info) = topic.info else {
            let new =
                modelled_on(source.info.unwrap_or(UNSEEN), &source.config, name.clone(), delay);
            if self.check_creation(ward, topic, &new, Level::Error).await && !topic.is_hidden {
                self.pass("topics", format!("{name} will be created at start-up"));
            }
            return;
        };
        for Flaw { is_fatal, what, mend } in flaws(name, delay, config, &source.config) {
            self.find(if is_fatal { Level::Error } else { Level::Warning }, "topics", what, &mend);
        }
        let limits = [config, &source.config].map(|config| number(config, "max.message.bytes"));
        if let [Some(own), Some(largest)] = limits
            && (largest..largest + HEADER_BYTES).contains(&own)
        {
            let what = format!(
                "{name} has no room for the largest record of {} with dekaf's headers",
                source.name
            );
            self.find(
                Level::Warning,
                "topics",
                what,
                &format!("raise its max.message.bytes to {}", largest + HEADROOM),
            );
        }
        if let Some(least) =
            number(config, "min.insync.replicas").filter(|&least| least > info.replication.into())
        {
            let what = format!(
                "{name} has {} replica(s) but wants {least} in sync, which may refuse every write",
                info.replication
            );
            self.find(
                Level::Warning,
                "topics",
                what,
                "lower its min.insync.replicas, or add replicas",
            );
        }
        if self.findings.len() == before && !config.is_empty() {
            self.pass("topics", format!("{name} keeps its records, and has room for them"));
        }
    }

    /// Says whether Kafka would create it.
    async fn check_creation(
        &mut self,
        ward: &Ward<'_>,
        topic: &Topic,
        new: &NewTopic,
        level: Level,
    ) -> bool {
        match ward.admin.may_create(new).await {
            Ok(true) => return true,
            Ok(false) if topic.is_hidden => {
                self.lack(topic.resource(), Create, level, "unless the topic exists")
            }
            Ok(false) => self.lack(topic.resource(), Create, level, "unless you create the topic"),
            Err(error) => self.find(level, "topics", error.to_string(), "create it yourself"),
        }
        false
    }

    async fn check_ledger(&mut self, ward: &Ward<'_>, ledger: &Topic, like: TopicInfo) {
        self.need(ledger.resource(), Read, Level::Note, "by the `dlq` commands");
        self.need(ledger.resource(), Write, Level::Note, "by `dlq replay`");
        if ledger.info.is_none() {
            let new = ledger_like(ledger.name.clone(), like.replication);
            self.check_creation(ward, ledger, &new, Level::Note).await;
        } else if ledger.config.get("cleanup.policy").is_some_and(|policy| policy != "compact") {
            let what = format!(
                "{} may forget what was replayed, which is then replayed again",
                ledger.name
            );
            self.find(Level::Warning, "topics", what, "set its cleanup.policy to compact");
        }
    }
}
