//! A running service: its consumers, and the thread that supervises them.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::consumer::Consumer;
use super::pulse::Pulse;
use super::share::Suspects;
use super::supervisor::{AFTER_DRAIN, supervise};
use crate::clients::rdkafka::{Cluster, check_properties, prepare_openssl};
use crate::contracts::config::settings::Settings;
use crate::contracts::context::States;
use crate::contracts::layer::{BoxFuture, Layer};
use crate::contracts::oauth::Tokens;
use crate::contracts::status::Status;
use crate::words::error::{Error, ErrorKind};
use crate::words::text::Escaped;

/// What all of a service's consumers share.
pub(crate) struct Commons {
    pub states: States,
    pub layers: Vec<Arc<dyn Layer>>,
    pub tokens: Option<Arc<Tokens>>,
    /// The user's runtime, where handlers and hooks run.
    pub runtime: tokio::runtime::Handle,
    /// In a harness, every delay passes at once.
    pub skip_delays: bool,
    pub shutdown: CancellationToken,
    /// Cuts a drain short.
    pub hurry: CancellationToken,
    pub settings: Vec<Arc<Settings>>,
    pub pulse: Pulse,
    /// The source topics that each consumer has taken, by its name.
    pub(super) sources: Mutex<HashMap<Arc<str>, HashSet<String>>>,
    pub(super) suspects: Mutex<Suspects>,
    failure: Mutex<Option<Error>>,
}

impl Commons {
    pub(crate) fn new(
        settings: Vec<Settings>,
        states: States,
        layers: Vec<Arc<dyn Layer>>,
        tokens: Option<Arc<Tokens>>,
        skip_delays: bool,
    ) -> Result<Self, Error> {
        let runtime = tokio::runtime::Handle::try_current()
            .map_err(|_| Error::config("dekaf must be started inside a tokio runtime"))?;
        let settings = settings.into_iter().map(Arc::new).collect();
        let (shutdown, hurry, pulse, sources, suspects, failure) = Default::default();
        Ok(Self {
            states,
            layers,
            tokens,
            runtime,
            skip_delays,
            shutdown,
            hurry,
            settings,
            pulse,
            sources,
            suspects,
            failure,
        })
    }

    /// Sees to it that no security setting is passed over in silence, and gives the tokens that
    /// the consumer's cluster takes.
    fn check_security(&self, settings: &Settings) -> Result<Option<Arc<Tokens>>, Error> {
        let (connection, title) = (&settings.connection, settings.title());
        let is_unused =
            self.tokens.is_some() && !self.settings.iter().any(|one| one.connection.takes_tokens());
        let idle = connection.idle_security().map(|name| format!("`{}`", Escaped(name)));
        match (idle.or(is_unused.then(|| "`.oauth(..)`".into())), connection.protocol()) {
            _ if connection.is_embedded() => {}
            (Some(idle), None) => {
                return Err(Error::config(format!(
                    "{title} has {idle} but no `security.protocol`, so it would connect in plain text and without logging in"
                )));
            }
            (Some(idle), Some(protocol)) => warn!(
                consumer = &*settings.name,
                "{idle} has no effect with `security.protocol` {protocol} and this `sasl.mechanism`"
            ),
            (None, _) => {}
        }
        let lacking = || {
            Error::config(format!(
                "{title} logs in with OAUTHBEARER, which needs tokens: add `.oauth(..)` to `dekaf::run()`"
            ))
        };
        connection.takes_tokens().then(|| self.tokens.clone().ok_or_else(lacking)).transpose()
    }

    /// Makes a consumer, on one of `clusters` or on a new one that it adds to them.
    pub(crate) fn consumer(
        self: &Arc<Self>,
        settings: &Arc<Settings>,
        clusters: &mut Vec<Arc<Cluster>>,
    ) -> Result<Arc<Consumer>, Error> {
        let known = clusters.iter().find(|cluster| *cluster.connection() == settings.connection);
        let cluster = match known {
            Some(cluster) => cluster.clone(),
            None => {
                check_properties(&settings.connection)?;
                let tokens = self.check_security(settings)?;
                Arc::new(Cluster::new(settings.connection.clone(), tokens, clusters)?)
            }
        };
        clusters.push(cluster.clone());
        Consumer::new(settings.clone(), self.clone(), cluster)
    }

    /// Shuts the service down, with `error` as its result unless it has one already.
    pub(crate) fn fail(&self, error: Error) {
        self.failure.lock().get_or_insert(error);
        self.shutdown.cancel();
    }
}

pub(crate) struct Service {
    pub commons: Arc<Commons>,
    pub consumers: Vec<Arc<Consumer>>,
    /// The runtime of the supervising thread. What is spawned there ends with the service.
    #[cfg_attr(not(feature = "metrics"), expect(dead_code))]
    pub supervising: tokio::runtime::Handle,
    /// Nothing is ever sent: the sender is dropped when the service has ended.
    ended: watch::Receiver<()>,
}

