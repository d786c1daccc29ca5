//! Batch headers from a broker's disk, so that a test can check that its log has the shape it wants.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
const HEADER_BYTES: usize = 61;

/// A record batch as it is stored.
#[derive(Clone, Debug)]
pub struct StoredBatch {
    /// The offsets that it was written with, including those that compaction has removed.
    pub offsets: Range<i64>,
    /// How many records it still holds.
    pub records: i64,
    /// Its size, compressed.
    pub bytes: usize,
    /// Its codec, as `compression.type` names it.
    pub codec: &'static str,
}

/// The partition must have one segment.
pub(crate) fn rewrite(partition: &Path, offset: i64, change: impl FnOnce(&mut [u8])) {
    let sizes = read(partition).into_iter().filter(|batch| batch.offsets.start <= offset);
    let sizes: Vec<_> = sizes.map(|batch| batch.bytes).collect();
    let (size, before) = sizes.split_last().unwrap();
    let (mut batch, start) = (vec![0; *size], before.iter().sum::<usize>() as u64);
    let segment = partition.join(format!("{:020}.log", 0));
    let segment = fs::File::options().read(true).write(true).open(segment).unwrap();
    segment.read_exact_at(&mut batch, start).unwrap();
    change(&mut batch);
    segment.write_all_at(&batch, start).unwrap();
}

pub(crate) fn read(partition: &Path) -> Vec<StoredBatch> {
    let files = fs::read_dir(partition).unwrap().map(|entry| entry.unwrap().path());
    let mut batches = Vec::new();
    for segment in files.filter(|file| file.extension().is_some_and(|end| end == "log")) {
        // The cleaner may have just replaced it.
        let log = fs::read(segment).unwrap_or_default();
        let mut rest = &log[..];
        while let Some(header) = rest.get(..HEADER_BYTES) {
            let number = |at: Range<usize>| {
                header[at].iter().fold(0, |number, &byte| number << 8 | i64::from(byte))
            };
            let (base, bytes) = (number(0..8), 12 + number(8..12) as usize);
            batches.push(StoredBatch {
                offsets: base..base + number(23..27) + 1,
                records: number(57..61),
                bytes,
                codec: CODECS[usize::from(header[22] & 7)],
            });
            rest = rest.get(bytes..).unwrap_or_default();
        }
    }
    batches.sort_by_key(|batch| batch.offsets.start);
    batches
}
