use std::ops::Deref;

use super::broker::{Broker, expect};
use crate::doors::handle::Handle;
use crate::doors::run::{Host, Run};

/// Runs consumers on a private embedded broker, with every delay skipped.
///
/// It ignores `dekaf.toml` and the environment, so any number can run at once. It derefs to its
/// [`Broker`], for `send`, `settled`, `published` and `dead_letters`.
///
/// ```standalone_crate
/// use dekaf::prelude::*;
/// use dekaf::testing::Harness;
///
/// #[consumer(topics = ["orders"], group = "billing", retry_topics = ["5m", "1h"], dlq)]
/// async fn bill(_: &str) -> Ack {
///     Ack::retry("the bank is closed")
/// }
///
/// # #[tokio::main] async fn main() {
/// let harness = Harness::start(dekaf::run().only(["bill"])).await;
/// harness.send("orders", "order 1").await;
/// harness.settled().await;
/// let dead = harness.dead_letters().await;
/// assert_eq!(dead[0].record().headers().get_str("dlq.failure.count"), Some("3"));
/// # }
/// ```
#[derive(Debug)]
pub struct Harness {
    handle: Handle,
    broker: Broker,
}

impl Harness {
    /// Starts the service that `run` describes. Name its consumers with [`Run::only`].
    pub async fn start(run: Run) -> Self {
        let handle = expect(run.launch(Host::Harness));
        let broker = handle.embedded_broker().expect("a harness has a consumer, and embeds it");
        // The mock ends every share session when any connection closes, as each client's first does.
        if handle.service.commons.settings.iter().any(|settings| settings.is_share()) {
            broker.send("__dekaf-warm-up", "").await;
            _ = tokio::time::timeout(std::time::Duration::from_secs(10), handle.ready()).await;
        }
        Self { handle, broker }
    }

    /// The service's handle, for its status and its result.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Deref for Harness {
    type Target = Broker;

    fn deref(&self) -> &Broker {
        &self.broker
    }
}

impl Drop for Harness {
    fn drop(&mut self) {
        self.handle.service.commons.hurry.cancel();
        self.handle.service.commons.shutdown.cancel();
    }
}
