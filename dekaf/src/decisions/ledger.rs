//! Which dead letters a group has replayed: a set that only grows, with one bit for each.
//!
//! Its entries are stored data, described in `docs/formats.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;

use crate::words::topic::TopicId;

const VERSION: &str = "dekaf1";
const PAGE_BYTES: usize = 1024;
const PAGE_SPAN: i64 = PAGE_BYTES as i64 * 8;

/// One record of a topic. After a truncation another record has its offset, but not its epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mark {
    pub partition: i32,
    pub epoch: Option<i32>,
    pub offset: i64,
}

impl Mark {
    /// Its page, which is known by its first offset; and its byte and bit there.
    fn split(self) -> (Self, usize, u8) {
        let within = self.offset.rem_euclid(PAGE_SPAN);
        (Self { offset: self.offset - within, ..self }, within as usize / 8, 1 << (within % 8))
    }
}

/// A record of the ledger's topic.
pub(crate) struct Entry {
    pub key: String,
    pub value: String,
}

/// One group's part of one dead-letter topic's ledger.
pub(crate) struct Ledger {
    group: String,
    topic: TopicId,
    /// The offsets that each partition holds. Pages outside them are not kept.
    held: BTreeMap<i32, Range<i64>>,
    pages: BTreeMap<Mark, Box<[u8; PAGE_BYTES]>>,
    unsaved: BTreeSet<Mark>,
}

impl Ledger {
    pub(crate) fn new(group: &str, topic: TopicId, held: BTreeMap<i32, Range<i64>>) -> Self {
        Self { group: group.into(), topic, held, pages: BTreeMap::new(), unsaved: BTreeSet::new() }
    }

    pub(crate) fn has(&self, mark: Mark) -> bool {
        let (page, byte, bit) = mark.split();
        self.pages.get(&page).is_some_and(|bits| bits[byte] & bit != 0)
    }

    pub(crate) fn add(&mut self, mark: Mark) {
        let (page, byte, bit) = mark.split();
        self.page(page)[byte] |= bit;
        self.unsaved.insert(page);
    }

    /// Takes in a stored entry. One that is garbled or another's adds nothing, and so hides nothing.
    pub(crate) fn read(&mut self, key: &[u8], value: &[u8]) {
        let Some(page) = self.page_of(key) else { return };
        let Some(bits) = BASE64.decode(value).ok().filter(|bits| bits.len() <= PAGE_BYTES) else {
            return;
        };
        self.page(page).iter_mut().zip(bits).for_each(|(own, stored)| *own |= stored);
    }

    /// The pages that have changed since the last call. Each `writer` has keys of its own, so
    /// that compaction never lets one replay undo another's marks.
    pub(crate) fn take_unsaved(&mut self, writer: u64) -> Vec<Entry> {
        let entry = |page| self.entry(page, writer, &self.pages[&page][..]);
        let entries = self.unsaved.iter().copied().map(entry).collect();
        self.unsaved.clear();
        entries
    }

    /// An entry that marks nothing, to find out whether entries can be written.
    pub(crate) fn blank(&self) -> Entry {
        self.entry(Mark { partition: 0, epoch: None, offset: 0 }, 0, &[])
    }

    fn entry(&self, page: Mark, writer: u64, bits: &[u8]) -> Entry {
        let (Self { group, topic: TopicId(id), .. }, Mark { partition, offset, .. }) = (self, page);
        let epoch = page.epoch.map_or("-".into(), |epoch| epoch.to_string());
        let used = bits.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        Entry {
            key: format!("{VERSION} {id:032x} {partition} {epoch} {offset} {writer:016x} {group}"),
            value: BASE64.encode(&bits[..used]),
        }
    }

