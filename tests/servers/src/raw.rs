//! Requests written out as bytes, for what no client library can write or read.
//!
//! Those about records are for partition 0, and are sent to each broker until its leader answers.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

/// Writes a record with an empty value. `headers` is its header section, from the count on.
pub fn produce(brokers: &str, topic: &str, headers: &[u8]) {
    // Attributes, timestamp and offset deltas, a null key and an empty value, in zigzag varints.
    let record = [&[0, 0, 0, 1, 0], headers].concat();
    assert!(record.len() < 64, "its length must fit one byte");
    let now = (std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64).to_be_bytes();
    let no_producer = [0xff; 14];
    let checked =
        [&[0; 6][..], &now, &now, &no_producer, &int(1), &[2 * record.len() as u8], &record]
            .concat();
    let batch = [&int(-1)[..], &[2], &crc32c::crc32c(&checked).to_be_bytes(), &checked].concat();
    let batch = [&[0; 8][..], &sized(&batch)].concat();
    let no_transaction_and_all_acks = [0xff; 4];
    let request =
        [&no_transaction_and_all_acks[..], &int(30_000), &partition(topic), &sized(&batch)]
            .concat();
    ask(brokers, [0, 3], &request, 4 + partition(topic).len());
}

/// The answer to a fetch from offset 0, which holds the batches as they are stored.
pub fn fetch(brokers: &str, topic: &str) -> Vec<u8> {
    let limit = int(1 << 20);
    let request =
        [&int(-1)[..], &int(0), &int(0), &limit, &[0], &partition(topic), &[0; 8], &limit].concat();
    ask(brokers, [1, 4], &request, 8 + partition(topic).len())
}

/// Logs in with SASL PLAIN, and gives how long the broker lets that session last.
pub fn session_lifetime(broker: &str, user: &str, password: &str) -> Duration {
    let mut socket = TcpStream::connect(broker).unwrap();
    exchange(&mut socket, [17, 1], b"\0\x05PLAIN");
    let answer = exchange(&mut socket, [36, 1], &sized(format!("\0{user}\0{password}").as_bytes()));
    assert_eq!(answer[4..6], [0, 0], "the login was refused");
    Duration::from_millis(u64::from_be_bytes(*answer.last_chunk().unwrap()))
}

fn int(number: i32) -> [u8; 4] {
    number.to_be_bytes()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&int(bytes.len() as i32), bytes].concat()
}

/// A list of one topic, with a list of its partition 0.
fn partition(topic: &str) -> Vec<u8> {
    [&int(1)[..], &(topic.len() as u16).to_be_bytes(), topic.as_bytes(), &int(1), &int(0)].concat()
}

fn ask(brokers: &str, api: [u8; 2], request: &[u8], error_at: usize) -> Vec<u8> {
    let answer = |broker| exchange(&mut TcpStream::connect(broker).unwrap(), api, request);
    let mut answers = brokers.split(',').map(answer);
    answers.find(|answer| answer[error_at..][..2] == [0, 0]).expect("every broker refused it")
}

fn exchange(socket: &mut TcpStream, [api, version]: [u8; 2], request: &[u8]) -> Vec<u8> {
    let frame = sized(&[&[0, api, 0, version, 0, 0, 0, 0, 0xff, 0xff], request].concat());
    let mut length = [0; 4];
    socket.write_all(&frame).and_then(|()| socket.read_exact(&mut length)).unwrap();
    let mut answer = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut answer).unwrap();
    answer
}
