//! What earlier releases stored in topics is still read, and written the same way.

use dekaf::prelude::*;
use dekaf::testing::{Harness, TestRecord};

#[consumer(topics = ["orders"], group = "billing", retry_topics = ["90s", "90s"], dlq)]
async fn stored(record: Record<'_>) -> Result<(), String> {
    Err(format!("{record} on attempt {}", record.attempt()))
}

fn section(text: &str) -> (&str, Vec<(&str, &str)>) {
    let mut lines = text.lines().filter(|line| !line.starts_with('#'));
    (lines.next().unwrap(), lines.map(|line| line.split_once('=').unwrap()).collect())
}

#[tokio::test]
async fn headers_and_topic_names_of_version_1() {
    let (retry, dead_letter) =
        include_str!("../../fixtures/headers-1.txt").split_once("\n\n").unwrap();
    let ((tier, stored), (dlq, expected)) = (section(retry), section(dead_letter));
    let harness = Harness::start(crate::support::service().only(["stored"])).await;
    harness
        .send(
            tier,
            stored.iter().fold(TestRecord::new(""), |copy, (name, value)| copy.header(name, value)),
        )
        .await;
    harness.settled().await;

    let dead = harness.published(dlq).await.remove(0);
    for (name, value) in &expected {
        assert_eq!(dead.record().headers().get_str(name), Some(*value), "{name}");
    }
    assert!(dead.record().headers().get_str("dlq.timestamp").unwrap().ends_with('Z'));

    harness.send("orders", "").await;
    harness.settled().await;
    let written = harness.published(tier).await;
    for copy in &written {
        assert!(
            copy.record()
                .headers()
                .map(|header| header.name)
                .eq(stored.iter().map(|(name, _)| name.as_bytes()))
        );
    }
    assert_eq!(written.len(), 3);
}
