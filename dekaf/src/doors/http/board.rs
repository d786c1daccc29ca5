//! What the HTTP endpoints show: the metrics, and the status with its recent past.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Instant;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::contracts::status::{ConsumerStatus, Counts, PartitionStatus, Status};
use crate::doors::metrics::Sample;
use crate::words::text::Escaped;

/// Five minutes of them.
const MOST_POINTS: usize = 300;
const ERROR_CHARACTERS: usize = 1_000;
const SECONDS: [f64; 16] = [
    1e-5, 1e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0, 300.0,
];

struct Point {
    at: Instant,
    finished: u64,
    lag: u64,
}

pub(in crate::doors) struct Board {
    pub address: Option<SocketAddr>,
    /// Its own, since the program's recorder is the program's to install.
    recorder: PrometheusRecorder,
    /// By consumer.
    past: Mutex<Vec<VecDeque<Point>>>,
}

impl Board {
    pub(in crate::doors) fn new(address: Option<SocketAddr>) -> Self {
        let builder = PrometheusBuilder::new().set_buckets(&SECONDS).expect("there are buckets");
        Self { address, recorder: builder.build_recorder(), past: Mutex::default() }
    }

    pub(in crate::doors) fn note(&self, sample: &Sample) {
        sample.give_to(&self.recorder);
        self.recorder.handle().run_upkeep();
        let mut past = self.past.lock();
        past.resize_with(sample.status.consumers.len(), VecDeque::new);
        for (points, consumer) in past.iter_mut().zip(&sample.status.consumers) {
            let Counts { accepted, retried, dead_letters, discarded, .. } = consumer.counts;
            let finished = accepted + retried + dead_letters + discarded;
            points.drain(..points.len().saturating_sub(MOST_POINTS));
            points.push_back(Point { at: Instant::now(), finished, lag: consumer.lag() });
        }
    }

    pub(super) fn metrics(&self) -> String {
        self.recorder.handle().render()
    }

    pub(super) fn json(&self, status: &Status) -> Value {
        let (past, none) = (self.past.lock(), VecDeque::new());
        let consumers = status
            .consumers
            .iter()
            .enumerate()
            .map(|(at, it)| consumer(it, past.get(at).unwrap_or(&none)));
        json!({
            "live": status.is_live(),
            "ready": status.is_ready(),
            "degraded": status.is_degraded(),
            "shutting_down": status.shutting_down,
            "consumers": consumers.collect::<Vec<_>>(),
        })
    }
}

fn consumer(consumer: &ConsumerStatus, past: &VecDeque<Point>) -> Value {
    let rate = |(then, now): (&Point, &Point)| {
        ((now.finished - then.finished) as f64 / (now.at - then.at).as_secs_f64() * 10.0).round()
            / 10.0
    };
    let counts = consumer.counts;
    json!({
        "name": consumer.name,
        "group": consumer.group,
        "phase": format!("{:?}", consumer.phase).to_lowercase(),
        "degraded": consumer.degraded,
        "breaker_open": consumer.breaker_open,
        "failure_path": consumer.failure_path,
        "lag": consumer.lag(),
        "retry_lag": consumer.retry_lag(),
        "counts": {
            "accepted": counts.accepted,
            "failures": counts.failures,
            "retried": counts.retried,
            "dead_letters": counts.dead_letters,
            "discarded": counts.discarded,
            "duplicates": counts.duplicates,
            "expired": counts.expired,
            "restarts": counts.restarts,
            "rebalances": counts.rebalances,
            "commits": counts.commits,
            "failed_commits": counts.failed_commits,
        },
        "past": {
            "records_a_second": past.iter().zip(past.iter().skip(1)).map(rate).collect::<Vec<_>>(),
            "lag": past.iter().skip(1).map(|point| point.lag).collect::<Vec<_>>(),
        },
        "partitions": consumer.partitions.iter().map(partition).collect::<Vec<_>>(),
    })
}

fn partition(status: &PartitionStatus) -> Value {
    let blocker = status.blocker.as_ref().map(|blocker| {
        let error = blocker
            .last_error
            .as_ref()
            .map(|text| Escaped(format_args!("{text:.ERROR_CHARACTERS$}")).to_string());
        json!({
            "offset": blocker.offset,
            "age_seconds": blocker.age.as_secs(),
            "failures": blocker.failures,
            "last_error": error,
        })
    });
    json!({
        "topic": status.partition.topic(),
        "partition": status.partition.partition(),
        "is_retry": status.is_retry,
        "finished_below": status.finished_below,
        "lag": status.lag,
        "blocker": blocker,
    })
}