impl Service {
    /// Starts every consumer. `beside` runs on the supervising thread until the service ends,
    /// and `at_end` then.
    pub(crate) fn start(
        commons: Commons,
        beside: impl FnOnce(Arc<Commons>) -> BoxFuture<'static, ()>,
        at_end: fn(),
    ) -> Result<Self, Error> {
        prepare_openssl();
        let commons = Arc::new(commons);
        let mut clusters: Vec<Arc<Cluster>> = Vec::new();
        let mut consumers = Vec::new();
        for settings in &commons.settings {
            consumers.push(commons.consumer(settings, &mut clusters)?);
        }
        commons.settings.iter().for_each(|settings| announce(settings));

        // Without the runtime that handlers run on, there is nothing left to drain.
        let (shutdown, hurry) =
            (commons.shutdown.clone().drop_guard(), commons.hurry.clone().drop_guard());
        let (end, ended) = watch::channel(());
        let mut watching = ended.clone();
        let refreshing = clusters
            .iter()
            .find_map(|cluster| cluster.tokens.clone())
            .map(|tokens| AbortOnDropHandle::new(commons.runtime.spawn(tokens.keep_fresh())));
        let beating = commons.clone();
        commons.runtime.spawn(async move {
            tokio::select! {
                _ = watching.changed() => {}
                () = beating.pulse.beat_for_handlers() => {}
            }
            drop((shutdown, hurry, refreshing));
        });

        let (beside, supervised, failing) =
            (beside(commons.clone()), consumers.clone(), commons.clone());
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .thread_name("dekaf-call")
            .build();
        let runtime = runtime.map_err(|error| Error::system("start a runtime", &error))?;
        let supervising = runtime.handle().clone();
        let control = move || {
            let supervisors = supervised.iter().map(|consumer| async {
                if let Err(error) = tokio::spawn(supervise(consumer.clone())).await {
                    failing.fail(Error::new(
                        ErrorKind::System,
                        format!("a supervisor failed: {error}"),
                    ));
                }
            });
            runtime.block_on(async {
                // First, so that a signal is heeded however long the clients take to make.
                tokio::spawn(beside);
                let (beating, watched) = (failing.clone(), supervised.clone());
                tokio::spawn(async move { beating.pulse.beat_for_supervision(&watched).await });
                let overdue = async {
                    failing.shutdown.cancelled().await;
                    let longest = failing.settings.iter().map(|one| one.shutdown_timeout).max();
                    failing.hurry.run_until_cancelled(sleep(longest.unwrap_or_default())).await;
                    sleep(AFTER_DRAIN).await;
                };
                let (mut overdue, mut supervising) = (pin!(overdue), pin!(join_all(supervisors)));
                tokio::select! {
                    _ = &mut supervising => flush(&supervised, overdue).await,
                    () = &mut overdue => drop(supervising.await),
                }
            });
            // A call to a broker that is gone may still be blocking.
            runtime.shutdown_background();
            supervised.iter().for_each(|consumer| consumer.log_withheld());
            info!("stopped");
            at_end();
            drop(end);
        };
        let thread = std::thread::Builder::new().name("dekaf".into()).spawn(control);
        thread.map_err(|error| Error::system("start a thread", &error))?;
        Ok(Self { commons, consumers, supervising, ended })
    }

    pub(crate) fn status(&self) -> Status {
        let has_ended = self.ended.has_changed().is_err();
        Status {
            consumers: self.consumers.iter().map(|consumer| consumer.status()).collect(),
            shutting_down: self.commons.shutdown.is_cancelled(),
            dead: if has_ended {
                self.commons.failure.lock().as_ref().map(|_| "the service has ended with an error")
            } else {
                self.commons.pulse.cause_of_death()
            },
        }
    }

    /// Waits until the service has ended, and gives its result.
    pub(crate) async fn wait(&self) -> Result<(), Error> {
        _ = self.ended.clone().changed().await;
        self.commons.failure.lock().clone().map_or(Ok(()), Err)
    }
}

/// Waits for what was published outside any call.
async fn flush(consumers: &[Arc<Consumer>], overdue: impl Future<Output = ()>) {
    let flushed = async {
        while consumers.iter().any(|consumer| !consumer.outlet.loose.is_empty()) {
            sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::select! {
        () = flushed => {}
        () = overdue => warn!("Kafka did not confirm the last records that were published, so they may be lost"),
    }
}

fn announce(settings: &Settings) {
    let Settings { name, subscription, group, connection, .. } = settings;
    let held = if settings.auto_start { "" } else { " (not started yet)" };
    let kind = if settings.is_share() { "share group" } else { "group" };
    let (brokers, path) = (&connection.brokers, settings.failure_path());
    info!(
        "consumer `{name}`{held} reads {subscription} from {brokers} in {kind} `{group}`. On failure: {path}"
    );
}
