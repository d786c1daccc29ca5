//! Which topics a consumer reads now. Patterns are matched here rather than by the client, so
//! that they mean the same under every group protocol and never match our own topics.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::claim::Role;
use super::consumer::Consumer;
use super::destinations::Destinations;
use crate::clients::rdkafka::TopicInfo;
use crate::contracts::config::settings::{Settings, Subscription};
use crate::words::error::{Error, ErrorKind};
use crate::words::text::suggestion;

const REFRESH: Duration = Duration::from_secs(10);
const REFRESH_WHILE_INCOMPLETE: Duration = Duration::from_secs(2);
const REMIND_EVERY: Duration = Duration::from_secs(60);
pub(crate) const EMBEDDED_PARTITIONS: i32 = 4;

/// The topics to subscribe to.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Plan {
    pub topics: BTreeMap<String, (Role, TopicInfo)>,
    /// The sources that were there from the first. `start` applies to no other.
    pub first_sources: Vec<String>,
}

struct Planner<'c> {
    consumer: &'c Consumer,
    destinations: Destinations,
    /// Every topic's name: as of the start, or for a pattern as of now.
    listing: Option<Arc<[String]>>,
    /// The topics that a pattern has matched so far.
    matched: HashSet<String>,
    /// What is amiss, and when it was last logged.
    complaints: HashMap<String, Instant>,
}

/// Keeps `plans` current. It ends only with an error at start-up that no retry can cure.
pub(super) async fn keep_planning(
    consumer: &Consumer,
    plans: &watch::Sender<Option<Plan>>,
) -> Error {
    let (destinations, listing, matched, complaints) = Default::default();
    let mut planner = Planner { consumer, destinations, listing, matched, complaints };
    loop {
        let former = plans.borrow().clone();
        let complete = match planner.plan(former.as_ref()).await {
            Ok((plan, complete)) => {
                consumer.has_all_topics.store(complete, Ordering::Relaxed);
                plans.send_if_modified(|current| current.replace(plan) != *current);
                complete
            }
            Err(error) if consumer.cannot_start(&error) => return error,
            // The cluster's own log line says that it cannot be reached.
            Err(error) if error.kind() == ErrorKind::Unreachable => false,
            Err(error) => {
                planner.complain(error.to_string());
                false
            }
        };
        _ = timeout(
            if complete { REFRESH } else { REFRESH_WHILE_INCOMPLETE },
            consumer.replan.notified(),
        )
        .await;
        // A storm of failed writes asks for this again and again.
        sleep(Duration::from_millis(if consumer.commons.skip_delays { 1 } else { 500 })).await;
    }
}

impl Consumer {
    pub(super) fn cannot_start(&self, error: &Error) -> bool {
        matches!(error.kind(), ErrorKind::Config | ErrorKind::Refused)
            && self.starting_up.load(Ordering::Relaxed)
    }

    /// Its sources among `listing`; or, if they are named, whether they exist or not.
    pub(crate) fn sources(&self, listing: &[String]) -> Vec<String> {
        match &self.settings.subscription {
            Subscription::Topics(topics) => topics.clone(),
            Subscription::Pattern(..) => {
                let is_written =
                    |topic| self.commons.settings.iter().any(|other| other.could_write(topic));
                listing
                    .iter()
                    .filter(|topic| self.settings.reads(topic) && !is_written(topic))
                    .cloned()
                    .collect()
            }
        }
    }

    /// The source's retry topics: those configured, and those in `listing` that once were.
    pub(crate) fn tiers(&self, source: &str, listing: &[String]) -> BTreeMap<String, Duration> {
        let Settings { tier_names, group, tiers, .. } = &*self.settings;
        let found =
            listing.iter().filter(|topic| topic.contains(source) && !self.settings.reads(topic));
        let found = found.filter_map(|topic| tier_names.delay_of(topic, source, group));
        found
            .chain(tiers.iter().copied())
            .map(|delay| (self.settings.tier_topic(source, delay), delay))
            .collect()
    }
}

