//! The soak's counter. It counts each offset once, so that a repeat cannot hide a loss.

use std::sync::Once;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::topics::LIVE;

const PARTITIONS: usize = LIVE.partitions as usize;

static NEXT: [AtomicI64; PARTITIONS] = [const { AtomicI64::new(0) }; PARTITIONS];
static DISTINCT: AtomicU64 = AtomicU64::new(0);
static REPORTER: Once = Once::new();

/// A record that comes after a later one of its partition is not counted either.
pub(crate) fn note(partition: i32, offset: i64) {
    if NEXT[partition as usize].fetch_max(offset + 1, Relaxed) <= offset {
        DISTINCT.fetch_add(1, Relaxed);
    }
    REPORTER.call_once(|| {
        std::thread::spawn(|| {
            loop {
                println!("{}", DISTINCT.load(Relaxed));
                std::thread::sleep(Duration::from_millis(250));
            }
        });
    });
}
