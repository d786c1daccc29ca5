//! The reader against logs whose records are known.

use fastrand::Rng;

use super::log::Log;
use super::shift::{share_anything, shares_seed};
use super::writer::{CODECS, CONTROL, Codec, Draft, Record, seal};
use super::{answer_anything, batches_seed, read_anything, responses_seed};
use crate::batch::{Aborted, Checks, Position, Reader, Room};
use crate::buffer::Pinned;
use crate::{Error, Flaw};

const CHECKS: Checks = Checks { checksums: true, inflated: 100_000 };
const AMPLE: Room = Room { records: 1_000, bytes: 1 << 20 };

fn reader(bytes: Vec<u8>, offset: i64, aborted: Aborted) -> Reader {
    Reader::new(Pinned::from(bytes), Position { offset, epoch: None }, aborted, CHECKS)
}

/// The records, where it came to, and what stopped it.
fn read_all(
    mut reader: Reader,
    mut room: impl FnMut() -> Room,
) -> (Vec<Record>, i64, Option<Error>) {
    let mut records = Vec::new();
    loop {
        match reader.read(room()) {
            Ok(Some(chunk)) => records.extend(Record::all_in(&chunk)),
            end => return (records, reader.position().offset, end.err()),
        }
    }
}

fn plain(offsets: std::ops::Range<i64>, size: usize) -> Draft {
    let record =
        |offset| (Record { offset, value: Some(vec![b'v'; size]), ..Record::default() }, 0);
    Draft {
        records: offsets.clone().map(record).collect(),
        offsets,
        producer: -1,
        ..Draft::default()
    }
}

/// The flaw in `second`, which must stop the reader between two good batches.
fn flaw_of(second: &[u8]) -> Flaw {
    let bytes = [&plain(0..2, 1).write(), second, &plain(5..6, 1).write()].concat();
    let (records, reached, error) = read_all(reader(bytes, 0, Aborted::default()), || AMPLE);
    assert!(records.iter().map(|record| record.offset).eq(0..reached) && (2..5).contains(&reached));
    let Some(Error::Batch { flaw, .. }) = error else { panic!("it went on: {error:?}") };
    flaw
}

#[test]
fn any_log_is_read_exactly_from_any_offset_in_any_room_and_cut_anywhere() {
    for seed in 0..600 {
        let mut rng = Rng::with_seed(seed);
        let log = Log::random(rng.usize(1..8), &mut rng);
        let (mut offset, mut records) = (rng.i64(0..log.end()), Vec::new());
        let expected = log.visible(offset);
        while offset < log.end() {
            let mut bytes: Vec<u8> = log.from(offset).flatten().copied().collect();
            bytes.truncate(rng.usize(..bytes.len() * 2));
            let room = || Room { records: rng.usize(1..9), bytes: rng.usize(1..900) };
            let (read, reached, error) =
                read_all(reader(bytes, offset, Aborted::new(log.aborted_from(offset))), room);
            assert_eq!(error, None, "seed {seed}");
            records.extend(read);
            offset = reached;
        }
        assert_eq!(records, expected, "seed {seed}");
    }
}

#[test]
fn a_flipped_bit_never_skips_or_alters_a_record() {
    let mut caught = 0;
    for seed in 0..2_000 {
        let mut rng = Rng::with_seed(seed);
        let log = Log::random(3, &mut rng);
        let mut batches: Vec<_> = log.from(0).map(Vec::from).collect();
        let batch = rng.choice(batches.iter_mut()).unwrap();
        // The base offset and the epoch are under no checksum.
        let at = rng.choice((8..12).chain(16..batch.len()).collect::<Vec<_>>()).unwrap();
        batch[at] ^= 1 << rng.u8(..8);
        let (records, reached, error) =
            read_all(reader(batches.concat(), 0, Aborted::new(log.aborted_from(0))), || AMPLE);
        let below = log.visible(0).into_iter().filter(|record| record.offset < reached);
        assert!(reached < log.end() && below.eq(records), "seed {seed}");
        caught += usize::from(error.is_some());
    }
    assert!(caught > 1_900, "the others look cut off, and are fetched again");
}

