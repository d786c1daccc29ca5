//! Writes batches of one record each, straight onto a broker's socket.
//!
//! Millions are needed, and a request takes only one batch for each partition. So every request
//! here has one for all of them, and many requests are under way at once.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::ensure;
use dekaf_servers::Message;

use crate::topics::Topic;

const UNDER_WAY: usize = 100;
const NULL: [u8; 2] = (-1_i16).to_be_bytes();

/// Deals the records to the partitions in turn. The first of `brokers` must lead them all.
pub(crate) fn send(
    brokers: &str,
    topic: &Topic,
    mut records: impl Iterator<Item = Message>,
) -> anyhow::Result<()> {
    let mut socket = TcpStream::connect(brokers.split(',').next().unwrap_or_default())?;
    let mut responses = BufReader::new(socket.try_clone()?);
    loop {
        let next = || {
            let dealt: Vec<_> = records.by_ref().take(topic.partitions as usize).collect();
            (!dealt.is_empty()).then(|| request(topic.name, &dealt))
        };
        let requests: Vec<_> = std::iter::from_fn(next).take(UNDER_WAY).collect();
        if requests.is_empty() {
            return Ok(());
        }
        socket.write_all(&requests.concat())?;
        requests.iter().try_for_each(|_| confirm(&mut responses, topic.name))?;
    }
}

/// Produce, version 3.
fn request(topic: &str, records: &[Message]) -> Vec<u8> {
    let mut body = [
        &0_i16.to_be_bytes()[..],  // API key
        &3_i16.to_be_bytes(),      // version
        &0_i32.to_be_bytes(),      // correlation id
        &NULL,                     // client id
        &NULL,                     // transactional id
        &1_i16.to_be_bytes(),      // acks
        &60_000_i32.to_be_bytes(), // timeout
        &1_i32.to_be_bytes(),      // topics
        &(topic.len() as i16).to_be_bytes(),
        topic.as_bytes(),
        &(records.len() as i32).to_be_bytes(),
    ]
    .concat();
    for (partition, record) in (0_i32..).zip(records) {
        body.extend(partition.to_be_bytes());
        body.extend(sized(&batch(record)));
    }
    sized(&body)
}

fn batch(message: &Message) -> Vec<u8> {
    let field = |bytes: &Option<Vec<u8>>| varint_sized(bytes.as_deref().unwrap_or_default());
    // Its attributes and two deltas come first, and its number of headers last.
    let record = [vec![0; 3], field(&message.key), field(&message.value), vec![0]].concat();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
    let checked = [
        &[0; 6][..],          // attributes and last offset delta
        &now.to_be_bytes(),   // first timestamp
        &now.to_be_bytes(),   // greatest timestamp
        &[0xff; 14],          // no producer id, epoch or sequence
        &1_i32.to_be_bytes(), // records
        &varint_sized(&record),
    ]
    .concat();
    let (leader_epoch, magic, crc) = ([0xff; 4], [2], crc32c::crc32c(&checked).to_be_bytes());
    let base_offset = vec![0; 8];
    [base_offset, sized(&[&leader_epoch[..], &magic, &crc, &checked].concat())].concat()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as i32).to_be_bytes(), bytes].concat()
}

fn varint_sized(bytes: &[u8]) -> Vec<u8> {
    let (mut zigzag, mut length) = (bytes.len() << 1, Vec::new());
    while zigzag >= 0x80 {
        length.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    [&length, &[zigzag as u8][..], bytes].concat()
}

fn confirm(responses: &mut impl Read, topic: &str) -> anyhow::Result<()> {
    let mut size = [0; 4];
    responses.read_exact(&mut size)?;
    let mut response = vec![0; u32::from_be_bytes(size) as usize];
    responses.read_exact(&mut response)?;
    // After the header and the topic, each partition has its index, an error code and two longs.
    for partition in response.get(14 + topic.len()..).unwrap_or_default().as_chunks::<22>().0 {
        let code = i16::from_be_bytes([partition[4], partition[5]]);
        ensure!(code == 0, "error {code} from {topic}, whose partitions one broker must lead");
    }
    Ok(())
}
