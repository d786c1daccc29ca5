//! A handler as the runtime sees it, and the pieces that generated code is made of.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::task::{self, Poll};

use pin_project_lite::pin_project;
use tokio::time::Sleep;

use super::context::{Context, Needs, Surroundings};
use super::extract::{FromRecord, Rejection, from_record};
use super::layer::BoxFuture;
use super::scope::Scope;
use crate::words::error::{BoxError, Error, ErrorKind};
use crate::words::outcome::{Ack, FailureKind, Fault, Outcome, Remedy};
use crate::words::run::Slice;

/// A checked handler function, made by [`#[dekaf::handler]`](macro@crate::handler) under the
/// function's own name. Never implement it by hand.
pub trait Handler: 'static {
    #[doc(hidden)]
    const TAKES_BATCH: bool;

    #[doc(hidden)]
    fn needs(needs: &mut Needs);

    #[doc(hidden)]
    fn call<'r>(context: Context<'r>) -> impl Future<Output = Outcome> + Send + 'r;
}

/// What a handler may return: `()`, [`Ack`], `Vec<Ack>` for a batch, a [`Reply`](crate::Reply)
/// (also in an `Option` or a `Vec`), or a `Result` of one.
#[diagnostic::on_unimplemented(
    message = "a consumer cannot return `{Self}`",
    label = "dekaf cannot tell from this what became of the record",
    note = "return `()`, `Ack`, `Reply<T>`, `Vec<Ack>` for a batch, or a `Result` of one of them",
    note = "the error of a `Result` must convert to `Box<dyn Error + Send + Sync>`"
)]
pub trait IntoOutcome {
    #[doc(hidden)]
    fn into_outcome(self, context: Context<'_>) -> Outcome;
}

impl IntoOutcome for () {
    #[inline]
    fn into_outcome(self, _: Context<'_>) -> Outcome {
        Outcome::Accepted
    }
}

impl IntoOutcome for Ack {
    #[inline]
    fn into_outcome(self, _: Context<'_>) -> Outcome {
        self.into()
    }
}

impl IntoOutcome for Vec<Ack> {
    fn into_outcome(self, context: Context<'_>) -> Outcome {
        let records = context.records.len();
        if self.len() == records && self.iter().all(|ack| matches!(ack, Ack::Accept)) {
            return Outcome::Accepted;
        }
        checked(Outcome::Each(self.into_iter().map(Outcome::from).collect()), records)
    }
}

#[diagnostic::do_not_recommend]
impl<T: IntoOutcome, E: Into<BoxError> + 'static> IntoOutcome for Result<T, E> {
    #[inline]
    fn into_outcome(self, context: Context<'_>) -> Outcome {
        self.map_or_else(failed, |answer| answer.into_outcome(context))
    }
}

fn failed(error: impl Into<BoxError> + 'static) -> Outcome {
    let fault = Fault::new(FailureKind::Handler, error);
    // An awaited `send` that Kafka hinders says nothing against the record.
    Outcome::Failed(match fault.downcast_ref::<Error>() {
        Some(error) if error.kind() == ErrorKind::Kafka => {
            Fault::new(FailureKind::Publish, error.clone()).with(Remedy::Wait)
        }
        _ => fault,
    })
}

/// Turns a wrong number of answers into a failure.
pub(crate) fn checked(outcome: Outcome, records: usize) -> Outcome {
    match outcome {
        Outcome::Each(each) if each.len() != records => {
            failed(format!("{} answers were given for {records} records", each.len()))
        }
        outcome => outcome,
    }
}

/// A handler behind function pointers.
#[derive(Clone, Copy)]
pub struct Erased {
    pub(crate) takes_batch: bool,
    pub(crate) needs: fn(&mut Needs),
    pub(crate) call: for<'r> fn(Context<'r>) -> BoxFuture<'r, Outcome>,
    /// Calls it for each record, and gives how many it accepted and what stopped it.
    pub(crate) pass: for<'r> fn(Pass<'r>) -> BoxFuture<'r, (usize, Option<Outcome>)>,
}

impl Erased {
    #[doc(hidden)]
    pub const fn of<H: Handler>() -> Self {
        Self {
            takes_batch: H::TAKES_BATCH,
            needs: H::needs,
            call: |context| Box::pin(H::call(context)),
            pass: |pass| Box::pin(pass.run::<H>()),
        }
    }
}

/// The hot path: one box for many records, and none for each.
pub(crate) struct Pass<'r> {
    pub records: &'r Slice,
    pub surroundings: &'r Surroundings<'r>,
    /// Set to the offset after each accepted record, for commits made meanwhile.
    pub progress: &'r AtomicI64,
    /// Set to the offset of each record as its call begins, for the log.
    pub current: &'r AtomicI64,
    pub interrupt: &'r AtomicBool,
    /// Set when the records behind the current one have been given to others.
    pub narrowed: &'r AtomicBool,
}

impl Pass<'_> {
    async fn run<H: Handler>(self) -> (usize, Option<Outcome>) {
        let Self { records, surroundings, progress, current, interrupt, narrowed } = self;
        for (done, record) in records.records().enumerate() {
            if interrupt.load(Ordering::Relaxed) | narrowed.load(Ordering::Relaxed) {
                return (done, None);
            }
            current.store(record.offset(), Ordering::Relaxed);
            match H::call(Context { records: std::slice::from_ref(&record), surroundings }).await {
                Outcome::Accepted => {
                    progress.store(record.offset().saturating_add(1), Ordering::Release);
                }
                other => return (done, Some(other)),
            }
        }
        (records.len(), None)
    }
}

