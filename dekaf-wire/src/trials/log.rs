//! A model of one partition's log.

use fastrand::Rng;

use super::writer::{Draft, Record, TRANSACTIONAL};

pub(super) struct Stored {
    pub draft: Draft,
    pub bytes: Vec<u8>,
    pub aborted: bool,
    /// No transaction is open before it, so the log may be cut here.
    is_boundary: bool,
}

#[derive(Default)]
pub(super) struct Log {
    pub batches: Vec<Stored>,
    pub start: i64,
    pub epoch: i32,
    /// Each aborted transaction's first offset, its producer and its marker's offset.
    aborts: Vec<(i64, i64, i64)>,
}

impl Log {
    pub(super) fn random(appends: usize, rng: &mut Rng) -> Self {
        let mut log = Self::default();
        for _ in 0..appends {
            log.epoch += i32::from(rng.u8(..5) == 0);
            log.append(rng);
        }
        log
    }

    pub(super) fn end(&self) -> i64 {
        self.batches.last().map_or(0, |last| last.draft.offsets.end)
    }

    /// Appends a batch, or the interleaved transactions of up to three producers.
    pub(super) fn append(&mut self, rng: &mut Rng) {
        let mut open: Vec<_> =
            (0..rng.i64(-3..4)).map(|producer| (producer, None, rng.bool())).collect();
        // Compaction removes whole batches too.
        self.push(Draft::random(self.end() + rng.i64(-9..3).max(0), self.epoch, rng), false, true);
        while let Some(at) = rng.choice(0..open.len()) {
            let (end, (producer, first, commits)) = (self.end(), open[at]);
            if let Some(first) = first.filter(|_| rng.bool()) {
                self.push(Draft::marker(end, self.epoch, producer, commits), false, false);
                self.aborts.extend((!commits).then_some((first, producer, end)));
                open.swap_remove(at);
            } else {
                open[at].1.get_or_insert(end);
                let draft = Draft::random(end, self.epoch, rng);
                self.push(
                    Draft { producer, flags: draft.flags | TRANSACTIONAL, ..draft },
                    !commits,
                    false,
                );
            }
        }
    }

    pub(super) fn push(&mut self, draft: Draft, aborted: bool, is_boundary: bool) {
        self.batches.push(Stored { bytes: draft.write(), draft, aborted, is_boundary });
    }

    /// Loses its tail, as in an unclean election.
    pub(super) fn truncate(&mut self, rng: &mut Rng) {
        let may_go = |&at: &usize| {
            self.batches[at].is_boundary && self.batches[at - 1].draft.offsets.end > self.start
        };
        let cuts: Vec<_> = (1..self.batches.len()).filter(may_go).collect();
        self.batches.truncate(rng.choice(cuts).unwrap_or(usize::MAX));
        let end = self.end();
        self.aborts.retain(|&(first, ..)| first < end);
    }

    /// What a consumer of committed records must get, from `offset` on.
    pub(super) fn visible(&self, offset: i64) -> Vec<Record> {
        let committed = self.batches.iter().filter(|stored| !stored.aborted);
        committed
            .flat_map(|stored| stored.draft.visible())
            .filter(|record| record.offset >= offset)
            .collect()
    }

    pub(super) fn from(&self, offset: i64) -> impl Iterator<Item = &[u8]> {
        let later = self.batches.iter().filter(move |stored| stored.draft.offsets.end > offset);
        later.map(|stored| &stored.bytes[..])
    }

    /// The first offset and the producer of each, the latest first: a reader must sort them.
    pub(super) fn aborted_from(&self, offset: i64) -> impl Iterator<Item = (i64, i64)> {
        let later = self.aborts.iter().rev().filter(move |&&(.., marker)| marker >= offset);
        later.map(|&(first, producer, _)| (first, producer))
    }

    /// As OffsetForLeaderEpoch answers: the last epoch up to `epoch`, and where it ends.
    pub(super) fn end_of(&self, epoch: i32) -> (i32, i64) {
        let last = self
            .batches
            .iter()
            .rev()
            .map(|stored| &stored.draft)
            .find(|draft| draft.epoch <= epoch);
        match last {
            _ if epoch > self.epoch => (-1, -1),
            Some(draft) => (draft.epoch, draft.offsets.end),
            None => (epoch, 0),
        }
    }
}
