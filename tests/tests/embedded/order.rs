//! What runs at once, and what never does.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use dekaf::prelude::*;
use dekaf::testing::{Harness, TestRecord};

use crate::support::{Notes, options, run, start, until};

#[derive(Default)]
struct Traffic {
    running: usize,
    busiest: usize,
    /// For each key, the last number handled and whether a call is running.
    keys: HashMap<String, (u32, bool)>,
    violations: usize,
}

type Shared = std::sync::Arc<Mutex<Traffic>>;

#[dekaf::handler]
async fn measured(Key(key): Key<String>, Json(number): Json<u32>, traffic: State<Shared>) {
    {
        let mut traffic = traffic.lock().unwrap();
        traffic.running += 1;
        traffic.busiest = traffic.busiest.max(traffic.running);
        let (last, running) = traffic.keys.insert(key.clone(), (number, true)).unwrap_or_default();
        traffic.violations += usize::from(running || last >= number);
    }
    tokio::time::sleep(Duration::from_millis(20)).await;
    let mut traffic = traffic.lock().unwrap();
    traffic.running -= 1;
    traffic.keys.get_mut(&key).unwrap().1 = false;
}

#[tokio::test]
async fn order_and_concurrency_bound_what_runs_at_once() {
    let cases = [
        ("partition", "64", 4),
        ("partition", "1", 1),
        ("key", "64", 12),
        ("key", "5", 5),
        ("none", "30", 30),
    ];
    for (order, concurrency, busiest) in cases {
        let traffic = Shared::default();
        let settings = [("order", order), ("concurrency", concurrency), ("auto_start", "false")];
        let harness =
            Harness::start(run::<measured>(options(&settings)).0.state(traffic.clone())).await;
        for number in 1..=48 {
            harness.send("in", TestRecord::json(&number).key(format!("key {}", number % 12))).await;
        }
        // Paused until everything has been fetched, so that the peak does not depend on timing.
        harness.handle().pause("it").unwrap();
        harness.handle().start("it").unwrap();
        harness.handle().ready().await.unwrap();
        tokio::time::sleep(Duration::from_secs(1)).await;
        harness.handle().resume("it").unwrap();
        harness.settled().await;

        let traffic = traffic.lock().unwrap();
        assert_eq!(traffic.busiest, busiest, "{order}");
        assert_eq!(traffic.violations > 0, order == "none", "{order}");
    }
}

#[dekaf::handler]
async fn stuck_on_bad(
    value: &str,
    record: Record<'_>,
    notes: State<Notes>,
) -> Result<(), &'static str> {
    if value == "bad" {
        return Err("no");
    }
    notes.add(format!("{value} {}", record.partition()));
    Ok(())
}

#[tokio::test]
async fn a_failing_key_holds_up_only_itself_and_takes_no_slot_while_it_waits() {
    let (harness, notes) =
        start::<stuck_on_bad>(options(&[("order", "key"), ("concurrency", "1")])).await;
    for value in ["bad", "behind"] {
        harness.send("in", TestRecord::new(value).key("stuck")).await;
    }
    for key in 0..40 {
        harness.send("in", TestRecord::new("other").key(key.to_string())).await;
    }
    until(|| notes.all().len() == 40).await;
    let mut seen = notes.all();
    seen.sort();
    seen.dedup();
    assert_eq!(seen, ["other 0", "other 1", "other 2", "other 3"]);
}
