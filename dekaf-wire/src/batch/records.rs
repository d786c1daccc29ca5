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

    /// Reads records into `entries` until that has `most`, or the next begins after
    /// `last_start`. Their spans count from `origin`.
    #[inline(never)]
    pub(super) fn read(
        &mut self,
        buffer: &[u8],
        origin: usize,
        last_start: usize,
        most: usize,
        entries: &mut Vec<Entry>,
    ) -> Result<(), Error> {
        // A copy stays in registers.
        let (mut own, mut read) = (self.clone(), Ok(()));
        let leave = own.left.saturating_sub(most - entries.len());
        while own.left > leave && own.unread.start <= last_start {
            match own.next_or_why(buffer, origin) {
                Ok(entry) => entries.push(entry),
                Err(how) => {
                    read = Err(self.corrupt(how));
                    break;
                }
            }
        }
        *self = own;
        read
    }

    /// Reads the next record, of which there must be one.
    pub(super) fn next(&mut self, buffer: &[u8]) -> Result<Entry, Error> {
        self.next_or_why(buffer, 0).map_err(|how| self.corrupt(how))
    }

    /// After an error nothing has moved.
    #[inline(always)]
    fn next_or_why(&mut self, buffer: &[u8], origin: usize) -> Result<Entry, &'static str> {
        const UNEVEN: &str = "a record's lengths do not add up";
        let mut unread = Fields { rest: buffer.get(self.unread.clone()).ok_or(UNEVEN)?, end: 0 };
        // Where the next record begins depends on this alone, so the processor can run ahead.
        let length = unread.length().ok_or(UNEVEN)?;
        let (rest, later) = unread.rest.split_at_checked(length).ok_or(UNEVEN)?;
        let end = self.unread.end - later.len();
        let mut entry = Fields { rest, end: end - origin }.record().ok_or(UNEVEN)?;
        entry.offset = self.base_offset.wrapping_add(entry.offset);
        // Checked on the way, since a position past the batch would never come back to it.
        let highest = self.end.offset - self.left as i64;
        if (self.left == 1) != later.is_empty()
            || entry.offset < self.lowest
            || entry.offset > highest
        {
            return Err("its records do not match its count and offsets");
        }
        entry.timestamp =
            self.append_time.unwrap_or(self.base_timestamp.wrapping_add(entry.timestamp));
        (self.unread.start, self.lowest, self.left) = (end, entry.offset + 1, self.left - 1);
        Ok(entry)
    }

    #[cold]
    fn corrupt(&self, how: &'static str) -> Error {
        Error::Batch { offset: self.base_offset, flaw: Flaw::Corrupt(how) }
    }
}

struct Fields<'a> {
    rest: &'a [u8],
    /// The index at which `rest` ends. A buffer is under 4 GiB, so it fits a span.
    end: usize,
}

impl Fields<'_> {
    /// All of it as one record, whose offset and timestamp are still deltas.
    #[inline(always)]
    fn record(mut self) -> Option<Entry> {
        let _attributes = self.rest.split_off_first()?;
        let (timestamp, offset) = (self.signed()?, self.signed()?);
        let (key, value) = (self.nullable()?, self.nullable()?);
        let headers = match self.rest {
            [0] => Span { start: self.end as u32, len: 0 },
            _ => self.headers()?,
        };
        Some(Entry { offset, timestamp, key, value, headers })
    }

    #[inline(never)]
    fn headers(mut self) -> Option<Span> {
        let count = self.length()?;
        let all = Self { ..self }.span(self.rest.len());
        for _ in 0..count {
            let name = self.length()?;
            self.span(name)?;
            self.nullable()?;
        }
        all.filter(|_| self.rest.is_empty())
    }

    #[inline(always)]
    fn nullable(&mut self) -> Option<Span> {
        // Zigzag gives lengths even numbers, and -1 the number 1.
        match self.unsigned()? {
            even if even & 1 == 0 => self.span((even >> 1).try_into().ok()?),
            odd => (odd == 1).then_some(Span::NULL),
        }
    }

    #[inline(always)]
    fn span(&mut self, length: usize) -> Option<Span> {
        let start = self.end - self.rest.len();
        self.rest = self.rest.get(length..)?;
        Some(Span { start: start as u32, len: length as u32 })
    }

    #[inline(always)]
    fn length(&mut self) -> Option<usize> {
        let zigzag = self.unsigned().filter(|zigzag| zigzag & 1 == 0)?;
        (zigzag >> 1).try_into().ok()
    }

    #[inline(always)]
    fn signed(&mut self) -> Option<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// A varint. Most are one or two bytes long.
    #[inline(always)]
    fn unsigned(&mut self) -> Option<u64> {
        let number;
        (number, self.rest) = match *self.rest {
            [low @ ..0x80, ref rest @ ..] => (low.into(), rest),
            [low, high @ ..0x80, ref rest @ ..] => {
                (u64::from(low & 0x7f) | u64::from(high) << 7, rest)
            }
            ref longer => long_varint(longer)?,
        };
        Some(number)
    }
}

#[cold]
fn long_varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let (number, used) = integer_encoding::VarInt::decode_var(bytes)?;
    Some((number, bytes.get(used..)?))
}