    fn page_of(&self, key: &[u8]) -> Option<Mark> {
        let fields: Vec<_> = str::from_utf8(key).ok()?.splitn(7, ' ').collect();
        let [VERSION, id, partition, epoch, offset, _writer, group] = fields[..] else {
            return None;
        };
        let epoch = if epoch == "-" { None } else { Some(epoch.parse().ok()?) };
        let page = Mark { partition: partition.parse().ok()?, epoch, offset: offset.parse().ok()? };
        let held = self.held.get(&page.partition)?;
        let is_ours = group == self.group && u128::from_str_radix(id, 16) == Ok(self.topic.0);
        let is_held = page.offset < held.end && page.offset.saturating_add(PAGE_SPAN) > held.start;
        (is_ours && is_held && page.offset % PAGE_SPAN == 0).then_some(page)
    }

    fn page(&mut self, page: Mark) -> &mut [u8; PAGE_BYTES] {
        self.pages.entry(page).or_insert_with(|| Box::new([0; PAGE_BYTES]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const END: i64 = 3 * PAGE_SPAN;

    fn open(group: &str, topic: u128, log: &[Entry]) -> Ledger {
        let mut ledger = Ledger::new(group, TopicId(topic), [(0, 0..END), (1, 0..END)].into());
        log.iter().for_each(|entry| ledger.read(entry.key.as_bytes(), entry.value.as_bytes()));
        ledger
    }

    fn random(rng: &mut fastrand::Rng) -> Mark {
        // Few different marks, on both sides of the pages' edges.
        let offset = (rng.i64(0..=3) * PAGE_SPAN + rng.i64(-9..9)).clamp(0, END - 1);
        Mark { partition: rng.i32(0..2), epoch: [None, Some(0), Some(7)][rng.usize(..3)], offset }
    }

    #[test]
    fn exactly_what_was_saved_is_read_through_crashes_rivals_and_compaction() {
        let owners = [("a", 1), ("a b", 1), ("a", 2)];
        for seed in 0..200 {
            let (mut rng, mut log) = (fastrand::Rng::with_seed(seed), Vec::<Entry>::new());
            let mut saved = owners.map(|_| BTreeSet::new());
            let begin = |rng: &mut fastrand::Rng, log: &[Entry]| {
                let owner = rng.usize(..owners.len());
                (owner, rng.u64(1..), open(owners[owner].0, owners[owner].1, log), Vec::new())
            };
            let mut replays = [(); 4].map(|()| begin(&mut rng, &log));
            for _ in 0..300 {
                let at = rng.usize(..replays.len());
                let (owner, writer, ledger, added) = &mut replays[at];
                match rng.u8(..20) {
                    0 => replays[at] = begin(&mut rng, &log),
                    1 => {
                        let mut seen = BTreeSet::new();
                        log.reverse();
                        log.retain(|entry| seen.insert(entry.key.clone()));
                        log.reverse();
                    }
                    2 => log.push(ledger.blank()),
                    3..7 => {
                        log.extend(ledger.take_unsaved(*writer));
                        saved[*owner].extend(added.drain(..));
                    }
                    _ => ledger.add(*added.push_mut(random(&mut rng))),
                }
            }
            for ((group, topic), saved) in owners.iter().zip(&saved) {
                let ledger = open(group, *topic, &log);
                let others = std::iter::repeat_with(|| random(&mut rng)).take(300);
                for mark in saved.iter().copied().chain(others) {
                    assert_eq!(ledger.has(mark), saved.contains(&mark), "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn entries_that_are_garbled_or_outside_the_topic_take_no_memory() {
        let entry = |page: &str, value: &str| Entry {
            key: format!("dekaf1 {:032x} {page} 0 a", 1),
            value: value.into(),
        };
        let pages =
            ["2 0 0", "0 x 0", "0 0 1", "0 0 -8192", "0 0 24576", "0 0 9223372036854767616"];
        let mut log: Vec<_> = pages.iter().map(|page| entry(page, "/w")).collect();
        log.extend([entry("0 0 0", "!"), entry("0 0 0", &"/".repeat(2_000))]);
        assert!(open("a", 1, &log).pages.is_empty());
        assert_eq!(open("a", 1, &[entry("0 0 0", "/w")]).pages.len(), 1);
    }
}
