//! A consumer's dead letters: where they are, which are its own, and which it has replayed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use super::scan::Scan;
use super::{Extent, Inspector};
use crate::contracts::config::settings::Settings;
use crate::contracts::letter::Letter;
use crate::decisions::ledger::{Ledger, Mark};
use crate::decisions::names::{DeadLetterName, LEDGER_SUFFIX};
use crate::decisions::tally::{cut, shape};
use crate::words::error::Error;
use crate::words::run::Slice;
use crate::words::text::suggestion;
use crate::words::topic::TopicPartition;

const MOST_STRANGERS: usize = 100;

/// Which dead letters a command is about.
#[derive(Clone, Default)]
pub(crate) struct Selection {
    /// In place of the consumer's own dead-letter topics.
    pub topic: Option<String>,
    /// Whose dead letters count as the consumer's, besides its own group's.
    pub groups: Vec<String>,
    /// Whether those do that name no group.
    pub unowned: bool,
    /// Whether all do, as for looking at one.
    pub anyones: bool,
    pub error: Option<String>,
    pub key: Option<Vec<u8>>,
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// A place in the dead-letter topic, or in the source.
    pub at: Option<(TopicPartition, i64)>,
}

/// Why a dead letter is not the consumer's.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stranger {
    Group(String),
    Unowned,
    /// It is from a topic that the consumer does not read.
    Topic(String),
    /// Any beyond the first hundred reasons.
    Other,
}

/// Applies a selection, and counts what it passes over.
pub(crate) struct Sorter {
    settings: Arc<Settings>,
    selection: Selection,
    /// The last source that the consumer was found to read, since matching a pattern is slow.
    known_source: String,
    pub strangers: BTreeMap<Stranger, u64>,
    /// The consumer's own that the filters passed over.
    pub filtered: u64,
}

/// One dead-letter topic, as it was when the command began.
pub(crate) struct Mailbox {
    pub topic: String,
    pub extents: Vec<Extent>,
}

impl Sorter {
    pub(crate) fn new(settings: Arc<Settings>, selection: Selection) -> Self {
        let (known_source, strangers, filtered) = Default::default();
        Self { settings, selection, known_source, strangers, filtered }
    }

    pub(in crate::runtime) fn takes(&mut self, letter: &Letter<'_>) -> bool {
        if let Some(mut stranger) = self.stranger(letter) {
            if self.strangers.len() >= MOST_STRANGERS && !self.strangers.contains_key(&stranger) {
                stranger = Stranger::Other;
            }
            *self.strangers.entry(stranger).or_default() += 1;
            return false;
        }
        let matches = self.selection.matches(letter);
        self.filtered += u64::from(!matches);
        matches
    }

    fn stranger(&mut self, letter: &Letter<'_>) -> Option<Stranger> {
        let Selection { groups, unowned, anyones, .. } = &self.selection;
        match letter.group.as_deref() {
            _ if *anyones => return None,
            None if !unowned => return Some(Stranger::Unowned),
            Some(group)
                if group != &*self.settings.group && groups.iter().all(|own| own != group) =>
            {
                return Some(Stranger::Group(cut(group).into()));
            }
            _ => {}
        }
        let topic = letter.topic.as_deref()?;
        if topic.is_empty() || topic != self.known_source {
            if !self.settings.reads(topic) {
                return Some(Stranger::Topic(cut(topic).into()));
            }
            self.known_source = topic.into();
        }
        None
    }
}

impl Selection {
    fn matches(&self, letter: &Letter<'_>) -> bool {
        let Letter { record, kind, message, time, .. } = letter;
        let is_at = |(partition, offset): &(TopicPartition, i64)| {
            let wanted = (partition.topic(), partition.partition, *offset);
            wanted == (record.topic(), record.partition(), record.offset())
                || Some(wanted) == letter.source()
        };
        // With its shape, a message can be asked for as `dlq list` shows it.
        let has_error = |text: &str| {
            kind.contains(text)
                || message.contains(text)
                || (text.contains('#') && shape(cut(message)).contains(text))
        };
        self.at.as_ref().is_none_or(is_at)
            && self.key.as_deref().is_none_or(|key| record.key() == Some(key))
            && self.since.is_none_or(|since| *time >= since)
            && self.until.is_none_or(|until| *time < until)
            && self.error.as_deref().is_none_or(has_error)
    }
}

impl Mailbox {
    /// How many offsets it spans.
    pub(crate) fn size(&self) -> u64 {
        self.extents.iter().map(|extent| extent.offsets.end.abs_diff(extent.offsets.start)).sum()
    }

