//! Handlers that do what each record's value tells them to.
//!
//! | Value | The handler |
//! |---|---|
//! | `sleep N` | accepts after `N` ms |
//! | `fail`, `fail N` | fails: always, or on the first `N` attempts |
//! | `panic`, `panic N` | panics likewise |
//! | `hang`, `hang N` | never returns likewise, ignoring `Cancel` |
//! | `gated` | fails while the file `gate` lies beside the journal |
//! | `wait` | answers `Ack::Release` likewise |
//! | `heed` | waits for `Cancel`, and then fails |
//! | `job N` | accepts after `N` ms, or fails if `Cancel` fires first |
//! | `stubborn` | waits for `Cancel`, and then accepts |
//! | `crash` | ends the process |
//! | `block` | blocks its thread for a minute |
//! | `reject` | answers `Ack::dead_letter` |
//! | `say` | logs a line, and accepts |
//! | `fail-with TEXT` | fails with that text |
//! | anything else that is text | accepts |

use std::time::Duration;

use dekaf::prelude::*;

use crate::journal::Journal;

/// Writes the end of a call however it ends.
struct Call<'a>(&'a Journal, Record<'a>, &'static str);

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.0.write(self.2, self.1);
    }
}

/// Obeys one record. A value that is null or not text cannot be decoded.
#[dekaf::handler]
pub async fn obey(order: &str, record: Record<'_>, journal: State<Journal>, cancel: Cancel) -> Ack {
    journal.write("begin", record);
    let mut call = Call(&journal, record, "drop");
    let (verb, number) = order.split_once(' ').unwrap_or((order, ""));
    let number = number.parse().unwrap_or(u32::MAX);
    let applies = record.attempt() <= number;
    let is_shut = || journal.path().with_file_name("gate").exists();
    let (end, answer) = match verb {
        "fail" if applies => ("fail", Ack::retry("it was told to fail")),
        "gated" if is_shut() => ("fail", Ack::retry("the gate is shut")),
        "wait" if is_shut() => ("release", Ack::Release),
        "reject" => ("fail", Ack::dead_letter("it was told to reject")),
        "panic" if applies => {
            call.2 = "fail";
            // This skips the panic hook, which would fill the test's output.
            std::panic::resume_unwind(Box::new("it was told to panic"))
        }
        "hang" if applies => std::future::pending().await,
        "heed" => {
            cancel.cancelled().await;
            ("cancel", Ack::retry("it was cancelled"))
        }
        "job" => tokio::select! {
            () = cancel.cancelled() => ("cancel", Ack::retry("it was cancelled")),
            () = tokio::time::sleep(Duration::from_millis(number.into())) => ("accept", Ack::Accept),
        },
        "stubborn" => {
            cancel.cancelled().await;
            ("accept", Ack::Accept)
        }
        "say" => {
            tokio::task::yield_now().await;
            tracing::info!("it was told to say so");
            ("accept", Ack::Accept)
        }
        "fail-with" => ("fail", Ack::retry(order[verb.len()..].trim().to_owned())),
        "crash" => std::process::exit(9),
        "sleep" => {
            tokio::time::sleep(Duration::from_millis(number.into())).await;
            ("accept", Ack::Accept)
        }
        "block" => {
            std::thread::sleep(Duration::from_secs(60));
            ("accept", Ack::Accept)
        }
        _ => ("accept", Ack::Accept),
    };
    call.2 = end;
    answer
}

/// Obeys each record of a batch in turn. After a failure it releases the rest of that partition.
#[dekaf::handler]
pub async fn obey_batch(
    batch: Batch<(&str, Record<'_>)>,
    journal: State<Journal>,
    cancel: Cancel,
) -> Vec<Ack> {
    let (mut answers, mut held_back) = (Vec::new(), Vec::new());
    for (order, record) in batch {
        if held_back.contains(&record.partition()) {
            answers.push(Ack::Release);
            continue;
        }
        let answer = obey(order, record, journal.clone(), cancel.clone()).await;
        held_back.extend((!matches!(answer, Ack::Accept)).then_some(record.partition()));
        answers.push(answer);
    }
    answers
}

/// Sends the record on to `{topic}.out` unless it says `quiet`. The header `from` has its
/// partition and offset, and `attempt` its attempt.
fn send_on(order: &str, record: Record<'_>, producer: &Producer) {
    if order != "quiet" {
        let from = format!("{} {}", record.partition(), record.offset());
        let message = Message::new(format!("{}.out", record.topic()), order).key(record.key());
        producer.send(message.header("from", from).header("attempt", record.attempt().to_string()));
    }
}

/// Sends the record on to `{topic}.out`, and then obeys it.
#[dekaf::handler]
pub async fn forward(
    order: &str,
    record: Record<'_>,
    journal: State<Journal>,
    cancel: Cancel,
    producer: Producer,
) -> Ack {
    send_on(order, record, &producer);
    obey(order, record, journal, cancel).await
}

/// Likewise for a batch.
#[dekaf::handler]
pub async fn forward_batch(
    batch: Batch<(&str, Record<'_>)>,
    journal: State<Journal>,
    cancel: Cancel,
    producer: Producer,
) -> Vec<Ack> {
    batch.iter().for_each(|&(order, record)| send_on(order, record, &producer));
    obey_batch(batch, journal, cancel).await
}

/// Accepts at once and does the work later, which is what committing early comes to.
#[dekaf::handler]
pub async fn hasty(record: Record<'_>, journal: State<Journal>) {
    let record = record.detach();
    tokio::spawn(async move {
        tokio::time::sleep(Duration::from_secs(3)).await;
        journal.write("begin", record.record());
        journal.write("accept", record.record());
    });
}
