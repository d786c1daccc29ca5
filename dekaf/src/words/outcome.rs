//! What a handler answers, and what that means to dekaf.

use std::any::Any;
use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::error::BoxError;

/// A handler's answer for one record.
///
/// ```
/// # use dekaf::prelude::*;
/// #[consumer(topics = ["mail"], group = "mailer", retry(attempts = 3, delay = "1s"), dlq)]
/// async fn send(address: &str) -> Ack {
///     match address {
///         "" => Ack::Discard,
///         _ if !address.contains('@') => Ack::dead_letter("not an address"),
///         _ => Ack::Accept,
///     }
/// }
/// ```
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "an `Ack` does nothing unless the handler returns it"]
pub enum Ack {
    /// The record is done.
    Accept,
    /// Not now: deliver it again after a second. It holds its lane and spends no attempt.
    Release,
    /// Drop the record on purpose. This is logged and counted.
    Discard,
    /// A failure, made by [`Ack::retry`], [`Ack::retry_after`] or [`Ack::dead_letter`].
    Fail(Fault),
}

impl Ack {
    /// A failure, like `Err`.
    pub fn retry(reason: impl Into<BoxError> + 'static) -> Self {
        Self::Fail(Fault::new(FailureKind::Handler, reason))
    }

    /// A failure whose `delay` replaces the next delay in place. It adds no attempt.
    pub fn retry_after(delay: Duration, reason: impl Into<BoxError> + 'static) -> Self {
        Self::Fail(Fault::new(FailureKind::Handler, reason).with(Remedy::RetryAfter(delay)))
    }

    /// A hopeless failure, which skips all retries.
    pub fn dead_letter(reason: impl Into<BoxError> + 'static) -> Self {
        Self::Fail(Fault::new(FailureKind::Rejected, reason).with(Remedy::None))
    }
}

/// How a call ended, as scopes and layers see it.
#[derive(Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// The handler accepted the record, or every record of the batch.
    Accepted,
    /// The handler answered [`Ack::Release`].
    Released,
    /// The handler answered [`Ack::Discard`].
    Discarded,
    /// The handler, an argument or a scope failed, panicked or timed out.
    Failed(Fault),
    /// One outcome for each record of a batch.
    Each(Vec<Outcome>),
    /// Within [`Outcome::Each`]: the handler did not see this record, and will be called again.
    Untried,
}

impl Outcome {
    /// Whether the call's work must be kept: its record, or any of its batch, was accepted.
    pub fn is_accepted(&self) -> bool {
        match self {
            Self::Accepted => true,
            Self::Each(each) => each.iter().any(Self::is_accepted),
            _ => false,
        }
    }
}

impl From<Ack> for Outcome {
    #[inline]
    fn from(ack: Ack) -> Self {
        match ack {
            Ack::Accept => Self::Accepted,
            Ack::Release => Self::Released,
            Ack::Discard => Self::Discarded,
            Ack::Fail(fault) => Self::Failed(fault),
        }
    }
}

/// What kind of thing went wrong. It is stored in the `dlq.error.type` header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// The handler, a scope or a layer returned an error.
    Handler,
    /// An argument could not be extracted.
    Decode,
    /// The handler panicked.
    Panic,
    /// The call outlasted its `timeout`.
    Timeout,
    /// The handler answered [`Ack::dead_letter`].
    Rejected,
    /// A share group delivered the record for the last time, so it was not handled.
    DeliveryLimit,
    /// Something that the call published could not be encoded, or was refused.
    Publish,
}

impl fmt::Display for FailureKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Handler => "handler",
            Self::Decode => "decode",
            Self::Panic => "panic",
            Self::Timeout => "timeout",
            Self::Rejected => "rejected",
            Self::DeliveryLimit => "delivery_limit",
            Self::Publish => "publish",
        })
    }
}

/// What might make a failed call succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Remedy {
    Retry,
    RetryAfter(Duration),
    /// The record is not to blame, so trying again spends no attempt.
    Wait,
    /// Likewise, but the open breaker says when to try.
    Probe,
    None,
}

/// The error of one failed call. `Display` gives its whole chain of causes.
#[derive(Clone)]
pub struct Fault(Arc<Cause>, pub(crate) Remedy);

struct Cause {
    kind: FailureKind,
    error: BoxError,
}

impl Fault {
    #[cold]
    pub(crate) fn new(kind: FailureKind, error: impl Into<BoxError> + 'static) -> Self {
        // anyhow's own conversion hides the outermost error from `downcast_ref`.
        let mut error = Some(error);
        let anyhow = (&mut error as &mut dyn Any).downcast_mut().and_then(Option::take);
        let error = anyhow
            .map(anyhow::Error::reallocate_into_boxed_dyn_error_without_backtrace)
            .or_else(|| error.map(Into::into))
            .expect("one of the two took the error");
        Self(Arc::new(Cause { kind, error }), Remedy::Retry)
    }

    #[cold]
    pub(crate) fn panic(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
        Self::new(FailureKind::Panic, format!("panicked: {}", text.unwrap_or("no message")))
    }

    pub(crate) fn with(self, remedy: Remedy) -> Self {
        Self(self.0, remedy)
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> FailureKind {
        self.0.kind
    }

    /// The outermost error.
    pub fn error(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.0.error
    }

    /// The first error of type `E` among the causes, also inside an `anyhow::Error`.
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        self.causes().find_map(|cause| cause.downcast_ref())
    }

    fn causes(&self) -> impl Iterator<Item = &(dyn Error + 'static)> {
        let first: &(dyn Error + 'static) = self.error();
        // The limit ends a chain that leads back to itself.
        std::iter::successors(Some(first), |&cause| cause.source()).take(32)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        self.causes()
            .try_for_each(|cause| write!(f, "{}{cause}", std::mem::replace(&mut separator, ": ")))
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fault({}: {:?})", self.kind(), self.to_string())
    }
}
