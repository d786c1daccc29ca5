//! Replies: what a handler returns to answer a request, and where that goes.

use std::marker::PhantomData;

use regex_lite::Regex;

use super::encode::Encode;
use super::message::{Message, to_record};
use crate::contracts::context::Context;
use crate::contracts::handler::IntoOutcome;
use crate::words::outcome::{FailureKind, Fault, Outcome, Remedy};
use crate::words::record::{OwnedRecord, Record};
use crate::words::topic::check_name;

pub(crate) const CORRELATION_ID: &str = "correlation-id";
pub(crate) const REPLY_TO: &str = "reply-to";
pub(crate) const REPLY_ERROR: &str = "reply.error";

/// Where a consumer's replies go.
#[derive(Clone)]
pub(crate) enum ReplyTo {
    Topic(String),
    /// The topic in the request's header, if this matches its whole name.
    Header(Option<Regex>),
}

impl ReplyTo {
    pub(crate) fn topic<'a>(&'a self, request: Record<'a>) -> Result<&'a str, &'static str> {
        let allowed = match self {
            Self::Topic(topic) => return Ok(topic),
            Self::Header(allowed) => allowed,
        };
        let topic = request.headers().get_str(REPLY_TO).ok_or("it has no `reply-to` header")?;
        let is_allowed = check_name(topic).is_ok() && allowed.iter().any(|it| it.is_match(topic));
        is_allowed.then_some(topic).ok_or("its `reply-to` header names a topic that is not allowed")
    }
}

/// An answer, published to the consumer's `reply_to` once the call is accepted. It inherits the
/// request's key, `correlation-id` and `traceparent`.
///
/// ```
/// # use dekaf::prelude::*;
/// #[consumer(topics = ["sums"], group = "adder", reply_to = "totals", dlq)]
/// async fn add(Json(numbers): Json<Vec<u64>>) -> Reply<Json<u64>> {
///     Reply::new(Json(numbers.iter().sum()))
/// }
/// ```
#[must_use = "a reply does nothing unless the handler returns it"]
pub struct Reply<T>(Message, PhantomData<fn() -> T>);

impl<T: Encode> Reply<T> {
    /// A reply with this value.
    pub fn new(value: T) -> Self {
        Self(Message::new("", value), PhantomData)
    }

    /// Sets a key in place of the request's.
    pub fn key(self, key: impl Encode) -> Self {
        Self(self.0.key(key), PhantomData)
    }

    /// Adds a header.
    pub fn header(self, name: impl AsRef<[u8]>, value: impl Encode) -> Self {
        Self(self.0.header(name, value), PhantomData)
    }

    /// What it holds so far, for a test that has called the handler.
    pub fn to_record(&self) -> OwnedRecord {
        to_record(self.0.outgoing())
    }
}

impl<T> std::fmt::Debug for Reply<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}

impl Message {
    /// Makes it the answer to `request`.
    #[inline]
    pub(crate) fn answering(self, request: Record<'_>, topic: &str) -> Self {
        self.to(topic).traced().inherit(request, &[CORRELATION_ID, "traceparent"])
    }
}

#[inline]
fn hold<T>(replies: impl IntoIterator<Item = Reply<T>>, context: Context<'_>) -> Outcome {
    let (ledger, request) = (context.surroundings.ledger, context.records[0]);
    let Some((ledger, topic)) = ledger.and_then(|it| Some((it, it.reply_topic.as_ref()?))) else {
        let text = "the handler returned a `Reply`, but its consumer has no `reply_to`";
        return Outcome::Failed(Fault::new(FailureKind::Handler, text).with(Remedy::Wait));
    };
    for Reply(reply, _) in replies {
        ledger.send(ledger.call_for(request), reply.answering(request, topic), true);
    }
    Outcome::Accepted
}

impl<T> IntoOutcome for Reply<T> {
    fn into_outcome(self, context: Context<'_>) -> Outcome {
        hold([self], context)
    }
}

impl<T> IntoOutcome for Option<Reply<T>> {
    fn into_outcome(self, context: Context<'_>) -> Outcome {
        hold(self, context)
    }
}

impl<T> IntoOutcome for Vec<Reply<T>> {
    fn into_outcome(self, context: Context<'_>) -> Outcome {
        hold(self, context)
    }
}