    pub(in crate::runtime) fn ledger_topic(&self) -> String {
        ledger_topic(&self.topic)
    }
}

pub(in crate::runtime) fn ledger_topic(dead_letter_topic: &str) -> String {
    format!("{dead_letter_topic}{LEDGER_SUFFIX}")
}

/// The mark of a slice's first record.
pub(in crate::runtime) fn mark_of(letter: &Slice) -> Mark {
    let (partition, epoch) = (letter.run.partition.partition, letter.run.leader_epoch);
    Mark { partition, epoch, offset: letter.first().offset() }
}

impl Inspector {
    /// The dead-letter topics that exist.
    pub(crate) async fn mailboxes(&self, selection: &Selection) -> Result<Vec<Mailbox>, Error> {
        let names = match &selection.topic {
            Some(topic) => [topic.clone()].into(),
            None => self.dead_letter_topics()?,
        };
        let existing = self.consumer.cluster.describe(names.into_iter().collect()).await?;
        if let Some(topic) = selection.topic.as_ref().filter(|_| existing.is_empty()) {
            let hint = suggestion(topic, self.listing.iter());
            return Err(Error::config(format!("there is no topic {topic}{hint}")));
        }
        let mut extents = self.whole_extents(&existing).await?;
        if let Some((partition, offset)) = &selection.at
            && existing.contains_key(partition.topic())
        {
            extents
                .retain(|extent| extent.partition == *partition && extent.offsets.contains(offset));
            extents.iter_mut().for_each(|extent| extent.offsets = *offset..offset + 1);
        }
        let mailbox = |same: &[Extent]| Mailbox {
            topic: same[0].partition.topic().into(),
            extents: same.into(),
        };
        Ok(extents.chunk_by(|a, b| a.partition.topic == b.partition.topic).map(mailbox).collect())
    }

    fn dead_letter_topics(&self) -> Result<BTreeSet<String>, Error> {
        let (consumer, settings) = (&self.consumer, &self.consumer.settings);
        if settings.dead_letter_topic("").is_none() {
            return Err(Error::config(format!(
                "{} has no `dlq`; name the topic to read with --topic",
                settings.title()
            )));
        }
        Ok(match &settings.dlq.details().name {
            DeadLetterName::Topic(topic) => [topic.clone()].into(),
            DeadLetterName::Suffix(suffix) => {
                // A source that has been deleted may have left dead letters.
                let former = self.listing.iter().filter_map(|topic| topic.strip_suffix(suffix));
                let former = former.filter(|source| settings.reads(source)).map(String::from);
                let sources = consumer.sources(&self.listing).into_iter().chain(former);
                sources.filter_map(|source| settings.dead_letter_topic(&source)).collect()
            }
        })
    }

    /// What the group has replayed of `mailbox`. `None` where topics have no ids, and so no ledger.
    pub(in crate::runtime) async fn ledger(
        &self,
        mailbox: &Mailbox,
    ) -> Result<Option<Ledger>, Error> {
        let Some(id) = mailbox.extents.first().and_then(|extent| extent.topic_id) else {
            return Ok(None);
        };
        let held = mailbox.extents.iter().map(|one| (one.partition.partition, one.offsets.clone()));
        let mut ledger = Ledger::new(&self.consumer.settings.group, id, held.collect());
        let existing = self.consumer.cluster.describe(vec![mailbox.ledger_topic()]).await?;
        let mut scan = Scan::start(&self.consumer, &self.extents(&existing).await?).await?;
        while let Some(entries) = scan.next().await? {
            for entry in entries.records() {
                ledger.read(entry.key().unwrap_or_default(), entry.value().unwrap_or_default());
            }
        }
        Ok(Some(ledger))
    }

    /// Shows `visit` each dead letter that `sorter` takes, and whether it has been replayed.
    /// `advance` hears how many more records have been read.
    pub(crate) async fn visit_letters(
        &self,
        mailboxes: &[Mailbox],
        sorter: &mut Sorter,
        advance: &(dyn Fn(u64) + Sync),
        mut visit: impl FnMut(&Letter<'_>, bool) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        for mailbox in mailboxes.iter().filter(|mailbox| mailbox.size() > 0) {
            let ledger = self.ledger(mailbox).await?;
            let mut scan = Scan::start(&self.consumer, &mailbox.extents).await?;
            while let Some(records) = scan.next().await? {
                advance(records.len() as u64);
                for single in records.singles() {
                    let letter = Letter::read(single.first());
                    let is_replayed =
                        ledger.as_ref().is_some_and(|ledger| ledger.has(mark_of(&single)));
                    if sorter.takes(&letter) && visit(&letter, is_replayed).is_break() {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }
}
