//! Encoders: from a type to the bytes of a key or a value.

use serde::Serialize;

use crate::contracts::decode::Json;
use crate::contracts::schemas::Schema;
use crate::words::error::BoxError;

/// What can be published as a key or a value. It mirrors [`Decode`](crate::Decode).
///
/// ```
/// # use dekaf::prelude::*;
/// struct Cents(u64);
///
/// impl Encode for Cents {
///     fn encode(&self, out: &mut Vec<u8>) -> Result<(), BoxError> {
///         out.extend(self.0.to_be_bytes());
///         Ok(())
///     }
/// }
///
/// let message = Message::new("balances", Cents(250));
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be published",
    label = "dekaf has no encoder for this",
    note = "use text, bytes or `Json(..)`, or implement `Encode`"
)]
pub trait Encode {
    /// Appends its bytes to `out`.
    fn encode(&self, out: &mut Vec<u8>) -> Result<(), BoxError>;

    /// Whether it is published as null, which for a value is a tombstone.
    fn is_null(&self) -> bool {
        false
    }

    /// If there is one, the bytes begin with a frame that lacks only the schema's id.
    #[doc(hidden)]
    fn schema(&self) -> Option<&'static Schema> {
        None
    }
}

macro_rules! as_they_are {
    ($($bytes:ty),+) => {$(
        impl Encode for $bytes {
            fn encode(&self, out: &mut Vec<u8>) -> Result<(), BoxError> {
                out.extend_from_slice(self.as_ref());
                Ok(())
            }
        }
    )+};
}

as_they_are!(str, String, [u8], Vec<u8>);

impl<const N: usize> Encode for [u8; N] {
    fn encode(&self, out: &mut Vec<u8>) -> Result<(), BoxError> {
        self.as_slice().encode(out)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Encode + ?Sized> Encode for &T {
    fn encode(&self, out: &mut Vec<u8>) -> Result<(), BoxError> {
        T::encode(self, out)
    }

    fn is_null(&self) -> bool {
        T::is_null(self)
    }

    fn schema(&self) -> Option<&'static Schema> {
        T::schema(self)
    }
}

impl<T: Encode> Encode for Option<T> {
    fn encode(&self, out: &mut Vec<u8>) -> Result<(), BoxError> {
        self.iter().try_for_each(|value| value.encode(out))
    }

    fn is_null(&self) -> bool {
        self.as_ref().is_none_or(T::is_null)
    }

    fn schema(&self) -> Option<&'static Schema> {
        self.as_ref()?.schema()
    }
}

impl<T: Serialize> Encode for Json<T> {
    fn encode(&self, out: &mut Vec<u8>) -> Result<(), BoxError> {
        Ok(serde_json::to_writer(out, &self.0)?)
    }
}
