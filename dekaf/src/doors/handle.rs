use std::sync::Arc;
use std::time::Duration;

use super::testing::Broker;
use crate::contracts::config::unknown_consumer;
use crate::contracts::publish::producer::Producer;
use crate::contracts::status::Status;
use crate::runtime::consumer::Consumer;
use crate::runtime::service::Service;
use crate::words::error::{Error, ErrorKind};

/// Controls a service that was started with [`Run::start`](crate::Run::start).
///
/// Clones control the same service, and dropping them does not stop it. A method that takes a
/// name fails if no consumer has it.
///
/// ```no_run
/// # async fn example() -> Result<(), dekaf::Error> {
/// let consumers = dekaf::run().start().await?;
/// consumers.pause("bill")?;
/// println!("{:?}", consumers.status());
/// consumers.resume("bill")?;
/// consumers.shutdown().await
/// # }
/// ```
#[derive(Clone)]
pub struct Handle {
    pub(super) service: Arc<Service>,
    #[cfg(feature = "http")]
    pub(super) board: Arc<super::http::Board>,
}

impl Handle {
    /// Starts a consumer that is stopped. It joins its group in the background.
    pub fn start(&self, name: &str) -> Result<(), Error> {
        let consumer = self.consumer(name)?;
        self.check_running()?;
        consumer.want(true);
        Ok(())
    }

    /// Stops a consumer as a shutdown would, and waits until it has left its group.
    pub async fn stop(&self, name: &str) -> Result<(), Error> {
        let consumer = self.consumer(name)?;
        consumer.want(false);
        _ = consumer.duty.subscribe().wait_for(|duty| !duty.stopping).await;
        Ok(())
    }

    /// Starts no more of a consumer's calls. Running ones finish, and it keeps its partitions.
    pub fn pause(&self, name: &str) -> Result<(), Error> {
        self.consumer(name).map(|consumer| consumer.set_paused(true))
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&self, name: &str) -> Result<(), Error> {
        self.consumer(name).map(|consumer| consumer.set_paused(false))
    }

    /// What each consumer is doing now.
    pub fn status(&self) -> Status {
        self.service.status()
    }

    /// Waits until [`Status::is_ready`], and fails if the service ends first.
    pub async fn ready(&self) -> Result<(), Error> {
        while !self.status().is_ready() {
            if let Err(ended) = self.check_running() {
                return self.wait().await.and(Err(ended));
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    }

    /// Begins a graceful shutdown at once. Awaiting the result is the same as [`wait`](Self::wait).
    pub fn shutdown(&self) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        self.service.commons.shutdown.cancel();
        let handle = self.clone();
        async move { handle.wait().await }
    }

    /// Waits until the service has ended, and gives the error that ended it, if one did.
    pub async fn wait(&self) -> Result<(), Error> {
        self.service.wait().await
    }

    /// The broker inside this process, if `brokers` is `"embedded"`.
    pub fn embedded_broker(&self) -> Option<Broker> {
        let embedded = self
            .service
            .consumers
            .iter()
            .find(|consumer| consumer.settings.connection.is_embedded())?;
        Some(Broker { cluster: embedded.cluster.clone(), service: self.service.clone() })
    }

    /// A producer for the service's cluster. A shutdown waits for what it has sent.
    ///
    /// # Errors
    /// If the consumers have different brokers; [`producer_of`](Self::producer_of) then says which.
    pub fn producer(&self) -> Result<Producer, Error> {
        let brokers = |consumer: &Consumer| consumer.settings.connection.brokers.clone();
        let first = &self.service.consumers[0];
        if self.service.consumers.iter().any(|other| brokers(other) != brokers(first)) {
            return Err(Error::config(
                "the consumers have different brokers; use `producer_of(name)`",
            ));
        }
        Ok(Producer::new(first.outlet.clone()))
    }

    /// A producer with the brokers and the client properties of this consumer.
    pub fn producer_of(&self, name: &str) -> Result<Producer, Error> {
        Ok(Producer::new(self.consumer(name)?.outlet.clone()))
    }

    pub(super) fn consumer(&self, name: &str) -> Result<&Arc<Consumer>, Error> {
        let consumers = &self.service.consumers;
        consumers.iter().find(|consumer| *consumer.settings.name == *name).ok_or_else(|| {
            unknown_consumer(
                name,
                &consumers.iter().map(|consumer| &*consumer.settings.name).collect::<Vec<_>>(),
            )
        })
    }

    /// Gives the metrics to the program's recorder and to our own, every second.
    #[cfg(feature = "metrics")]
    pub(super) fn keep_sampling(self) {
        self.service.supervising.clone().spawn(async move {
            let sampler = Sampler(self);
            loop {
                sampler.sample();
                tokio::time::sleep(crate::runtime::pulse::BEAT).await;
            }
        });
    }

    fn check_running(&self) -> Result<(), Error> {
        if self.service.commons.shutdown.is_cancelled() {
            return Err(Error::new(ErrorKind::Stopped, "the service has been shut down"));
        }
        Ok(())
    }
}

impl std::fmt::Debug for Handle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Handle").field(&self.status()).finish()
    }
}

/// Takes one more sample when the service ends, so that the metrics say so.
#[cfg(feature = "metrics")]
struct Sampler(Handle);

#[cfg(feature = "metrics")]
impl Sampler {
    fn sample(&self) {
        let sample = super::metrics::Sample::take(&self.0.service);
        metrics::with_recorder(|recorder| sample.give_to(recorder));
        #[cfg(feature = "http")]
        self.0.board.note(&sample);
    }
}

#[cfg(feature = "metrics")]
impl Drop for Sampler {
    fn drop(&mut self) {
        self.sample();
    }
}
