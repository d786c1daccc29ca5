//! The offset window: which of the records handed out in one partition are still unfinished.

use std::collections::VecDeque;

use super::checkpoint::{self, Beyond, Checkpoint};
use crate::words::topic::{Position, TopicId};

/// Offsets that were never opened count as finished, so gaps in the log cost nothing.
pub(crate) struct Window {
    /// Ascending blocks of 64 offsets: the first of them, and a bit for each that is
    /// unfinished. Every block has one.
    blocks: VecDeque<(i64, u64)>,
    unfinished: usize,
    /// What the partition's last owner had finished beyond its commit.
    inherited: Beyond,
    /// The first offset of each leader epoch that a commit may still need.
    epochs: VecDeque<(i64, Option<i32>)>,
    topic_id: Option<TopicId>,
}

impl Window {
    pub(crate) fn resume(from: Checkpoint) -> Self {
        Self {
            blocks: VecDeque::new(),
            unfinished: 0,
            inherited: from.beyond,
            epochs: [(i64::MIN, from.position.epoch)].into(),
            topic_id: from.topic_id,
        }
    }

    /// Whether the last owner's finished records reach as far as `offset`.
    pub(crate) fn inherits(&self, offset: i64) -> bool {
        !self.inherited.unfinished.is_empty() && offset < self.inherited.end
    }

    pub(crate) fn finished_earlier(&self, offset: i64) -> bool {
        self.inherits(offset) && self.inherited.unfinished.binary_search(&offset).is_err()
    }

    pub(crate) fn note_epoch(&mut self, first_offset: i64, epoch: Option<i32>) {
        if self.inherits(first_offset)
            && self.inherited.epoch.is_some_and(|seen| epoch > Some(seen))
        {
            self.inherited.end = first_offset;
            self.inherited.unfinished.retain(|&offset| offset < first_offset);
        }
        if self.epochs.back().is_none_or(|&(_, known)| known != epoch) {
            self.epochs.push_back((first_offset, epoch));
        }
    }

    /// Whether `count` more records, the last at `offset`, could be left and still be saved.
    #[inline]
    pub(crate) fn has_room(&self, count: usize, offset: i64) -> bool {
        self.first_open().is_none_or(|first| {
            self.inherits(offset)
                || checkpoint::fits(self.unfinished + count, offset.abs_diff(first) + 1)
        })
    }

    /// Marks a record as unfinished. Offsets must be opened in ascending order.
    #[inline]
    pub(crate) fn open(&mut self, offset: i64) {
        let (base, bit) = split(offset);
        match self.blocks.back_mut() {
            Some((last, bits)) if *last == base => *bits |= bit,
            _ => self.blocks.push_back((base, bit)),
        }
        self.unfinished += 1;
    }

    pub(crate) fn finish(&mut self, offset: i64) {
        let (base, bit) = split(offset);
        let Ok(at) = self.blocks.binary_search_by_key(&base, |&(base, _)| base) else { return };
        let bits = &mut self.blocks[at].1;
        self.unfinished -= usize::from(*bits & bit != 0);
        *bits &= !bit;
        if *bits == 0 {
            self.blocks.remove(at);
        }
    }

    #[inline]
    pub(crate) fn first_open(&self) -> Option<i64> {
        self.blocks.front().map(|&(base, bits)| base + i64::from(bits.trailing_zeros()))
    }

    /// What to commit, given that nothing has been handed out from `frontier` on.
    pub(crate) fn checkpoint(&mut self, frontier: i64) -> Checkpoint {
        let open_in = |&(base, bits): &(i64, u64)| {
            (0..64).filter(move |at| bits >> at & 1 == 1).map(move |at| base + at)
        };
        let open = self.blocks.iter().flat_map(open_in);
        let ahead = self.inherited.unfinished.iter().copied().filter(|&offset| offset >= frontier);
        let unfinished: Vec<i64> = open.chain(ahead).collect();
        let end = if self.inherits(frontier) { self.inherited.end } else { frontier };
        let offset = unfinished.first().copied().unwrap_or(end);

        while self.epochs.get(1).is_some_and(|&(first, _)| first < offset) {
            self.epochs.pop_front();
        }
        // Beyond the frontier, the records before the commit may not have been seen.
        let epoch =
            self.epochs.front().and_then(|&(_, epoch)| epoch).filter(|_| offset <= frontier);
        let mut checkpoint = Checkpoint::at(Position { offset, epoch }, self.topic_id);
        if end.abs_diff(offset) > unfinished.len() as u64 {
            let latest = self.epochs.back().and_then(|&(_, epoch)| epoch);
            checkpoint.beyond = Beyond { unfinished, end, epoch: latest.max(self.inherited.epoch) };
        }
        checkpoint
    }
}

/// An offset's block, and its bit there.
#[inline]
fn split(offset: i64) -> (i64, u64) {
    (offset & !63, 1 << (offset & 63))
}
