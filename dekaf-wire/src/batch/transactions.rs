//! Which batches of one response belong to aborted transactions.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::header::Batch;

/// The key of a control record is a version and then a type, and this is the type of an abort.
const ABORT: [u8; 2] = [0, 0];

#[derive(Default)]
pub(crate) struct Aborted {
    /// The first offset and the producer of each that has not begun yet, the earliest last.
    ahead: Vec<(i64, i64)>,
    /// Producers that are in the middle of one.
    open: HashSet<i64>,
}

impl Aborted {
    /// From each aborted transaction's first offset and its producer, in any order.
    pub(crate) fn new(transactions: impl IntoIterator<Item = (i64, i64)>) -> Self {
        let mut ahead: Vec<_> = transactions.into_iter().collect();
        ahead.sort_unstable_by_key(|&transaction| Reverse(transaction));
        Self { ahead, open: HashSet::new() }
    }

    /// Batches must be shown in the order of the log, control batches too.
    pub(super) fn includes(&mut self, batch: &Batch<'_>) -> bool {
        while let Some((_, producer)) = self.ahead.pop_if(|(first, _)| *first < batch.end.offset) {
            self.open.insert(producer);
        }
        batch.is_transactional() && self.open.contains(&batch.producer())
    }

    pub(super) fn note_marker(&mut self, batch: &Batch<'_>, key: &[u8]) {
        if key.get(2..4) == Some(&ABORT) {
            self.open.remove(&batch.producer());
        }
    }
}
