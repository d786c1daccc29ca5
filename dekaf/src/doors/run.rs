use std::path::PathBuf;
use std::sync::Arc;

use super::handle::Handle;
use super::{logging, signals};
use crate::contracts::config::Config;
use crate::contracts::config::options::Options;
use crate::contracts::config::value::Value;
use crate::contracts::context::States;
use crate::contracts::handler::{Erased, Handler};
use crate::contracts::layer::{BoxFuture, Layer};
use crate::contracts::oauth::{OAuthToken, Provider, Tokens};
use crate::contracts::registry::{self, Declared, Location};
use crate::runtime::service::{Commons, Service};
use crate::words::error::{BoxError, Error};

/// Runs every `#[consumer]` in the program. Await it, or configure it first.
///
/// It ends after SIGTERM or SIGINT, once the consumers have drained and committed.
///
/// ```no_run
/// # struct Db;
/// #[tokio::main]
/// async fn main() -> Result<(), dekaf::Error> {
///     dekaf::run().brokers("kafka:9092").state(Db).await
/// }
/// ```
pub fn run() -> Run {
    let (config, states, layers, added, shutdown_on, oauth) = Default::default();
    Run { config, states, layers, added, shutdown_on, oauth }
}

/// A service that is about to run, from [`run()`].
#[must_use = "nothing runs until this is awaited or started"]
pub struct Run {
    pub(super) config: Config,
    pub(super) states: States,
    pub(super) layers: Vec<Arc<dyn Layer>>,
    pub(super) added: Vec<Declared>,
    pub(super) shutdown_on: Option<BoxFuture<'static, ()>>,
    pub(super) oauth: Option<Provider>,
}

/// Who is in charge of a service.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Host {
    /// It is the whole program, and heeds signals.
    Itself,
    Server,
    Harness,
}

impl Run {
    /// The brokers, as `"a:9092,b:9092"`, or `"embedded"` for one inside this process.
    pub fn brokers(self, brokers: impl Into<Value>) -> Self {
        self.set("brokers", brokers)
    }

    /// Shares a value with every argument of type `State<T>`. There is one value for each type.
    pub fn state<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        self.states.insert(value);
        self
    }

    /// Reads this file, which must exist, in place of `dekaf.toml` or `DEKAF_CONFIG`.
    pub fn config(mut self, path: impl Into<PathBuf>) -> Self {
        self.config.file = Some(path.into());
        self
    }

    /// Sets any key of the configuration, such as `"consumers.bill.concurrency"`, over every
    /// other source.
    pub fn set(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.config.overrides.push((key.into(), value.into()));
        self
    }

    /// Runs only the consumers with these names.
    pub fn only(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.config.only = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Shuts down when `signal` completes, and no longer on SIGTERM or SIGINT.
    pub fn shutdown_on(mut self, signal: impl Future + Send + 'static) -> Self {
        self.shutdown_on = Some(Box::pin(async move { _ = signal.await }));
        self
    }

    /// Supplies the tokens of every client whose `sasl.mechanism` is `OAUTHBEARER`.
    ///
    /// `provider` is called at the start, and again after three quarters of each token's life.
    /// If it fails or takes more than 30 s, that is logged and it is called again with backoff.
    ///
    /// ```no_run
    /// use std::time::{Duration, SystemTime};
    ///
    /// async fn token() -> std::io::Result<dekaf::OAuthToken> {
    ///     let jwt = std::fs::read_to_string("/var/run/secrets/kafka/token")?;
    ///     Ok(dekaf::OAuthToken::new(jwt.trim(), SystemTime::now() + Duration::from_secs(300)))
    /// }
    ///
    /// # async fn serve() -> Result<(), dekaf::Error> {
    /// dekaf::run().oauth(token).await
    /// # }
    /// ```
    pub fn oauth<F, E>(mut self, provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<OAuthToken, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.oauth = Some(Box::new(move || {
            let token = provider();
            Box::pin(async { token.await.map_err(Into::into) })
        }));
        self
    }

    /// Wraps every call of every consumer in `layer`, inside the layers added before it.
    pub fn layer(mut self, layer: impl Layer) -> Self {
        self.layers.push(Arc::new(layer));
        self
    }

    /// Adds a consumer that is known only at run time. `H` is the name of a function marked
    /// [`#[dekaf::handler]`](macro@crate::handler); see [`Options`].
    #[track_caller]
    pub fn consumer<H: Handler>(mut self, name: impl Into<String>, options: Options) -> Self {
        let caller = std::panic::Location::caller();
        let location = Location { file: caller.file(), line: caller.line() };
        self.added.push(Declared {
            name: name.into(),
            location,
            handler: Erased::of::<H>(),
            options,
        });
        self
    }

    /// Starts the service in the background, for living inside another server. No signal
    /// handlers are installed.
    ///
    /// It returns once the configuration is found good, without waiting for the brokers.
    pub async fn start(self) -> Result<Handle, Error> {
        self.launch(Host::Server)
    }

    pub(super) fn launch(mut self, host: Host) -> Result<Handle, Error> {
        self.config.isolated = host == Host::Harness;
        let mut declared = registry::registered();
        declared.append(&mut self.added);
        let mut settings = self.config.resolve(&declared)?;
        match host {
            Host::Harness => settings.iter_mut().for_each(|settings| {
                settings.connection.embed();
                (settings.schema_registry, settings.http_listen) = Default::default();
            }),
            Host::Itself | Host::Server => logging::install()?,
        }

        #[cfg(feature = "http")]
        let listener = settings[0].http_listen.map(super::http::bind).transpose()?;
        let commons = Commons::new(
            settings,
            self.states,
            self.layers,
            self.oauth.map(Tokens::new),
            host == Host::Harness,
        )?;
        let heeds_signals = host == Host::Itself && self.shutdown_on.is_none();
        let beside = |commons| -> BoxFuture<'static, ()> {
            if heeds_signals { Box::pin(signals::heed(commons)) } else { Box::pin(async {}) }
        };
        let service = Service::start(commons, beside, logging::flush)?;
        if let Some(signal) = self.shutdown_on {
            let shutdown = service.commons.shutdown.clone();
            tokio::spawn(async move {
                // Also if the signal panics.
                let _then_shut_down = shutdown.drop_guard_ref();
                shutdown.run_until_cancelled(signal).await;
            });
        }
        let handle = Handle {
            service: Arc::new(service),
            #[cfg(feature = "http")]
            board: super::http::Board::new(listener.as_ref().and_then(|it| it.local_addr().ok()))
                .into(),
        };
        #[cfg(feature = "metrics")]
        handle.clone().keep_sampling();
        #[cfg(feature = "http")]
        listener.into_iter().for_each(|listener| handle.serve(listener));
        Ok(handle)
    }
}

/// Dropping the future begins a shutdown, which nothing then waits for.
impl IntoFuture for Run {
    type Output = Result<(), Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async {
            let handle = self.launch(Host::Itself)?;
            let _shut_down_on_drop = handle.service.commons.shutdown.drop_guard_ref();
            handle.wait().await
        })
    }
}

impl std::fmt::Debug for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Run").finish_non_exhaustive()
    }
}
