//! Turns the chatter of a cluster's clients into one message about whether it can be reached.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use tokio::sync::watch;
use tracing::{debug, info, warn};

use crate::words::text::Escaped;

const REMIND_EVERY: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct Reach(Arc<Shared>);

struct Shared {
    brokers: String,
    outage: Mutex<Outage>,
    /// Why the brokers last refused our credentials, or we their certificate.
    refusal: watch::Sender<Option<String>>,
}

#[derive(Default)]
struct Outage {
    cause: Option<String>,
    logged: Option<Instant>,
    /// The clients are closing, and may outlive embedded brokers.
    expected: bool,
}

impl Reach {
    pub(super) fn new(brokers: String) -> Self {
        Self(Arc::new(Shared {
            brokers,
            outage: Mutex::default(),
            refusal: watch::Sender::new(None),
        }))
    }

    pub(super) fn note_down(&self) {
        let mut outage = self.0.outage.lock();
        let is_news = outage.logged.is_none_or(|at| at.elapsed() >= REMIND_EVERY);
        if is_news && !outage.expected && self.0.refusal.borrow().is_none() {
            outage.logged = Some(Instant::now());
            let cause = Escaped(outage.cause.as_deref().unwrap_or("no answer"));
            warn!("cannot reach Kafka at {}, and will keep trying: {cause}", self.0.brokers);
        }
    }

    pub(super) fn note_closing(&self) {
        self.0.outage.lock().expected = true;
    }

    pub(super) fn note_up(&self) {
        self.0.refusal.send_replace(None);
        if std::mem::take(&mut *self.0.outage.lock()).logged.is_some() {
            info!("reached Kafka at {}", self.0.brokers);
        }
    }

    /// Waits until a connection is refused for a reason that trying again will not cure.
    pub(super) async fn refusal(&self) -> String {
        // An earlier refusal is not believed: the credentials may have been mended since.
        let (mut refusals, mut refusal) = (self.0.refusal.subscribe(), None);
        while refusal.is_none() && refusals.changed().await.is_ok() {
            refusal = refusals.borrow_and_update().clone();
        }
        refusal.unwrap_or_default()
    }

    /// Takes an error if it is about connections, and says whether it was.
    pub(super) fn takes(&self, code: Option<RDKafkaErrorCode>, reason: &str) -> bool {
        use RDKafkaErrorCode::*;
        // A handshake that was merely cut off is reported under the same codes as a refusal.
        let cut_off = ["transport failure", "Timed out", "Disconnected", "reset by peer"];
        // Under TLS 1.3 a broker refuses our certificate only after the handshake.
        let is_alert = ["alert bad certificate", "alert certificate", "alert unknown ca"]
            .iter()
            .any(|text| reason.contains(text));
        match code {
            Some(AllBrokersDown) => self.note_down(),
            _ if is_alert => _ = self.0.refusal.send_replace(Some(reason.into())),
            Some(Authentication | SSL) if !cut_off.iter().any(|text| reason.contains(text)) => {
                self.0.refusal.send_replace(Some(reason.into()));
            }
            Some(Authentication | SSL | BrokerTransportFailure | Resolve | OperationTimedOut) => {
                debug!(target: "dekaf::librdkafka", "{}", Escaped(reason));
                self.0.outage.lock().cause = Some(reason.into());
            }
            _ => return false,
        }
        true
    }
}

impl ClientContext for Reach {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        // Connection failures come as errors too, and every client is given every property.
        let known = matches!(
            facility,
            "FAIL" | "CONFWARN" | "OFFSET" | "COMMITFAIL" | "REQTMOUT" | "GETPID"
        );
        if known || level as u8 > RDKafkaLogLevel::Warning as u8 {
            debug!(target: "dekaf::librdkafka", "{facility}: {}", Escaped(text));
        } else {
            warn!(target: "dekaf::librdkafka", "{facility}: {}", Escaped(text));
        }
    }

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: KafkaError, reason: &str) {
        if !self.takes(error.rdkafka_error_code(), reason) {
            warn!(target: "dekaf::librdkafka", "{}", Escaped(reason));
        }
    }
}
