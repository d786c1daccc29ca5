//! What is noted around calls and failures.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{Span, warn};

use super::consumer::Consumer;
use crate::contracts::telemetry;
use crate::decisions::hush::Hush;
use crate::words::record::Record;

/// Between two collections.
const MOST_SAMPLES: usize = 2_000;

/// Each has an allowance of its own, so that a storm of the first cannot hide the second.
#[derive(Clone, Copy)]
pub(super) enum Line {
    Failed,
    Stuck,
}

#[derive(Default)]
pub(crate) struct Telemetry {
    hushes: Mutex<[Hush; 2]>,
    /// How many times were offered, and a fair sample of them.
    call_times: Mutex<(usize, Vec<Duration>)>,
    /// A call has shown that nothing makes traces of its span.
    has_no_traces: AtomicBool,
}

/// Times calls, if there are metrics.
pub(super) struct Stopwatch(Option<Instant>);

impl Stopwatch {
    pub(super) fn start() -> Self {
        Self(cfg!(feature = "metrics").then(Instant::now))
    }

    /// Quick calls are timed together, since the clock would take as long as they do.
    pub(super) fn stop(self, calls: usize, telemetry: &Telemetry) {
        let Some(each) = self.0.and_then(|began| began.elapsed().checked_div(calls as u32)) else {
            return;
        };
        let (offered, samples) = &mut *telemetry.call_times.lock();
        *offered += 1;
        if samples.len() < MOST_SAMPLES {
            samples.push(each);
        } else if let Some(other) = samples.get_mut(fastrand::usize(..*offered)) {
            *other = each;
        }
    }
}

impl Telemetry {
    #[cfg(feature = "metrics")]
    pub(crate) fn take_call_times(&self) -> Vec<Duration> {
        std::mem::take(&mut *self.call_times.lock()).1
    }

    pub(super) fn may_trace(&self) -> bool {
        cfg!(feature = "otel") && !self.has_no_traces.load(Ordering::Relaxed)
    }
}

impl Consumer {
    /// Whether a line about one record may be logged now.
    pub(super) fn may_log(&self, line: Line) -> bool {
        self.telemetry.hushes.lock()[line as usize].allows(Instant::now())
    }

    pub(super) fn log_withheld(&self) {
        let withheld =
            self.telemetry.hushes.lock().each_mut().map(|hush| std::mem::take(&mut hush.withheld));
        if let count @ 1.. = withheld.iter().sum::<u64>() {
            warn!(consumer = self.name(), "{count} more lines about failed records were left out");
        }
    }

    /// The span of one call. `trace` is that of its first record.
    #[cfg_attr(not(feature = "otel"), expect(unused_variables, clippy::ptr_arg))]
    pub(super) fn span(&self, records: &[Record<'_>], trace: &mut Vec<u8>) -> Span {
        #[cfg(feature = "otel")]
        if self.telemetry.may_trace() {
            match telemetry::otel::call(self.name(), &self.settings.group, records, trace) {
                Some(span) => return span,
                None => self.telemetry.has_no_traces.store(true, Ordering::Relaxed),
            }
        }
        telemetry::span(self.name(), records[0])
    }
}