#[test]
fn each_flaw_is_named_and_nothing_is_stepped_over() {
    let changed = |at: usize, bytes: &[u8]| {
        let mut batch = plain(2..5, 1).write();
        batch[at..at + bytes.len()].copy_from_slice(bytes);
        seal(&mut batch);
        flaw_of(&batch).to_string()
    };
    let cases: [(usize, &[u8], &str); 14] = [
        (16, &[0], "message format v0"),
        (16, &[1], "message format v1"),
        (16, &[3], "magic byte 3"),
        (11, &[48], "less than a header's"),
        (8, &[0x80], "less than a header's"),
        (7, &[4], "overlap"),
        (0, &[0x7f, 255, 255, 255, 255, 255, 255, 255], "out of range"),
        (23, &[0x80], "out of range"),
        (22, &[5], "codec is unknown"),
        (22, &[1], "cannot be decompressed"),
        (60, &[2], "do not match its count"),
        (60, &[4], "do not match its count"),
        (57, &[0x7f], "count does not fit"),
        (61, &[0x7e], "lengths do not add up"),
    ];
    for (at, bytes, cause) in cases {
        assert!(changed(at, bytes).contains(cause), "{at}: {}", changed(at, bytes));
    }
    let mut falling = plain(2..5, 1);
    falling.records[1].0.offset = 2;
    assert!(matches!(flaw_of(&falling.write()), Flaw::Corrupt(_)));
    let mut unsealed = plain(2..5, 1).write();
    unsealed[17] ^= 1;
    assert_eq!(flaw_of(&unsealed), Flaw::Corrupt("its checksum does not match"));
}

#[test]
fn every_codec_inflates_up_to_the_limit_and_no_further() {
    for (codec, in_halves) in CODECS[1..].iter().flat_map(|&codec| [(codec, false), (codec, true)])
    {
        let fitting = Draft { codec, in_halves, ..plain(2..5, 33_000) };
        let (records, ..) = read_all(reader(fitting.write(), 2, Aborted::default()), || AMPLE);
        assert!(fitting.visible().eq(records), "{codec:?}");
        let bomb = Draft { codec, in_halves, ..plain(2..5, 34_000) };
        assert_eq!(flaw_of(&bomb.write()), Flaw::TooLarge(100_000), "{codec:?}");
    }
}

#[test]
fn an_empty_control_batch_only_moves_the_position() {
    let empty = Draft { flags: CONTROL, records: Vec::new(), ..plain(0..1, 0) };
    assert_eq!(read_all(reader(empty.write(), 0, Aborted::default()), || AMPLE), (vec![], 1, None));
}

#[test]
fn records_lie_in_the_response_unless_they_would_pin_twice_their_size() {
    let response = Pinned::from([plain(0..100, 99).write(), plain(100..200, 99).write()].concat());
    let (place, from) = (response.bytes.as_ptr_range(), Position { offset: 0, epoch: None });
    let mut reader = Reader::new(response, from, Aborted::default(), CHECKS);
    let [few, rest] =
        [10, 1_000].map(|records| reader.read(Room { records, ..AMPLE }).unwrap().unwrap());
    assert!(!place.contains(&few.buffer.as_ptr()) && few.pinned < 1_200);
    assert!(place.contains(&rest.buffer.as_ptr()) && rest.entries.len() == 190);
}

#[test]
fn compressed_batches_are_inflated_only_as_they_are_needed() {
    let batch = |at| Draft { codec: Codec::Zstd, ..plain(at..at + 1, 90_000) }.write();
    let mut reader = reader((0..50).flat_map(batch).collect(), 0, Aborted::default());
    assert_eq!(reader.read(AMPLE).unwrap().unwrap().entries.len(), 1);
    assert!(reader.size() < 200_000);
}

#[test]
fn mutated_batches_and_responses_cause_no_panic() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let targets = [
            (batches_seed(seed), read_anything as fn(&[u8])),
            (responses_seed(seed), answer_anything),
            (shares_seed(seed), share_anything),
        ];
        for (valid, check) in targets {
            for changes in 0..60 {
                let mut input = valid.clone();
                for _ in 0..changes % 6 {
                    input[rng.usize(..valid.len())] =
                        [0, 1, 0x7f, 0x80, 0xff, rng.u8(..)][rng.usize(..6)];
                }
                assert!(std::panic::catch_unwind(|| check(&input)).is_ok(), "seed {seed}");
            }
        }
    }
}
