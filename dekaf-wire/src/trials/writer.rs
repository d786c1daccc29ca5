//! Writes record batches in every codec and framing that producers use.

use std::io::Write;

use fastrand::Rng;
use integer_encoding::VarInt;

use crate::batch::Chunk;

pub(super) const APPEND_TIME: u8 = 0x08;
pub(super) const TRANSACTIONAL: u8 = 0x10;
pub(super) const CONTROL: u8 = 0x20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Record {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    /// As they lie in a batch, without their count.
    pub headers: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Codec {
    #[default]
    None,
    Gzip,
    Snappy,
    Xerial,
    Lz4,
    Zstd,
    /// As Java writes it.
    ZstdWithoutSize,
}

pub(super) const CODECS: [Codec; 7] = [
    Codec::None,
    Codec::Gzip,
    Codec::Snappy,
    Codec::Xerial,
    Codec::Lz4,
    Codec::Zstd,
    Codec::ZstdWithoutSize,
];

#[derive(Clone, Default)]
pub(super) struct Draft {
    pub offsets: std::ops::Range<i64>,
    pub epoch: i32,
    pub codec: Codec,
    /// Whether it is compressed as two members, frames or blocks.
    pub in_halves: bool,
    pub flags: u8,
    pub producer: i64,
    /// Each with the count of its headers.
    pub records: Vec<(Record, usize)>,
}

const BASE_TIME: i64 = 1_700_000_000_000;
const LATEST_TIME: i64 = BASE_TIME + 77;

fn put_varint(out: &mut Vec<u8>, number: i64) {
    out.extend(number.encode_var_vec());
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend(field.unwrap_or_default());
}

impl Record {
    pub(super) fn all_in(chunk: &Chunk) -> impl Iterator<Item = Self> {
        chunk.entries.iter().map(|entry| Self {
            offset: entry.offset,
            timestamp: entry.timestamp,
            key: entry.key.of(&chunk.buffer).map(Vec::from),
            value: entry.value.of(&chunk.buffer).map(Vec::from),
            headers: entry.headers.of(&chunk.buffer).expect("headers lie in the buffer").into(),
        })
    }

    fn random(offset: i64, rng: &mut Rng) -> (Self, usize) {
        let bytes = |rng: &mut Rng| {
            let length = [0, 3, 9, 200][rng.usize(..4)];
            (rng.u8(..5) > 0).then(|| vec![rng.u8(..); length])
        };
        let (count, mut headers) = (rng.usize(..8).saturating_sub(4), Vec::new());
        for _ in 0..count {
            put_field(&mut headers, Some(&[rng.u8(254..)]));
            put_field(&mut headers, bytes(rng).as_deref());
        }
        let timestamp = BASE_TIME + [0, -5, 300, 1 << 40][rng.usize(..4)] + rng.i64(..1_000).max(0);
        (Self { offset, timestamp, key: bytes(rng), value: bytes(rng), headers }, count)
    }
}

impl Draft {
    /// Some are compacted, down to no record at all.
    pub(super) fn random(first: i64, epoch: i32, rng: &mut Rng) -> Self {
        let (offsets, kept) = (first..first + rng.i64(1..7), [0, 5, 10, 10, 10][rng.usize(..5)]);
        let kept: Vec<_> = offsets.clone().filter(|_| rng.u8(..10) < kept).collect();
        let records: Vec<_> = kept.into_iter().map(|at| Record::random(at, rng)).collect();
        let codec = if rng.u8(..3) == 0 && !records.is_empty() {
            CODECS[rng.usize(..7)]
        } else {
            Codec::None
        };
        let flags = if rng.u8(..6) == 0 { APPEND_TIME } else { 0 };
        Self { offsets, epoch, codec, in_halves: rng.bool(), flags, producer: -1, records }
    }

    pub(super) fn marker(offset: i64, epoch: i32, producer: i64, commits: bool) -> Self {
        let record =
            Record { offset, key: Some(vec![0, 0, 0, commits.into()]), ..Record::default() };
        let (offsets, flags) = (offset..offset + 1, TRANSACTIONAL | CONTROL);
        Self { offsets, epoch, flags, producer, records: vec![(record, 0)], ..Self::default() }
    }

    /// What a reader must make of it, unless it was aborted.
    pub(super) fn visible(&self) -> impl Iterator<Item = Record> {
        let records = self.records.iter().filter(|_| self.flags & CONTROL == 0);
        records.map(|(record, _)| match self.flags & APPEND_TIME {
            0 => record.clone(),
            _ => Record { timestamp: LATEST_TIME, ..record.clone() },
        })
    }

    pub(super) fn write(&self) -> Vec<u8> {
        let mut body = Vec::new();
        for (record, header_count) in &self.records {
            let mut fields = vec![0];
            put_varint(&mut fields, record.timestamp - BASE_TIME);
            put_varint(&mut fields, record.offset - self.offsets.start);
            put_field(&mut fields, record.key.as_deref());
            put_field(&mut fields, record.value.as_deref());
            put_varint(&mut fields, *header_count as i64);
            fields.extend(&record.headers);
            put_field(&mut body, Some(&fields));
        }
        let (codec, body) = self.compress(&body);
        let mut batch = Vec::from(self.offsets.start.to_be_bytes());
        batch.extend((49 + body.len() as i32).to_be_bytes());
        batch.extend(self.epoch.to_be_bytes());
        batch.extend([2, 0, 0, 0, 0, 0, self.flags | codec]);
        batch.extend(((self.offsets.end - self.offsets.start - 1) as i32).to_be_bytes());
        batch.extend([BASE_TIME, LATEST_TIME, self.producer].map(i64::to_be_bytes).concat());
        batch.extend([0; 6]);
        batch.extend((self.records.len() as i32).to_be_bytes());
        batch.extend(body);
        seal(&mut batch);
        batch
    }

    fn compress(&self, body: &[u8]) -> (u8, Vec<u8>) {
        let size = if self.in_halves { body.len().div_ceil(2) } else { body.len() };
        let each = |pack: &dyn Fn(&[u8]) -> Vec<u8>| {
            body.chunks(size.max(1)).flat_map(pack).collect::<Vec<_>>()
        };
        let snappy = |part: &[u8]| snap::raw::Encoder::new().compress_vec(part).unwrap();
        match self.codec {
            Codec::None => (0, body.into()),
            Codec::Gzip => (
                1,
                each(&|part| {
                    let mut encoder =
                        flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                    encoder.write_all(part).and_then(|()| encoder.finish()).unwrap()
                }),
            ),
            Codec::Snappy => (2, snappy(body)),
            Codec::Xerial => {
                let blocks = each(&|part| {
                    [&(snappy(part).len() as u32).to_be_bytes()[..], &snappy(part)].concat()
                });
                (2, [b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01", &blocks[..]].concat())
            }
            Codec::Lz4 => (
                3,
                each(&|part| {
                    let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                    encoder.write_all(part).unwrap();
                    encoder.finish().unwrap()
                }),
            ),
            Codec::Zstd | Codec::ZstdWithoutSize => (
                4,
                each(&|part| {
                    let (mut context, mut packed) =
                        (zstd_safe::CCtx::create(), Vec::with_capacity(part.len() + 99));
                    context
                        .set_parameter(zstd_safe::CParameter::ContentSizeFlag(
                            self.codec == Codec::Zstd,
                        ))
                        .unwrap();
                    context.compress2(&mut packed, part).unwrap();
                    packed
                }),
            ),
        }
    }
}

/// Gives a batch the checksum of its bytes.
pub(super) fn seal(batch: &mut [u8]) {
    let checksum = crc_fast::crc32_iscsi(&batch[21..]);
    batch[17..21].copy_from_slice(&checksum.to_be_bytes());
}
