//! What must hold whatever bytes a broker sends, and well-formed inputs to mutate.

use std::time::Duration;

use bytes::{Buf, Bytes};
use fastrand::Rng;
use kafka_protocol::protocol::Encodable;

use super::log::Log;
use super::world::World;
use super::writer::Record;
use crate::batch::{Aborted, Checks, Position, Reader, Room};
use crate::buffer::Pinned;
use crate::connection::frame::decode;
use crate::fetch::machine::{Request, Response};

const INFLATION_LIMIT: usize = 1 << 20;
/// Mutations would otherwise get no further than the checksum.
const PROPERTIES: &[(&str, &str)] = &[
    ("check.crcs", "false"),
    ("receive.message.max.bytes", "1048576"),
    ("fetch.max.bytes", "900"),
];

/// Reads `input` as four bytes of settings and then batches.
pub fn read_anything(input: &[u8]) {
    let Some((&[checks, from, records, aborted], batches)) = input.split_first_chunk() else {
        return;
    };
    let aborted = Aborted::new([(i64::from(aborted / 4), i64::from(aborted % 4))]);
    let checks = Checks { checksums: checks == 1, inflated: INFLATION_LIMIT };
    let (mut reached, room) =
        (i64::from(from), Room { records: usize::from(records) + 1, bytes: 700 });
    let mut reader = Reader::new(
        Pinned::from(batches.to_vec()),
        Position { offset: reached, epoch: None },
        aborted,
        checks,
    );
    while let Ok(Some(chunk)) = reader.read(room) {
        assert!((1..=room.records).contains(&chunk.entries.len()));
        assert!(chunk.pinned <= (2 * chunk.buffer.len()).max(8));
        for (record, entry) in Record::all_in(&chunk).zip(&chunk.entries) {
            assert!(record.offset >= reached, "offsets must rise");
            assert_eq!(
                (record.key.is_none(), record.value.is_none()),
                (entry.key.len == u32::MAX, entry.value.len == u32::MAX)
            );
            reached = record.offset + 1;
        }
        assert!(reader.position().offset >= reached);
        assert!(reader.size() <= batches.len() + 4 * INFLATION_LIMIT);
    }
}

/// A well-formed input for [`read_anything`].
pub fn batches_seed(seed: u64) -> Vec<u8> {
    let mut rng = Rng::with_seed(seed);
    let log = Log::random(rng.usize(1..4), &mut rng);
    [0, rng.u8(..4), rng.u8(..), rng.u8(..20)]
        .into_iter()
        .chain(log.from(0).flatten().copied())
        .collect()
}

/// Two partitions, of which one has a position to validate.
fn begin(logs: Vec<Log>) -> World {
    let mut world = World::new(logs, PROPERTIES);
    world.told[1].lock().position = Some(Position { offset: 1, epoch: Some(0) });
    (0..2).for_each(|at| world.start(at));
    world
}

/// Lets time pass until there is a request, since there always must be a next one.
fn await_request(world: &mut World) {
    world.work();
    for _ in 0..100 {
        if !world.asks.is_empty() {
            return;
        }
        world.now = world.alarm.expect("it has stopped for good") + Duration::from_millis(1);
        world.work();
    }
    panic!("it asks for nothing any more");
}

/// Takes `input` as the bodies of responses, each after its version and two bytes of length,
/// and answers the oldest request with each.
pub fn answer_anything(input: &[u8]) {
    let (mut world, mut input) =
        (begin(vec![Log::default(), Log::default()]), Bytes::copy_from_slice(input));
    while let (Ok(version), Ok(length)) = (input.try_get_u8(), input.try_get_u16()) {
        let (version, body) = (i16::from(version), input.split_to(input.len().min(length.into())));
        await_request(&mut world);
        let ask = world.asks.remove(0);
        let answer = match ask.request {
            Request::Metadata(_) => decode(body, version).map(Response::Metadata),
            Request::Locate(_) => decode(body, version).map(Response::Locate),
            Request::Validate(_) => decode(body, version).map(Response::Validate),
            Request::Fetch(_) => {
                decode(body, version).map(|response| Response::Fetch(response, length.into()))
            }
        };
        world.answer(&ask, answer);
    }
}

/// A well-formed input for [`answer_anything`], with a change of leader in it.
pub fn responses_seed(seed: u64) -> Vec<u8> {
    let mut rng = Rng::with_seed(seed);
    let mut world = begin(vec![Log::random(2, &mut rng), Log::random(2, &mut rng)]);
    let mut input = Vec::new();
    for _ in 0..10 {
        let partition = &mut world.cluster.partitions[rng.usize(..2)];
        match rng.u8(..12) {
            0 => (partition.leader, partition.log.epoch) = (rng.i32(0..3), partition.log.epoch + 1),
            1 => partition.follower = Some(2),
            2 => partition.log.start = partition.log.end(),
            _ => {}
        }
        await_request(&mut world);
        let (ask, mut body) = (world.asks.remove(0), Vec::new());
        let response = world.cluster.answer(&ask);
        let (version, encoded) = match &response {
            Response::Metadata(response) => (12, response.encode(&mut body, 12)),
            Response::Locate(response) => (7, response.encode(&mut body, 7)),
            Response::Validate(response) => (4, response.encode(&mut body, 4)),
            Response::Fetch(response, _) => (16, response.encode(&mut body, 16)),
        };
        encoded.unwrap();
        input.extend([&[version][..], &(body.len() as u16).to_be_bytes(), &body].concat());
        world.answer(&ask, Ok(response));
    }
    input
}