/// Makes one argument.
#[inline]
pub fn extract<'r, T: FromRecord<'r>>(
    context: Context<'r>,
) -> impl Future<Output = Result<T, Rejection>> + Send {
    from_record(context.records[0], context)
}

/// Checks that the function's future is `Send`, where the compiler can best say why not.
#[inline]
pub fn sendable<F: Future + Send>(call: F) -> impl Future<Output = F::Output> + Send {
    call
}

/// Reads the function's answer.
#[inline]
pub fn answer<T: IntoOutcome>(context: Context<'_>, returned: T) -> Result<Outcome, Rejection> {
    Ok(unless_flawed(context, returned.into_outcome(context)))
}

/// A call that has sent what can never be written has failed.
#[inline]
fn unless_flawed(context: Context<'_>, outcome: Outcome) -> Outcome {
    match context.surroundings.ledger.and_then(|ledger| ledger.take_flaw()) {
        None => outcome,
        Some(flaw) => Outcome::Failed(Fault::new(FailureKind::Publish, flaw).with(Remedy::None)),
    }
}

/// Runs an attempt, turning a panic or a passed deadline into a failure.
#[inline]
pub fn guard<F>(context: Context<'_>, attempt: F) -> Guard<'_, F>
where
    F: Future<Output = Result<Outcome, Rejection>>,
{
    Guard { attempt, surroundings: context.surroundings, timer: None }
}

pin_project! {
    /// Not an `async fn`, which would copy the attempt once more for each record.
    pub struct Guard<'r, F> {
        #[pin]
        attempt: F,
        surroundings: &'r Surroundings<'r>,
        timer: Option<Pin<Box<Sleep>>>,
    }
}

impl<F: Future<Output = Result<Outcome, Rejection>>> Future for Guard<'_, F> {
    type Output = Outcome;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Outcome> {
        let this = self.project();
        // Moving a whole outcome out of `catch_unwind` stalls the processor, so the usual one
        // leaves as a flag.
        let mut other = None;
        let accepted = catch_unwind(AssertUnwindSafe(|| match this.attempt.poll(cx) {
            Poll::Ready(Ok(Outcome::Accepted)) => true,
            Poll::Ready(Ok(outcome) | Err(Rejection(outcome))) => {
                other = Some(outcome);
                false
            }
            Poll::Pending => false,
        }));
        match (accepted, other) {
            (Ok(true), None) => Poll::Ready(Outcome::Accepted),
            (Err(panic), _) => Poll::Ready(Outcome::Failed(Fault::panic(panic))),
            (Ok(_), Some(outcome)) => Poll::Ready(outcome),
            (Ok(false), None) => poll_deadline(this.surroundings, this.timer, cx),
        }
    }
}

fn poll_deadline(
    surroundings: &Surroundings<'_>,
    timer: &mut Option<Pin<Box<Sleep>>>,
    cx: &mut task::Context<'_>,
) -> Poll<Outcome> {
    let Some(deadline) = surroundings.deadline else { return Poll::Pending };
    let timer = timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
    timer.as_mut().poll(cx).map(|()| {
        surroundings.token().cancel();
        Outcome::Failed(Fault::new(FailureKind::Timeout, "the call timed out"))
    })
}

/// Holds a scope outside the attempt, so that it is finished however the attempt ends.
pub struct Opened<S> {
    scope: Option<S>,
    finish: for<'a> fn(S, &'a Outcome) -> BoxFuture<'a, Result<(), BoxError>>,
    open: for<'a> fn(Context<'a>) -> BoxFuture<'a, Result<S, BoxError>>,
}

/// The only place that names the bound, so that a type which is no scope gives one message.
pub fn scope<S: Scope + 'static>() -> Opened<S> {
    Opened {
        scope: None,
        open: |context| Box::pin(S::open(context)),
        finish: |scope, outcome| Box::pin(scope.finish(outcome)),
    }
}

impl<S> Opened<S> {
    #[doc(hidden)]
    pub async fn open(&mut self, context: Context<'_>) -> Result<&mut S, Rejection> {
        let scope = (self.open)(context).await.map_err(|error| Rejection(failed(error)))?;
        Ok(self.scope.insert(scope))
    }

    /// The call's deadline does not apply: cutting a commit short would leave its fate unknown.
    #[doc(hidden)]
    pub async fn finish(self, context: Context<'_>, outcome: Outcome) -> Outcome {
        let Some(scope) = self.scope else { return outcome };
        let surroundings = &Surroundings { deadline: None, ..*context.surroundings };
        let finishing = async {
            let finished = (self.finish)(scope, &outcome).await;
            Ok(unless_flawed(context, finished.map_or_else(failed, |()| Outcome::Accepted)))
        };
        match guard(Context { surroundings, ..context }, finishing).await {
            // The handler's own failure says more than a rollback that failed after it.
            failure @ Outcome::Failed(_) if !matches!(outcome, Outcome::Failed(_)) => failure,
            _ => outcome,
        }
    }
}
