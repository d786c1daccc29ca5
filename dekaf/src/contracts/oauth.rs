//! OAUTHBEARER tokens: one supply for all of a service's clients, refreshed ahead of expiry.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::layer::BoxFuture;
use crate::decisions::ladder::Backoff;
use crate::words::error::BoxError;
use crate::words::outcome::{FailureKind, Fault};
use crate::words::text::{Escaped, spell};

const PROVIDER_LIMIT: Duration = Duration::from_secs(30);
/// A provider that caches hands out the same token until it has nearly expired.
const LEAST_APART: Duration = Duration::from_millis(500);

/// A token for SASL OAUTHBEARER, as the function given to [`Run::oauth`](crate::Run::oauth)
/// returns it. `Debug` shows only when it expires.
#[derive(Clone)]
pub struct OAuthToken {
    pub(crate) secret: dekaf_wire::Token,
    pub(crate) expires: SystemTime,
}

impl OAuthToken {
    /// `value` is what follows `Bearer`, such as a JWT.
    pub fn new(value: impl Into<String>, expires: SystemTime) -> Self {
        Self { secret: dekaf_wire::Token { value: value.into(), extensions: Vec::new() }, expires }
    }

    /// Adds a SASL extension, such as Confluent Cloud's `logicalCluster`.
    #[must_use]
    pub fn extension(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.secret.extensions.push((name.into(), value.into()));
        self
    }

    /// How long it is still good, if it has the form that RFC 7628 asks for.
    fn life(&self) -> Result<Duration, &'static str> {
        let dekaf_wire::Token { value, extensions } = &self.secret;
        if value.is_empty() || !value.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("the token is empty, or holds a space, a line break or more than ASCII");
        }
        for (name, text) in extensions {
            if name.is_empty()
                || name == "auth"
                || !name.bytes().all(|byte| byte.is_ascii_alphabetic())
            {
                return Err("an extension's name must be letters, and not `auth`");
            }
            if !text.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') {
                return Err("an extension's value must be printable ASCII");
            }
        }
        self.expires.duration_since(SystemTime::now()).map_err(|_| "the token has expired already")
    }
}

impl std::fmt::Debug for OAuthToken {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("OAuthToken").field("expires", &self.expires).finish_non_exhaustive()
    }
}

pub(crate) type Provider =
    Box<dyn Fn() -> BoxFuture<'static, Result<OAuthToken, BoxError>> + Send + Sync>;
/// Gives a token to a client, and says whether that still exists.
type Listener = Box<dyn Fn(&OAuthToken) -> bool + Send>;

pub(crate) struct Tokens {
    provider: Provider,
    watched: watch::Sender<Option<dekaf_wire::Token>>,
    audience: Mutex<Audience>,
}

#[derive(Default)]
struct Audience {
    latest: Option<OAuthToken>,
    listeners: Vec<Listener>,
}

impl Tokens {
    pub(crate) fn new(provider: Provider) -> Arc<Self> {
        let (watched, audience) = Default::default();
        Arc::new(Self { provider, watched, audience })
    }

    pub(crate) fn watch(&self) -> watch::Receiver<Option<dekaf_wire::Token>> {
        self.watched.subscribe()
    }

    /// Calls `listener` with the current token and each later one, until it says false.
    pub(crate) fn listen(&self, listener: impl Fn(&OAuthToken) -> bool + Send + 'static) {
        let mut audience = self.audience.lock();
        if audience.latest.as_ref().is_none_or(&listener) {
            audience.listeners.push(Box::new(listener));
        }
    }

    /// Asks for the next token after three quarters of the last one's life, for ever.
    pub(crate) async fn keep_fresh(self: Arc<Self>) {
        let mut failures = 0;
        loop {
            let pause = match self.ask().await {
                Ok((token, life)) => {
                    failures = 0;
                    self.publish(token);
                    (life / 4 * 3).max(LEAST_APART)
                }
                Err(cause) => {
                    failures += 1;
                    let delay = Backoff::PATIENT.nth(failures);
                    warn!(
                        "cannot get an OAuth token, and will try again in {}: {}",
                        spell(delay),
                        Escaped(cause)
                    );
                    delay
                }
            };
            sleep(pause).await;
        }
    }

    async fn ask(&self) -> Result<(OAuthToken, Duration), String> {
        let asking = AssertUnwindSafe(async { (self.provider)().await }).catch_unwind();
        let answer = timeout(PROVIDER_LIMIT, asking)
            .await
            .map_err(|_| "the provider did not answer in 30s")?;
        let answer = answer
            .map_err(Fault::panic)
            .and_then(|token| token.map_err(|error| Fault::new(FailureKind::Handler, error)));
        let token = answer.map_err(|fault| fault.to_string())?;
        let life = token.life()?;
        Ok((token, life))
    }

    fn publish(&self, token: OAuthToken) {
        self.watched.send_replace(Some(token.secret.clone()));
        let mut audience = self.audience.lock();
        audience.listeners.retain(|listener| listener(&token));
        audience.latest = Some(token);
    }
}
