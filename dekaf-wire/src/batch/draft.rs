//! Writes a record batch.

use std::io::Write;

use bytes::Bytes;
use integer_encoding::VarInt;

use super::header::{CHECKED_FROM, HEADER_BYTES, PREFIX_BYTES};

const TRANSACTIONAL: u8 = 0x10;

/// In the order of their numbers in a batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

/// What tells a broker a batch from a repeat of it.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub producer: i64,
    pub epoch: i16,
    sequence: i32,
    flags: u8,
}

impl Stamp {
    pub(crate) fn first(producer: i64, epoch: i16) -> Self {
        Self { producer, epoch, sequence: 0, flags: 0 }
    }

    pub(crate) fn in_transaction(self) -> Self {
        Self { flags: TRANSACTIONAL, ..self }
    }

    pub(crate) fn in_next_epoch(self) -> Option<Self> {
        Some(Self::first(self.producer, self.epoch.checked_add(1)?))
    }

    /// Sequence numbers go from the largest to 0.
    pub(crate) fn after(self, records: usize) -> Self {
        Self { sequence: self.sequence.wrapping_add(records as i32) & i32::MAX, ..self }
    }
}

#[inline]
pub(crate) fn put_varint(out: &mut Vec<u8>, number: i64) {
    let mut rest = ((number << 1) ^ (number >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

pub(crate) struct Draft {
    bytes: Vec<u8>,
    count: usize,
    /// The first record's timestamp, and the latest.
    times: (i64, i64),
}

impl Default for Draft {
    fn default() -> Self {
        Self { bytes: vec![0; HEADER_BYTES], count: 0, times: (0, 0) }
    }
}

impl Draft {
    pub(crate) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    /// `body` is a record from the length of its key on.
    #[inline]
    pub(crate) fn push(&mut self, timestamp: i64, body: &[u8]) {
        let first = if self.count == 0 { timestamp } else { self.times.0 };
        let (later, place) = (timestamp - first, self.count as i64);
        let length = 1 + later.required_space() + place.required_space() + body.len();
        put_varint(&mut self.bytes, length as i64);
        self.bytes.push(0);
        put_varint(&mut self.bytes, later);
        put_varint(&mut self.bytes, place);
        self.bytes.extend_from_slice(body);
        (self.count, self.times) = (self.count + 1, (first, self.times.1.max(timestamp)));
    }

    pub(crate) fn seal(self, stamp: Stamp, codec: Codec) -> Bytes {
        let Self { bytes, count, times: (first, latest) } = self;
        let (mut bytes, codec) = match compress(codec, &bytes[HEADER_BYTES..]) {
            Some(packed) => ([&bytes[..HEADER_BYTES], &packed].concat(), codec),
            None => (bytes, Codec::None),
        };
        let header: [&[u8]; 12] = [
            &0_i64.to_be_bytes(),
            &((bytes.len() - PREFIX_BYTES) as i32).to_be_bytes(),
            &(-1_i32).to_be_bytes(),
            // The format's version, room for the checksum, and the attributes.
            &[2, 0, 0, 0, 0],
            &[0, stamp.flags | codec as u8],
            &(count as i32 - 1).to_be_bytes(),
            &first.to_be_bytes(),
            &latest.to_be_bytes(),
            &stamp.producer.to_be_bytes(),
            &stamp.epoch.to_be_bytes(),
            &stamp.sequence.to_be_bytes(),
            &(count as i32).to_be_bytes(),
        ];
        bytes[..HEADER_BYTES].copy_from_slice(&header.concat());
        let checksum = crc_fast::crc32_iscsi(&bytes[CHECKED_FROM..]);
        bytes[CHECKED_FROM - 4..CHECKED_FROM].copy_from_slice(&checksum.to_be_bytes());
        bytes.into()
    }
}

/// `None` leaves the records as they are.
fn compress(codec: Codec, body: &[u8]) -> Option<Vec<u8>> {
    match codec {
        Codec::None => None,
        Codec::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            encoder.write_all(body).and_then(|()| encoder.finish()).ok()
        }
        Codec::Snappy => snap::raw::Encoder::new().compress_vec(body).ok(),
        Codec::Lz4 => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(body).ok().and_then(|()| encoder.finish().ok())
        }
        Codec::Zstd => {
            let mut packed = Vec::with_capacity(zstd_safe::compress_bound(body.len()));
            zstd_safe::compress(&mut packed, body, zstd_safe::CLEVEL_DEFAULT).ok().map(|_| packed)
        }
    }
}
