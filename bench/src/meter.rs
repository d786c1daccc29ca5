//! What every Rust contender shares: its arguments, the order it decodes, and its counter.

use std::cell::Cell;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// What the `io` and `hot` handlers wait for.
pub(crate) const WAIT: Duration = Duration::from_millis(10);
/// The variable that turns TLS on, and names the certificate to trust.
pub(crate) const CA_FILE: &str = "BENCH_CA_FILE";
/// Each report wakes the runner, on the cores that are being measured.
const REPORT_EVERY: Duration = Duration::from_millis(50);

static TOTAL: Mutex<Total> = Mutex::new(Total { handled: 0, goal: 0, reported: None });

thread_local! {
    /// How many records this thread counts on its own before it adds them to the total.
    static STRIDE: Cell<u64> = const { Cell::new(1) };
    static LEFT: Cell<u64> = const { Cell::new(1) };
}

struct Total {
    handled: u64,
    goal: u64,
    reported: Option<Instant>,
}

#[derive(Clone, serde::Deserialize)]
pub(crate) struct Order {
    pub id: u64,
    pub cents: u64,
    pub customer: String,
    pub note: String,
}

/// What a contender is asked to do.
pub(crate) struct Task {
    pub handler: String,
    pub brokers: String,
    pub topic: String,
    pub group: String,
    /// Client properties, under librdkafka's names.
    pub security: Vec<(&'static str, String)>,
}

impl Task {
    /// Reads the five arguments, the last being how many records will be timed.
    pub(crate) fn from_arguments(arguments: &mut impl Iterator<Item = String>) -> Self {
        let [handler, brokers, topic, group, records] =
            [(); 5].map(|()| arguments.next().expect("too few arguments"));
        TOTAL.lock().unwrap().goal = records.parse().expect("the number of records");
        let tls = |file| vec![("security.protocol", "ssl".into()), ("ssl.ca.location", file)];
        let security = std::env::var(CA_FILE).map(tls).unwrap_or_default();
        Self { handler, brokers, topic, group, security }
    }
}

/// Counts one record, and now and then prints the total for the runner to time.
#[inline]
pub(crate) fn count<T>(work: T) {
    std::hint::black_box(work);
    LEFT.set(LEFT.get() - 1);
    if LEFT.get() == 0 {
        add_stride();
    }
}

/// Always reports the first record, and the two ends of the stretch that is timed.
#[cold]
fn add_stride() {
    let mut total = TOTAL.lock().unwrap();
    let added = total.handled + 1..=total.handled + STRIDE.get();
    total.handled = *added.end();
    let passed = added.contains(&(total.goal / 4)) || added.contains(&total.goal);
    if passed || total.reported.is_none_or(|at| at.elapsed() >= REPORT_EVERY) {
        total.reported = Some(Instant::now());
        println!("{}", total.handled);
    }
    STRIDE.set((total.goal / 10_000).clamp(1, 4_096));
    LEFT.set(STRIDE.get());
}