impl Planner<'_> {
    /// Gives the plan, and whether it has every source.
    async fn plan(&mut self, former: Option<&Plan>) -> Result<(Plan, bool), Error> {
        let (consumer, cluster) = (self.consumer, &self.consumer.cluster);
        let listing = match (&self.listing, &consumer.settings.subscription) {
            (Some(listing), Subscription::Topics(_)) => listing.clone(),
            _ => self.listing.insert(cluster.topics().await?).clone(),
        };
        let sources = consumer.sources(&listing);
        self.name_those_passed_over(&listing, &sources);
        sources.iter().for_each(|source| _ = cluster.create_embedded(source, EMBEDDED_PARTITIONS));
        let tiers: Vec<_> = sources.iter().map(|source| consumer.tiers(source, &listing)).collect();
        let dead_letters =
            sources.iter().filter_map(|source| consumer.settings.dead_letter_topic(source));
        let names = sources
            .iter()
            .chain(tiers.iter().flat_map(BTreeMap::keys))
            .cloned()
            .chain(dead_letters);
        let mut existing = cluster.describe(names.collect()).await?;

        let (mut plan, mut complete) = (Plan::default(), true);
        for (source, tiers) in sources.iter().zip(tiers) {
            let known = former.is_some_and(|former| former.topics.contains_key(source));
            if !existing.contains_key(source) {
                let similar = listing.iter().filter(|topic| {
                    *topic != source && strsim::damerau_levenshtein(topic, source) <= 2
                });
                self.complain(format!(
                    "waiting for topic {source}, which does not exist{}",
                    suggestion(source, similar)
                ));
                complete = false;
            } else if let Err(error) = self.prepare(source, &sources, &mut existing).await {
                if former.is_none()
                    && (consumer.cannot_start(&error) || error.kind() != ErrorKind::Config)
                {
                    return Err(error);
                }
                self.complain(error.to_string());
                complete = false;
                if !known {
                    continue;
                }
            } else if !known && former.is_some() {
                info!(consumer = consumer.name(), "topic {source} has appeared");
            }
            let roles = tiers
                .into_iter()
                .map(|(topic, delay)| (topic, Some(delay)))
                .chain([(source.clone(), None)]);
            for (topic, tier) in roles {
                let role = Role { source: source.as_str().into(), tier };
                // One broker may not know a topic for a moment, which is no reason to rebalance.
                let last_seen = former.and_then(|former| Some(former.topics.get(&topic)?.1));
                let info = existing.get(&topic).copied().or(last_seen);
                plan.topics.extend(info.map(|info| (topic, (role, info))));
            }
        }
        if sources.is_empty() {
            self.complain(format!(
                "waiting for {}: there is none yet",
                consumer.settings.subscription
            ));
        }
        plan.first_sources = match former {
            Some(former) => former.first_sources.clone(),
            None => sources.into_iter().filter(|source| plan.topics.contains_key(source)).collect(),
        };
        let complete = complete && !plan.topics.is_empty();
        Ok((plan, complete))
    }

    async fn prepare(
        &mut self,
        source: &str,
        sources: &[String],
        existing: &mut HashMap<String, TopicInfo>,
    ) -> Result<(), Error> {
        let (settings, commons) = (&self.consumer.settings, &self.consumer.commons);
        settings.check_destinations(source, sources).map_err(Error::config)?;
        {
            // Two patterns can be seen to overlap only once a topic matches both.
            let mut taken = commons.sources.lock();
            let has_it = |other: &&Arc<Settings>| {
                taken.get(&other.name).is_some_and(|topics| topics.contains(source))
            };
            let mut rivals = commons
                .settings
                .iter()
                .filter(|other| other.name != settings.name && other.rivals(settings));
            if let Some(rival) = rivals.find(has_it) {
                return Err(settings.overlap_with(rival, source));
            }
            taken.entry(settings.name.clone()).or_default().insert(source.into());
        }
        self.destinations.prepare(self.consumer, source, existing).await
    }

    /// Says once which topics a pattern matches but does not read, other than its own.
    fn name_those_passed_over(&mut self, listing: &[String], sources: &[String]) {
        let consumer = self.consumer;
        let Subscription::Pattern(_, pattern) = &consumer.settings.subscription else { return };
        let is_own = |topic: &String, source: &String| {
            let Settings { tier_names, group, .. } = &*consumer.settings;
            tier_names.delay_of(topic, source, group).is_some()
                || consumer.settings.dead_letter_topic(source).as_ref() == Some(topic)
        };
        for topic in
            listing.iter().filter(|topic| pattern.is_match(topic) && !topic.starts_with("__"))
        {
            if self.matched.insert(topic.clone())
                && !sources.iter().any(|source| source == topic || is_own(topic, source))
            {
                info!(
                    consumer = consumer.name(),
                    "not reading {topic}, which is named like a retry or dead-letter topic"
                );
            }
        }
    }

    fn complain(&mut self, text: String) {
        self.complaints.retain(|_, logged| logged.elapsed() < REMIND_EVERY);
        self.complaints.entry(text).or_insert_with_key(|text| {
            warn!(consumer = self.consumer.name(), "{text}");
            Instant::now()
        });
    }
}
