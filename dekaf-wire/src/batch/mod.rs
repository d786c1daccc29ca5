//! Reads record batches where they lie, and writes them, in Kafka's message format v2.

mod codecs;
mod draft;
mod header;
mod reader;
mod records;
mod transactions;

use bytes::Bytes;
pub(crate) use draft::{Codec, Draft, Stamp, put_varint};
pub(crate) use header::Batches;
pub(crate) use reader::{Checks, Reader};
pub(crate) use transactions::Aborted;

/// A place in a partition's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The next offset to read.
    pub offset: i64,
    /// The leader epoch of the record before it, by which truncation is detected.
    pub epoch: Option<i32>,
}

/// Where a key, a value or a record's headers lie in a buffer.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// The index of the first byte.
    pub start: u32,
    /// How many bytes there are.
    pub len: u32,
}

impl Span {
    /// A null key or value, which differs from an empty one.
    pub const NULL: Self = Self { start: 0, len: u32::MAX };

    /// Its bytes in `buffer`; `None` if it is null.
    #[inline]
    pub fn of(self, buffer: &[u8]) -> Option<&[u8]> {
        let start = self.start as usize;
        buffer.get(start..start.checked_add(self.len as usize)?)
    }
}

/// One record's place in its buffer.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// Its offset in the partition.
    pub offset: i64,
    /// Milliseconds since 1970; negative if the record has none.
    pub timestamp: i64,
    /// Its key.
    pub key: Span,
    /// Its value.
    pub value: Span,
    /// Its headers in Kafka's layout, which has been checked, without their count.
    pub headers: Span,
}

/// Consecutive records of one partition and one leader epoch, in one buffer.
pub struct Chunk {
    /// At least one, by rising offset.
    pub entries: Vec<Entry>,
    /// What the entries' spans point into.
    pub buffer: Bytes,
    /// How much memory `buffer` keeps alive: at most twice its length.
    pub pinned: usize,
    /// The epoch of the leader that wrote the records.
    pub leader_epoch: Option<i32>,
}

/// The most that the next [`Chunk`] may hold. Its last record may overshoot the bytes.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// At least one.
    pub records: usize,
    /// Of the records as Kafka lays them out, uncompressed.
    pub bytes: usize,
}
