//! The fixed part of a batch, and the walk from one batch to the next.

use super::Position;
use crate::error::{Error, Flaw};

pub(super) const HEADER_BYTES: usize = 61;
/// The base offset and the length itself, which the length does not count.
pub(super) const PREFIX_BYTES: usize = 12;
const MAGIC_AT: usize = 16;
pub(super) const CHECKED_FROM: usize = 21;

/// A whole batch whose header makes sense. Its checksum has not been looked at.
#[derive(Clone, Copy)]
pub(crate) struct Batch<'a> {
    header: &'a [u8; HEADER_BYTES],
    pub(super) whole: &'a [u8],
    pub base_offset: i64,
    /// Where the log goes on, even if compaction has removed the batch's last records.
    pub end: Position,
}

impl<'a> Batch<'a> {
    /// `None` if `bytes` end before the batch does.
    #[inline]
    fn first_in(bytes: &'a [u8]) -> Result<Option<Self>, Error> {
        let Some(start) = bytes.first_chunk::<{ MAGIC_AT + 1 }>() else { return Ok(None) };
        let base_offset = i64::from_be_bytes(field(start, 0));
        let refuse = |flaw| Error::Batch { offset: base_offset, flaw };
        match start[MAGIC_AT] {
            2 => {}
            magic @ 0..2 => return Err(refuse(Flaw::OldFormat(magic))),
            magic => return Err(refuse(Flaw::UnknownFormat(magic))),
        }
        let too_short = || refuse(Flaw::Corrupt("its length is less than a header's"));
        let length =
            usize::try_from(i32::from_be_bytes(field(start, 8))).map_err(|_| too_short())?;
        let Some(whole) = bytes.get(..PREFIX_BYTES + length) else { return Ok(None) };
        let header = whole.first_chunk().ok_or_else(too_short)?;
        let last_delta = i32::from_be_bytes(field(header, 23));
        let offset = base_offset.checked_add(i64::from(last_delta) + 1);
        let offset = offset.filter(|_| base_offset >= 0 && last_delta >= 0);
        let offset = offset.ok_or_else(|| refuse(Flaw::Corrupt("its offsets are out of range")))?;
        let epoch = Some(i32::from_be_bytes(field(header, 12))).filter(|&epoch| epoch >= 0);
        Ok(Some(Self { header, whole, base_offset, end: Position { offset, epoch } }))
    }

    pub(super) fn matches_checksum(&self) -> bool {
        crc_fast::crc32_iscsi(&self.whole[CHECKED_FROM..])
            == u32::from_be_bytes(field(self.header, 17))
    }

    /// The records, compressed or not.
    pub(super) fn body(&self) -> &'a [u8] {
        &self.whole[HEADER_BYTES..]
    }

    /// Zero is none.
    pub(super) fn codec(&self) -> u8 {
        self.header[22] & 0x07
    }

    pub(super) fn is_transactional(&self) -> bool {
        self.header[22] & 0x10 != 0
    }

    pub(super) fn is_control(&self) -> bool {
        self.header[22] & 0x20 != 0
    }

    pub(super) fn base_timestamp(&self) -> i64 {
        i64::from_be_bytes(field(self.header, 27))
    }

    /// Under LogAppendTime, the timestamp of every record.
    pub(super) fn append_time(&self) -> Option<i64> {
        (self.header[22] & 0x08 != 0).then(|| i64::from_be_bytes(field(self.header, 35)))
    }

    pub(super) fn producer(&self) -> i64 {
        i64::from_be_bytes(field(self.header, 43))
    }

    pub(super) fn count(&self) -> i32 {
        i32::from_be_bytes(field(self.header, 57))
    }
}

#[inline]
fn field<const N: usize, const M: usize>(bytes: &[u8; M], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}

/// The whole batches at the front of some bytes. A last one that is cut off is normal.
pub(crate) struct Batches<'a>(pub &'a [u8]);

impl<'a> Batches<'a> {
    /// The next batch, which stays the next until it is passed.
    #[inline]
    pub(crate) fn peek(&self) -> Result<Option<Batch<'a>>, Error> {
        let Some(batch) = Batch::first_in(self.0)? else { return Ok(None) };
        // No checksum covers a base offset, so its neighbour is the only witness.
        let next = self.0[batch.whole.len()..].first_chunk().copied().map(i64::from_be_bytes);
        if next.is_some_and(|next| next < batch.end.offset) {
            let flaw = Flaw::Corrupt("its offsets overlap those of the next batch");
            return Err(Error::Batch { offset: batch.base_offset, flaw });
        }
        Ok(Some(batch))
    }

    #[inline]
    pub(crate) fn pass(&mut self, batch: &Batch<'_>) {
        self.0 = &self.0[batch.whole.len()..];
    }
}
