//! Turns one partition's part of a response into chunks, as room for them appears.

use std::collections::VecDeque;

use bytes::Buf;

use super::codecs::inflate;
use super::header::{Batch, Batches};
use super::records::Records;
use super::transactions::Aborted;
use super::{Chunk, Position, Room};
use crate::buffer::Pinned;
use crate::config::Config;
use crate::error::{Error, Flaw};

/// Small compressed batches share a buffer until it has this much.
const SHARED_INFLATION: usize = 64 << 10;
/// An entry can be five times the size of its record.
const MOST_RECORDS: usize = 16 << 10;

#[derive(Clone, Copy)]
pub(crate) struct Checks {
    pub checksums: bool,
    /// The most bytes that one batch may inflate to. Less than 2 GiB.
    pub inflated: usize,
}

impl Checks {
    pub(crate) fn of(config: &Config) -> Self {
        Self { checksums: config.checks_crcs, inflated: config.size_limit }
    }
}

pub(crate) struct Reader {
    unopened: Pinned,
    /// Batches of one leader epoch, whose records all lie in `buffer`.
    opened: VecDeque<Records>,
    buffer: Pinned,
    /// How much of `buffer` is memory of its own, and not the response's.
    inflated: usize,
    aborted: Aborted,
    checks: Checks,
    position: Position,
}

impl Reader {
    pub(crate) fn new(batches: Pinned, from: Position, aborted: Aborted, checks: Checks) -> Self {
        let (unopened, (opened, buffer, inflated)) = (batches.trimmed(), Default::default());
        Self { unopened, opened, buffer, inflated, aborted, checks, position: from }
    }

    /// Everything below it has been given out, or holds no record to give.
    pub(crate) fn position(&self) -> Position {
        self.position
    }

    /// How much memory it keeps alive.
    pub(crate) fn size(&self) -> usize {
        self.unopened.size + self.inflated
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.opened.is_empty() && self.unopened.bytes.is_empty()
    }

    /// The next records; `None` at the end. The records before a flaw come before its error.
    pub(crate) fn read(&mut self, room: Room) -> Result<Option<Chunk>, Error> {
        loop {
            if self.opened.is_empty() {
                self.open()?;
            }
            let Some(first) = self.opened.front_mut() else { return Ok(None) };
            // A batch comes whole, also when the position is in the middle of it.
            while first.left > 0 && first.may_hold_less_than(self.position.offset) {
                let mut probe = first.clone();
                if probe.next(&self.buffer.bytes)?.offset >= self.position.offset {
                    break;
                }
                *first = probe;
            }
            if first.left > 0 {
                let (origin, epoch) = (first.unread.start, first.end.epoch);
                return self.chunk(origin, epoch, room).map(Some);
            }
            self.close_first();
        }
    }

    fn chunk(&mut self, origin: usize, epoch: Option<i32>, room: Room) -> Result<Chunk, Error> {
        let at_hand: usize = self.opened.iter().map(|records| records.left).sum();
        let most = room.records.clamp(1, MOST_RECORDS).min(at_hand);
        let (mut entries, mut end) = (Vec::with_capacity(most), origin);
        let last_start = origin.saturating_add(room.bytes.saturating_sub(1));
        while let Some(records) = self.opened.front_mut() {
            let before = entries.len();
            let read = records.read(&self.buffer.bytes, origin, last_start, most, &mut entries);
            match entries[before..].last() {
                Some(last) => {
                    self.position = Position { offset: last.offset + 1, epoch };
                    end = records.unread.start;
                }
                None if before == 0 => read?,
                None => {}
            }
            if records.left > 0 {
                break;
            }
            self.close_first();
        }
        entries.shrink_to_fit();
        let used = Pinned { bytes: self.buffer.bytes.slice(origin..end), size: self.buffer.size };
        let Pinned { bytes: buffer, size: pinned } = used.trimmed();
        Ok(Chunk { entries, buffer, pinned, leader_epoch: epoch })
    }

    fn close_first(&mut self) {
        let end = self.opened.pop_front().map(|records| records.end);
        self.position =
            end.filter(|end| end.offset > self.position.offset).unwrap_or(self.position);
    }

    /// Checks and decompresses as many batches as can share a buffer. A flaw in a later one is
    /// met again when that is the first.
    fn open(&mut self) -> Result<(), Error> {
        let all = self.unopened.bytes.clone();
        let (mut batches, mut inflated) = (Batches(&all), Vec::new());
        let (mut epoch, mut compressed) = (None, None);
        let outcome = loop {
            let batch = match batches.peek() {
                Ok(Some(batch)) => batch,
                other => break other.map(drop),
            };
            let is_compressed = batch.codec() != 0;
            if *epoch.get_or_insert(batch.end.epoch) != batch.end.epoch
                || (!batch.is_control()
                    && *compressed.get_or_insert(is_compressed) != is_compressed)
                || inflated.len() >= SHARED_INFLATION
            {
                break Ok(());
            }
            match self.check(&batch, all.len() - batches.0.len(), &mut inflated) {
                Ok(records) => self.opened.push_back(records),
                Err(error) => break Err(error),
            }
            batches.pass(&batch);
        };
        if self.opened.is_empty() {
            return outcome.inspect(|()| self.unopened.bytes.clear());
        }
        self.inflated = inflated.capacity();
        self.buffer =
            if compressed == Some(true) { inflated.into() } else { self.unopened.clone() };
        self.unopened.bytes.advance(all.len() - batches.0.len());
        Ok(())
    }

    /// `start` is where the batch lies among the unopened.
    fn check(
        &mut self,
        batch: &Batch<'_>,
        start: usize,
        inflated: &mut Vec<u8>,
    ) -> Result<Records, Error> {
        let refuse = |flaw| Error::Batch { offset: batch.base_offset, flaw };
        if self.checks.checksums && !batch.matches_checksum() {
            return Err(refuse(Flaw::Corrupt("its checksum does not match")));
        }
        let is_aborted = self.aborted.includes(batch);
        if !batch.is_control() && (is_aborted || batch.end.offset <= self.position.offset) {
            return Ok(Records::passed_over(batch));
        }
        let (end, before) = (start + batch.whole.len(), inflated.len());
        let (buffer, range) = if batch.codec() == 0 || batch.body().is_empty() {
            (&*self.unopened.bytes, end - batch.body().len()..end)
        } else {
            inflate(batch.codec(), batch.body(), inflated, self.checks.inflated).map_err(refuse)?;
            (&inflated[..], before..inflated.len())
        };
        let mut records = Records::of(batch, range).map_err(refuse)?;
        if !batch.is_control() {
            return Ok(records);
        }
        if records.left > 0 {
            let key = records.next(buffer)?.key.of(buffer);
            self.aborted.note_marker(batch, key.unwrap_or_default());
        }
        Ok(Records::passed_over(batch))
    }
}
