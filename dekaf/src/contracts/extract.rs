//! Handler arguments: how each is made from a record.

use super::context::{Cancel, Context, MissingState, Needs, State};
use super::decode::Decode;
use crate::words::error::BoxError;
use crate::words::outcome::{FailureKind, Fault, Outcome, Remedy};
use crate::words::record::Record;

/// Why an argument could not be made, and whether trying again could help.
#[derive(Debug)]
pub struct Rejection(pub(crate) Outcome);

impl Rejection {
    /// No retry can mend this record: it goes straight to the dead-letter topic.
    pub fn hopeless(error: impl Into<BoxError> + 'static) -> Self {
        Self::new(error, Remedy::None)
    }

    /// An ordinary failure, which is retried like a handler's.
    pub fn retry(error: impl Into<BoxError> + 'static) -> Self {
        Self::new(error, Remedy::Retry)
    }

    /// Something that the extractor depends on is down. The record waits, and spends no attempt.
    pub fn unavailable(error: impl Into<BoxError> + 'static) -> Self {
        Self::new(error, Remedy::Wait)
    }

    fn new(error: impl Into<BoxError> + 'static, remedy: Remedy) -> Self {
        Self(Outcome::Failed(Fault::new(FailureKind::Decode, error).with(remedy)))
    }
}

/// Missing state is the program's fault, so no record is given up for it.
impl From<MissingState> for Rejection {
    fn from(error: MissingState) -> Self {
        Self::unavailable(error)
    }
}

/// What an argument is made from, which decides whether it may stand beside a `Batch`.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Record,
    Shared,
    Batch,
}

/// A handler argument. It is made again for each attempt, and may borrow from the record.
///
/// To read only the value or the key, implement [`Decode`] instead.
///
/// ```
/// # use dekaf::prelude::*;
/// struct Tenant<'r>(&'r str);
///
/// impl<'r> FromRecord<'r> for Tenant<'r> {
///     async fn from_record(record: Record<'r>, _: Context<'r>) -> Result<Self, Rejection> {
///         let name = record.headers().get_str("tenant");
///         name.map(Tenant).ok_or_else(|| Rejection::hopeless("no tenant header"))
///     }
/// }
///
/// #[consumer(topics = ["orders"], group = "billing", dlq)]
/// async fn bill(Tenant(tenant): Tenant<'_>, order: &str) {}
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an argument of a consumer",
    label = "dekaf cannot make this from a record",
    note = "take the value as `&[u8]`, `&str`, `String` or `Json<T>`, and shared values as `State<T>`",
    note = "or take `Key<T>`, `Record<'_>`, `Cancel`, `Producer`, `Batch<T>`, or your own `Decode` or `FromRecord`"
)]
pub trait FromRecord<'r>: Sized + Send {
    #[doc(hidden)]
    const SHAPE: Shape = Shape::Record;

    /// Makes the argument.
    fn from_record(
        record: Record<'r>,
        context: Context<'r>,
    ) -> impl Future<Output = Result<Self, Rejection>> + Send;

    /// Names the state that [`from_record`](Self::from_record) reads, for the check at start-up.
    fn needs(_needs: &mut Needs) {}
}

/// Awaiting a trait's own future in generic code trips the compiler's `Send` check
/// (rust-lang/rust#100013); this opaque type does not.
#[inline]
pub(crate) fn from_record<'r, T: FromRecord<'r>>(
    record: Record<'r>,
    context: Context<'r>,
) -> impl Future<Output = Result<T, Rejection>> + Send {
    T::from_record(record, context)
}

impl<'r, T: Decode<'r>> FromRecord<'r> for T {
    #[inline]
    fn from_record(
        record: Record<'r>,
        context: Context<'r>,
    ) -> impl Future<Output = Result<Self, Rejection>> + Send {
        let null = "the value is null (a tombstone); take an `Option` to accept those";
        super::decode::nullable(record.value(), context, null)
    }

    fn needs(needs: &mut Needs) {
        <T as Decode>::needs(needs);
    }
}

/// The record's key, through any decoder: `Key<&str>`, `Key<Option<&[u8]>>`, `Key<Json<K>>`.
///
/// ```
/// # use dekaf::prelude::*;
/// #[consumer(topics = ["users"], group = "cache")]
/// async fn update(Key(user): Key<&str>, profile: Option<&[u8]>) {}
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key<T>(pub T);

impl<'r, T: Decode<'r>> FromRecord<'r> for Key<T> {
    #[inline]
    async fn from_record(record: Record<'r>, context: Context<'r>) -> Result<Self, Rejection> {
        let null = "the key is null; take a `Key<Option<_>>` to accept that";
        super::decode::nullable(record.key(), context, null).await.map(Key)
    }

    fn needs(needs: &mut Needs) {
        <T as Decode>::needs(needs);
    }
}

impl<'r> FromRecord<'r> for Record<'r> {
    #[inline]
    async fn from_record(record: Record<'r>, _: Context<'r>) -> Result<Self, Rejection> {
        Ok(record)
    }
}

impl<'r, T: Send + Sync + 'static> FromRecord<'r> for State<T> {
    const SHAPE: Shape = Shape::Shared;

    #[inline]
    async fn from_record(_: Record<'r>, context: Context<'r>) -> Result<Self, Rejection> {
        Ok(context.surroundings.states.shared()?)
    }

    fn needs(needs: &mut Needs) {
        needs.state::<T>();
    }
}

impl<'r> FromRecord<'r> for Cancel {
    const SHAPE: Shape = Shape::Shared;

    async fn from_record(_: Record<'r>, context: Context<'r>) -> Result<Self, Rejection> {
        Ok(context.cancel())
    }
}

macro_rules! tuples {
    ($(($($part:ident),+))+) => {$(
        #[diagnostic::do_not_recommend]
        impl<'r, $($part: FromRecord<'r>),+> FromRecord<'r> for ($($part,)+) {
            #[inline]
            async fn from_record(record: Record<'r>, context: Context<'r>) -> Result<Self, Rejection> {
                Ok(($(from_record::<$part>(record, context).await?,)+))
            }

            fn needs(needs: &mut Needs) {
                $($part::needs(needs);)+
            }
        }
    )+};
}

tuples!((A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E)(A, B, C, D, E, F));
