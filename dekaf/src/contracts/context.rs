//! What a call can reach besides its record: state and cancellation.

use std::any::{Any, TypeId, type_name};
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::publish::ledger::Ledger;
use super::schemas::Schemas;
use super::wrapped::Wrapping;
use crate::words::record::Record;

/// A value that was given to [`Run::state`](crate::Run::state), shared by all calls.
///
/// If it is missing, start-up fails and names the consumer and the type.
///
/// ```
/// # use dekaf::prelude::*;
/// use std::sync::atomic::{AtomicU64, Ordering};
///
/// #[consumer(topics = ["clicks"], group = "stats")]
/// async fn count(State(clicks): State<AtomicU64>) {
///     clicks.fetch_add(1, Ordering::Relaxed);
/// }
/// # let _ = dekaf::run().state(AtomicU64::new(0));
/// ```
#[derive(Debug)]
pub struct State<T>(pub Arc<T>);

impl<T> State<T> {
    /// Wraps a value, for calling a handler in a test.
    pub fn new(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T> Clone for State<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for State<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// Fires when a drain has overrun, the `timeout` has passed, or the record is no longer ours.
/// It does not fire when a shutdown merely begins.
///
/// A handler that gives up must say so with an error or [`Ack::Release`](crate::Ack::Release),
/// because success always means that the record is done.
///
/// ```
/// # use dekaf::prelude::*;
/// # async fn transcode(_: &[u8]) {}
/// #[consumer(topics = ["videos"], group = "encoder")]
/// async fn encode(video: &[u8], cancel: Cancel) -> Ack {
///     tokio::select! {
///         () = transcode(video) => Ack::Accept,
///         () = cancel.cancelled() => Ack::Release,
///     }
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Cancel(pub(crate) CancellationToken);

impl Cancel {
    /// Whether it has fired.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }

    /// Waits until it fires.
    pub async fn cancelled(&self) {
        self.0.cancelled().await;
    }
}

/// The values given to `.state(..)`. There are few, so a scan beats a hash.
#[derive(Clone, Default)]
pub struct States(Vec<(TypeId, Arc<dyn Any + Send + Sync>)>);

impl States {
    pub(crate) fn insert<T: Send + Sync + 'static>(&mut self, value: T) {
        self.0.retain(|(id, _)| *id != TypeId::of::<T>());
        self.0.push((TypeId::of::<T>(), Arc::new(value)));
    }

    #[inline]
    fn find(&self, wanted: TypeId) -> Option<&Arc<dyn Any + Send + Sync>> {
        self.0.iter().find(|(id, _)| *id == wanted).map(|(_, value)| value)
    }

    #[inline]
    pub(crate) fn shared<T: Send + Sync + 'static>(&self) -> Result<State<T>, MissingState> {
        let found = self.find(TypeId::of::<T>()).and_then(|value| value.clone().downcast().ok());
        found.map(State).ok_or(MissingState(type_name::<T>()))
    }
}

/// The error for a type that was never given to [`Run::state`](crate::Run::state).
#[derive(Debug)]
pub struct MissingState(&'static str);

impl std::fmt::Display for MissingState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "no state of type `{}`; pass one to `dekaf::run().state(..)`", self.0)
    }
}

impl std::error::Error for MissingState {}

/// The state that a consumer's arguments will ask for, so that start-up can check it.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    states: Vec<(TypeId, &'static str)>,
    pub(crate) publishes: bool,
    pub(crate) replies: bool,
    pub(crate) schemas: bool,
}

impl Needs {
    /// Makes start-up fail unless a `T` was given to [`Run::state`](crate::Run::state).
    pub fn state<T: 'static>(&mut self) {
        self.states.push((TypeId::of::<T>(), type_name::<T>()));
    }

    pub(crate) fn check(&self, states: &States) -> Result<(), MissingState> {
        let missing = self.states.iter().find(|(id, _)| states.find(*id).is_none());
        missing.map_or(Ok(()), |(_, name)| Err(MissingState(name)))
    }
}

/// What stays the same for every record of one pass.
pub(crate) struct Surroundings<'r> {
    pub consumer: &'r str,
    pub states: &'r States,
    pub cancel: &'r CancellationToken,
    pub deadline: Option<Instant>,
    /// If its consumer publishes.
    pub ledger: Option<&'r Arc<Ledger>>,
    pub schemas: Option<&'r Schemas>,
    /// A token for this call alone, which its timeout fires. It is made when it is asked for.
    pub own_cancel: Option<&'r OnceLock<CancellationToken>>,
    pub wrapping: Option<&'r Wrapping<'r>>,
}

impl<'r> Surroundings<'r> {
    pub(crate) fn new(
        consumer: &'r str,
        states: &'r States,
        cancel: &'r CancellationToken,
        schemas: Option<&'r Schemas>,
    ) -> Self {
        Self {
            consumer,
            states,
            cancel,
            deadline: None,
            ledger: None,
            schemas,
            own_cancel: None,
            wrapping: None,
        }
    }

    /// What `Cancel` is for this call.
    pub(super) fn token(&self) -> &CancellationToken {
        self.own_cancel.map_or(self.cancel, |own| own.get_or_init(|| self.cancel.child_token()))
    }
}

/// The call that an extractor, a decoder or a scope is working for.
#[derive(Clone, Copy)]
pub struct Context<'r> {
    pub(crate) records: &'r [Record<'r>],
    pub(crate) surroundings: &'r Surroundings<'r>,
}

impl<'r> Context<'r> {
    /// The name of the consumer.
    pub fn consumer(&self) -> &'r str {
        self.surroundings.consumer
    }

    /// The records of the call: one, unless the handler takes a batch.
    pub fn records(&self) -> &'r [Record<'r>] {
        self.records
    }

    /// Borrows a value that was given to [`Run::state`](crate::Run::state). Name its type in
    /// your `needs` too, and a missing one is reported at start-up.
    pub fn state<T: 'static>(&self) -> Result<&'r T, MissingState> {
        let found = self.surroundings.states.find(TypeId::of::<T>());
        found.and_then(|value| value.downcast_ref()).ok_or(MissingState(type_name::<T>()))
    }

    /// The call's cancellation token.
    pub fn cancel(&self) -> Cancel {
        Cancel(self.surroundings.token().clone())
    }
}
