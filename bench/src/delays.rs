//! Measures latency: the runner sends records that hold the time, and the handler notes their age.

use std::sync::Mutex;
use std::sync::mpsc::TryRecvError;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::Context;
use dekaf_servers::{Client, Message};

use crate::contenders::Entrant;
use crate::measure::PATIENCE;
use crate::topics::Topic;

const A_SECOND: u32 = 900;
const TIMED: usize = 5 * A_SECOND as usize;
const WARM_UP: Duration = Duration::from_secs(2);

static NOTED: Mutex<Noted> = Mutex::new(Noted { from: None, nanos: Vec::new() });

struct Noted {
    /// Records sent before this are warm-up, or are left from other rounds.
    from: Option<u64>,
    nanos: Vec<u64>,
}

/// Sends until the contender has timed enough, and gives its p50 and p99 in microseconds.
pub(crate) fn measure(
    mut entrant: Entrant,
    topic: &Topic,
    kafka: &Client,
) -> anyhow::Result<[f64; 2]> {
    let reports = entrant.reports(|nanos| Some(nanos as f64 / 1e3))?;
    let (began, mut median) = (Instant::now(), None);
    let mut due = began;
    let next = || {
        // After a stall the schedule moves on, since catching up would send a burst.
        due = (due + Duration::from_secs(1) / A_SECOND).max(Instant::now());
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        let report = reports.try_recv();
        median = report.ok();
        (report == Err(TryRecvError::Empty) && began.elapsed() < PATIENCE).then(|| {
            let (key, mut value) = (fastrand::u32(..topic.keys).to_string(), vec![0; topic.bytes]);
            value[..8].copy_from_slice(&now().to_be_bytes());
            Message { key: Some(key.into()), value: Some(value), ..Message::default() }
        })
    };
    let at_once = [("linger.ms", "0"), ("socket.nagle.disable", "true")];
    kafka.send_with(&at_once, topic.name, std::iter::from_fn(next));
    Ok([median.context("it timed too few records")?, reports.recv_timeout(PATIENCE)?])
}

/// The handler's part. It prints nothing until the end, so as not to wake the runner.
pub(crate) fn note(value: &[u8]) {
    let (now, sent) = (now(), u64::from_be_bytes(*value.first_chunk().expect("a time")));
    let mut noted = NOTED.lock().unwrap();
    if sent < *noted.from.get_or_insert(now + WARM_UP.as_nanos() as u64) {
        return;
    }
    noted.nanos.push(now.saturating_sub(sent));
    if noted.nanos.len() == TIMED {
        noted.nanos.sort_unstable();
        println!("{}\n{}", noted.nanos[TIMED / 2], noted.nanos[TIMED * 99 / 100]);
    }
}

/// The wall clock in nanoseconds, since two processes cannot compare an `Instant`.
fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}
