//! Runs: consecutive records of one partition in one buffer, which handlers borrow from.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use dekaf_wire::Chunk;
pub(crate) use dekaf_wire::{Entry, Span};

use super::credit::{Account, Load, Loan};
use super::record::Record;
use super::topic::TopicPartition;

/// One record's contents, to be copied into a run.
#[derive(Clone, Copy, Default)]
pub(crate) struct Contents<'a> {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// In the layout of [`Header::write`](super::headers::Header::write).
    pub headers: &'a [u8],
}

/// Records that are copied one by one, to become a run.
#[derive(Default)]
pub(crate) struct Draft {
    entries: Vec<Entry>,
    buffer: Vec<u8>,
}

impl Draft {
    pub(crate) fn with_capacity(Load { records, bytes }: Load) -> Self {
        Self { entries: Vec::with_capacity(records), buffer: Vec::with_capacity(bytes) }
    }

    /// How many bytes of a run its records take.
    pub(crate) fn size(&self) -> usize {
        self.buffer.len() + self.entries.len() * size_of::<Entry>()
    }

    /// Kafka's frames are under 2 GiB and runs are cut far below that, so spans fit 32 bits.
    #[inline]
    pub(crate) fn push(&mut self, contents: Contents<'_>) {
        let Contents { offset, timestamp, key, value, headers } = contents;
        let [key, value, headers] = [key, value, Some(headers)].map(|field| {
            let Some(bytes) = field else { return Span::NULL };
            let span = Span { start: self.buffer.len() as u32, len: bytes.len() as u32 };
            self.buffer.extend_from_slice(bytes);
            span
        });
        self.entries.push(Entry { offset, timestamp, key, value, headers });
    }

    pub(crate) fn finish(self, partition: TopicPartition, leader_epoch: Option<i32>) -> Run {
        let (pinned, entries) = (self.buffer.capacity(), self.entries);
        Run::in_place(
            partition,
            Chunk { entries, buffer: self.buffer.into(), pinned, leader_epoch },
        )
    }
}

pub(crate) struct Run {
    pub partition: TopicPartition,
    pub leader_epoch: Option<i32>,
    pub entries: Vec<Entry>,
    /// How often a share group has delivered these records.
    pub deliveries: u32,
    buffer: Bytes,
    /// How much memory the buffer keeps alive.
    pinned: usize,
    loan: Option<Loan>,
}

impl Run {
    pub(crate) fn in_place(partition: TopicPartition, chunk: Chunk) -> Self {
        let Chunk { entries, buffer, pinned, leader_epoch } = chunk;
        Self { partition, leader_epoch, entries, deliveries: 1, buffer, pinned, loan: None }
    }

    pub(crate) fn delivered(self, deliveries: u32) -> Self {
        Self { deliveries, ..self }
    }

    /// A run of one record, which pins nothing else.
    pub(crate) fn single(partition: TopicPartition, contents: Contents<'_>) -> Self {
        let fields = [contents.key, contents.value, Some(contents.headers)];
        let bytes = fields.into_iter().flatten().map(<[u8]>::len).sum();
        let mut draft = Draft::with_capacity(Load { records: 1, bytes });
        draft.push(contents);
        draft.finish(partition, None)
    }

    #[inline]
    pub(crate) fn bytes(&self, span: Span) -> Option<&[u8]> {
        span.of(&self.buffer)
    }

    /// Counts the run against `account` for as long as any of its records is held.
    pub(crate) fn charged_to(mut self, account: &Arc<Account>) -> Self {
        let bytes = self.pinned + self.entries.capacity() * size_of::<Entry>();
        self.loan = Some(account.borrow(Load { records: self.entries.len(), bytes }));
        self
    }
}

/// Some consecutive records of a run.
#[derive(Clone)]
pub(crate) struct Slice {
    pub run: Arc<Run>,
    range: Range<usize>,
}

impl From<Run> for Slice {
    fn from(run: Run) -> Self {
        Self { range: 0..run.entries.len(), run: Arc::new(run) }
    }
}

impl Slice {
    pub(crate) fn len(&self) -> usize {
        self.range.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    #[inline]
    pub(crate) fn entries(&self) -> &[Entry] {
        &self.run.entries[self.range.clone()]
    }

    #[inline]
    pub(crate) fn records(&self) -> impl ExactSizeIterator<Item = Record<'_>> + Send {
        self.entries().iter().map(|entry| Record::new(&self.run, entry))
    }

    /// The first record of a slice that is not empty.
    pub(crate) fn first(&self) -> Record<'_> {
        Record::new(&self.run, &self.entries()[0])
    }

    /// Removes and returns up to `count` records from the front.
    pub(crate) fn split_front(&mut self, count: usize) -> Self {
        let start = self.range.start;
        self.skip(count);
        Self { run: self.run.clone(), range: start..self.range.start }
    }

    /// Each record on its own.
    pub(crate) fn singles(mut self) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || (!self.is_empty()).then(|| self.split_front(1)))
    }

    /// Drops up to `count` records from the front.
    pub(crate) fn skip(&mut self, count: usize) {
        self.range.start += count.min(self.len());
    }

    /// The first record in a run of its own, so that a long wait does not pin its neighbours.
    pub(crate) fn copy_out(&self) -> Self {
        if self.run.entries.len() == 1 {
            return self.clone();
        }
        let copy = Run::single(self.run.partition.clone(), self.first().contents());
        let copy = copy.delivered(self.run.deliveries);
        match &self.run.loan {
            Some(loan) => copy.charged_to(loan.account()).into(),
            None => copy.into(),
        }
    }
}
