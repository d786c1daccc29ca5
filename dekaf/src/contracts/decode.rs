//! Decoders: from the bytes of a key or a value to a type.

use futures_util::future::{Either, lazy};
use serde::Deserialize;
use serde_json::error::Category;

use super::context::{Context, Needs};
use super::extract::Rejection;

/// A type that the bytes of a value or a key decode into.
///
/// Every decoder is a handler argument that gives the value, and works inside
/// [`Key`](crate::Key). An `Option` of one is `None` where the bytes are null.
///
/// ```
/// # use dekaf::prelude::*;
/// struct Celsius(f32);
///
/// impl Decode<'_> for Celsius {
///     async fn decode(bytes: &[u8], _: Context<'_>) -> Result<Self, Rejection> {
///         let bytes = bytes.try_into().map_err(Rejection::hopeless)?;
///         Ok(Self(f32::from_be_bytes(bytes)))
///     }
/// }
///
/// #[consumer(topics = ["readings"], group = "weather", dlq)]
/// async fn record(Celsius(degrees): Celsius) {}
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be decoded from a key or a value",
    label = "dekaf has no decoder for this",
    note = "use `&[u8]`, `Vec<u8>`, `&str`, `String` or `Json<T>`, or implement `Decode`"
)]
pub trait Decode<'r>: Sized + Send {
    /// Decodes bytes that are not null. Errors are logged, so keep the bytes out of them.
    fn decode(
        bytes: &'r [u8],
        context: Context<'r>,
    ) -> impl Future<Output = Result<Self, Rejection>> + Send;

    /// What null decodes to. By default it is a hopeless failure.
    fn null() -> Option<Self> {
        None
    }

    /// Names the state that [`decode`](Self::decode) reads, for the check at start-up.
    fn needs(_needs: &mut Needs) {}
}

#[inline]
pub(super) fn nullable<'r, T: Decode<'r>>(
    bytes: Option<&'r [u8]>,
    context: Context<'r>,
    complaint: &'static str,
) -> impl Future<Output = Result<T, Rejection>> + Send {
    match bytes {
        Some(bytes) => Either::Left(decode(bytes, context)),
        None => {
            Either::Right(lazy(move |_| T::null().ok_or_else(|| Rejection::hopeless(complaint))))
        }
    }
}

/// Opaque for the same reason as [`from_record`](super::extract::from_record).
#[inline]
fn decode<'r, T: Decode<'r>>(
    bytes: &'r [u8],
    context: Context<'r>,
) -> impl Future<Output = Result<T, Rejection>> + Send {
    T::decode(bytes, context)
}

impl<'r, T: Decode<'r>> Decode<'r> for Option<T> {
    #[inline]
    async fn decode(bytes: &'r [u8], context: Context<'r>) -> Result<Self, Rejection> {
        decode(bytes, context).await.map(Some)
    }

    fn null() -> Option<Self> {
        Some(None)
    }

    fn needs(needs: &mut Needs) {
        T::needs(needs);
    }
}

impl<'r> Decode<'r> for &'r [u8] {
    #[inline]
    async fn decode(bytes: &'r [u8], _: Context<'r>) -> Result<Self, Rejection> {
        Ok(bytes)
    }
}

impl<'r> Decode<'r> for Vec<u8> {
    #[inline]
    async fn decode(bytes: &'r [u8], _: Context<'r>) -> Result<Self, Rejection> {
        Ok(bytes.to_vec())
    }
}

impl<'r> Decode<'r> for &'r str {
    #[inline]
    async fn decode(bytes: &'r [u8], _: Context<'r>) -> Result<Self, Rejection> {
        str::from_utf8(bytes).map_err(Rejection::hopeless)
    }
}

impl<'r> Decode<'r> for String {
    #[inline]
    async fn decode(bytes: &'r [u8], context: Context<'r>) -> Result<Self, Rejection> {
        decode::<&str>(bytes, context).await.map(Self::from)
    }
}

/// A key or a value in JSON. `T` may borrow from the record. A schema registry's frame in front
/// of it is passed over.
///
/// ```
/// # use dekaf::prelude::*;
/// #[derive(serde::Deserialize)]
/// struct Order { id: u64 }
///
/// #[consumer(topics = ["orders"], group = "billing", dlq)]
/// async fn bill(Json(order): Json<Order>) {
///     println!("order {}", order.id);
/// }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Json<T>(pub T);

impl<T> std::ops::Deref for Json<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<'r, T: Deserialize<'r> + Send> Decode<'r> for Json<T> {
    #[inline]
    async fn decode(bytes: &'r [u8], _: Context<'r>) -> Result<Self, Rejection> {
        // No JSON begins with the zero byte that a schema registry's frame does.
        let bytes = if let [0, _, _, _, _, framed @ ..] = bytes { framed } else { bytes };
        // Checking the whole text once is quicker than letting the parser check each string.
        let text = str::from_utf8(bytes).map_err(Rejection::hopeless)?;
        serde_json::from_str(text).map(Json).map_err(|error| describe::<T>(&error))
    }
}

/// serde's own text quotes the value, so only the kind and the position are kept.
#[cold]
fn describe<T>(error: &serde_json::Error) -> Rejection {
    let (text, target) = (error.to_string(), std::any::type_name::<T>());
    let (line, column) = (error.line(), error.column());
    Rejection::hopeless(match error.classify() {
        Category::Syntax | Category::Eof | Category::Io => format!("not JSON: {text}"),
        Category::Data if text.starts_with("missing field `") => {
            format!("the JSON does not fit `{target}`: {text}")
        }
        Category::Data => {
            format!("the JSON does not fit `{target}`: wrong data at line {line} column {column}")
        }
    })
}
