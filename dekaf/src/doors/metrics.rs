//! Metrics. They are read from the status once a second, so records pay nothing for them.

use std::time::Duration;

use metrics::{Key, Label, Level, Metadata, Recorder};

use crate::contracts::status::{ConsumerStatus, Phase, Status};
use crate::runtime::service::Service;

const ABOUT: Metadata<'static> = Metadata::new("dekaf", Level::INFO, None);
const CALL_TIME: &str = "dekaf_handler_seconds";

type Labels = &'static [(&'static str, &'static str)];

enum Value {
    Count(u64),
    Level(f64),
}

/// Each one's name, its help, its labels beside `consumer`, and its value.
fn readings(
    consumer: &ConsumerStatus,
) -> impl Iterator<Item = (&'static str, &'static str, Labels, Value)> {
    use Value::{Count, Level};
    const RECORDS: (&str, &str) = ("dekaf_records_total", "Records that have finished, by how.");
    const COMMITS: (&str, &str) =
        ("dekaf_commits_total", "Commits and transactions, by their result.");
    const LAG: (&str, &str) =
        ("dekaf_lag_records", "Offsets not yet finished in this process's partitions.");
    let (counts, flag) = (consumer.counts, |is_so: bool| Level(u8::from(is_so).into()));
    let all: [((_, _), Labels, _); 17] = [
        (RECORDS, &[("outcome", "accepted")], Count(counts.accepted)),
        (RECORDS, &[("outcome", "retried")], Count(counts.retried)),
        (RECORDS, &[("outcome", "dead_letter")], Count(counts.dead_letters)),
        (RECORDS, &[("outcome", "discarded")], Count(counts.discarded)),
        (
            ("dekaf_failures_total", "Failures of calls, and of what they publish."),
            &[],
            Count(counts.failures),
        ),
        (
            ("dekaf_duplicates_total", "Accepted records that an idempotency key skipped."),
            &[],
            Count(counts.duplicates),
        ),
        (
            ("dekaf_expired_total", "Offsets that retention deleted unread."),
            &[],
            Count(counts.expired),
        ),
        (("dekaf_rebalances_total", "Assignments and revocations."), &[], Count(counts.rebalances)),
        (COMMITS, &[("result", "stored")], Count(counts.commits)),
        (COMMITS, &[("result", "failed")], Count(counts.failed_commits)),
        (
            ("dekaf_restarts_total", "Restarts after a Kafka client failed."),
            &[],
            Count(counts.restarts),
        ),
        (LAG, &[("topics", "source")], Level(consumer.lag() as f64)),
        (LAG, &[("topics", "retry")], Level(consumer.retry_lag() as f64)),
        (
            (
                "dekaf_oldest_unfinished_seconds",
                "How long a record has kept a partition's commit where it is.",
            ),
            &[],
            Level(consumer.oldest_age().as_secs_f64()),
        ),
        (("dekaf_breaker_open", "1 while the breaker is open."), &[], flag(consumer.breaker_open)),
        (("dekaf_degraded", "1 while the consumer is degraded."), &[], flag(consumer.degraded)),
        (
            ("dekaf_running", "1 while it is in its group and not paused."),
            &[],
            flag(consumer.phase == Phase::Running),
        ),
    ];
    all.into_iter().map(|((name, help), labels, value)| (name, help, labels, value))
}

/// What has been measured since the last one.
pub(super) struct Sample {
    pub status: Status,
    call_times: Vec<Vec<Duration>>,
}

impl Sample {
    pub(super) fn take(service: &Service) -> Self {
        let call_times =
            service.consumers.iter().map(|it| it.telemetry.take_call_times()).collect();
        Self { status: service.status(), call_times }
    }

    pub(super) fn give_to(&self, recorder: &dyn Recorder) {
        recorder.describe_histogram(
            CALL_TIME.into(),
            None,
            "How long calls take, from a sample of them.".into(),
        );
        for (consumer, times) in self.status.consumers.iter().zip(&self.call_times) {
            let key = |name: &'static str, labels: Labels| {
                let others = labels.iter().map(|&(name, value)| Label::new(name, value));
                let all: Vec<_> = [Label::new("consumer", consumer.name.clone())]
                    .into_iter()
                    .chain(others)
                    .collect();
                Key::from_parts(name, all)
            };
            for (name, help, labels, value) in readings(consumer) {
                match value {
                    Value::Count(count) => {
                        recorder.describe_counter(name.into(), None, help.into());
                        recorder.register_counter(&key(name, labels), &ABOUT).absolute(count);
                    }
                    Value::Level(level) => {
                        recorder.describe_gauge(name.into(), None, help.into());
                        recorder.register_gauge(&key(name, labels), &ABOUT).set(level);
                    }
                }
            }
            let histogram = recorder.register_histogram(&key(CALL_TIME, &[]), &ABOUT);
            times.iter().for_each(|time| histogram.record(*time));
        }
    }
}
