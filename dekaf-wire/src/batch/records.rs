//! The records of one batch, read one at a time without a copy.

use std::ops::Range;

use super::header::Batch;
use super::{Entry, Position, Span};
use crate::error::{Error, Flaw};

/// A length, the attributes, two deltas, a null key, a null value and no headers.
const SMALLEST_RECORD: usize = 7;

/// A batch that has been checked and decompressed, and how far it has been read.
#[derive(Clone)]
pub(super) struct Records {
    /// Where its unread records lie in their buffer.
    pub unread: Range<usize>,
    pub left: usize,
    pub end: Position,
    base_offset: i64,
    /// No record that is left can have a lower offset.
    lowest: i64,
    base_timestamp: i64,
    append_time: Option<i64>,
}

impl Records {
    pub(super) fn of(batch: &Batch<'_>, unread: Range<usize>) -> Result<Self, Flaw> {
        let is_possible = |&count: &usize| {
            count <= unread.len() / SMALLEST_RECORD && (count > 0 || unread.is_empty())
        };
        let left = usize::try_from(batch.count()).ok().filter(is_possible);
        let left = left.ok_or(Flaw::Corrupt("its record count does not fit its size"))?;
        Ok(Self { unread, left, ..Self::passed_over(batch) })
    }

    /// A batch that only moves the position.
    pub(super) fn passed_over(batch: &Batch<'_>) -> Self {
        Self {
            unread: 0..0,
            left: 0,
            end: batch.end,
            base_offset: batch.base_offset,
            lowest: batch.base_offset,
            base_timestamp: batch.base_timestamp(),
            append_time: batch.append_time(),
        }
    }

    pub(super) fn may_hold_less_than(&self, offset: i64) -> bool {
        self.lowest < offset
    }

    /// Reads the next record, of which there must be one. Its spans count from `origin`.
    /// After an error nothing has moved.
    #[inline(always)]
    pub(super) fn next(&mut self, buffer: &[u8], origin: usize) -> Result<Entry, Error> {
        let bytes = buffer.get(origin..self.unread.end).unwrap_or_default();
        let mut fields = Fields { bytes, at: self.unread.start - origin };
        let Some(mut entry) = fields.record() else {
            return Err(self.corrupt("a record's lengths do not add up"));
        };
        entry.offset = self.base_offset.saturating_add(entry.offset);
        // Checked on the way, since a position past the batch would never come back to it.
        let (is_last, is_at_end) = (self.left == 1, fields.at == bytes.len());
        let highest = self.end.offset - self.left as i64;
        if is_last != is_at_end || !(self.lowest..=highest).contains(&entry.offset) {
            return Err(self.corrupt("its records do not match its count and offsets"));
        }
        entry.timestamp =
            self.append_time.unwrap_or(self.base_timestamp.wrapping_add(entry.timestamp));
        (self.unread.start, self.lowest) = (origin + fields.at, entry.offset + 1);
        self.left -= 1;
        Ok(entry)
    }

    #[cold]
    fn corrupt(&self, how: &'static str) -> Error {
        Error::Batch { offset: self.base_offset, flaw: Flaw::Corrupt(how) }
    }
}

/// A buffer is under 4 GiB, so every index fits a span.
struct Fields<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Fields<'_> {
    /// Its offset and its timestamp are still deltas.
    #[inline(always)]
    fn record(&mut self) -> Option<Entry> {
        let length = self.length()?;
        let end = self.at.checked_add(length)?;
        // The attributes are unused.
        self.at += 1;
        let (timestamp, offset) = (self.signed()?, self.signed()?);
        let (key, value) = (self.nullable()?, self.nullable()?);
        let count = self.length()?;
        let start = self.at;
        for _ in 0..count {
            let name = self.length()?;
            self.span(name)?;
            self.nullable()?;
        }
        let headers = Span { start: start as u32, len: (self.at - start) as u32 };
        (self.at == end).then_some(Entry { offset, timestamp, key, value, headers })
    }

    #[inline(always)]
    fn nullable(&mut self) -> Option<Span> {
        match self.signed()? {
            -1 => Some(Span::NULL),
            length => self.span(length.try_into().ok()?),
        }
    }

    #[inline(always)]
    fn span(&mut self, length: usize) -> Option<Span> {
        let start = self.at;
        self.at = start.checked_add(length).filter(|&end| end <= self.bytes.len())?;
        Some(Span { start: start as u32, len: length as u32 })
    }

    #[inline(always)]
    fn length(&mut self) -> Option<usize> {
        self.signed()?.try_into().ok()
    }

    /// A zigzag varint. Most are one or two bytes long.
    #[inline(always)]
    fn signed(&mut self) -> Option<i64> {
        let (raw, used) = match *self.bytes.get(self.at..)? {
            [low @ ..0x80, ..] => (u64::from(low), 1),
            [low, high @ ..0x80, ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, 2),
            ref longer => integer_encoding::VarInt::decode_var(longer)?,
        };
        self.at += used;
        Some((raw >> 1) as i64 ^ -((raw & 1) as i64))
    }
}
