//! What every Rust contender shares: its arguments, the order it decodes, and its counter.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// What the `io` and `hot` handlers wait for.
pub(crate) const WAIT: Duration = Duration::from_millis(10);
/// Threads count on their own, and add to the total this seldom.
const STRIDE: u64 = 256;

static TOTAL: AtomicU64 = AtomicU64::new(0);
static REPORT_EVERY: AtomicU64 = AtomicU64::new(1);

#[derive(serde::Deserialize)]
#[expect(dead_code, reason = "decoding the fields is the work")]
pub(crate) struct Order {
    id: u64,
    cents: u64,
    customer: String,
    note: String,
}

/// What a contender is asked to do.
pub(crate) struct Task {
    pub handler: String,
    pub brokers: String,
    pub topic: String,
    pub group: String,
}

impl Task {
    /// Reads the five arguments, the last being how many records will be timed.
    pub(crate) fn from_arguments(arguments: &mut impl Iterator<Item = String>) -> Self {
        let [handler, brokers, topic, group, records] =
            [(); 5].map(|()| arguments.next().expect("too few arguments"));
        let records: u64 = records.parse().expect("the number of records");
        REPORT_EVERY.store((records / STRIDE / 200).max(1), Ordering::Relaxed);
        Self { handler, brokers, topic, group }
    }
}

/// Counts one record, and now and then prints the total for the runner to time.
#[inline]
pub(crate) fn count<T>(work: T) {
    thread_local!(static OWN: Cell<u64> = const { Cell::new(0) });
    std::hint::black_box(work);
    OWN.set(OWN.get() + 1);
    if OWN.get().is_multiple_of(STRIDE) {
        let strides = TOTAL.fetch_add(1, Ordering::Relaxed) + 1;
        if strides.is_multiple_of(REPORT_EVERY.load(Ordering::Relaxed)) {
            println!("{}", strides * STRIDE);
        }
    }
}
