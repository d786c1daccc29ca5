use serde::Serialize;

use super::{BLANK_FRAME, Schema, once_for};
use crate::contracts::decode::Json;
use crate::contracts::publish::encode::Encode;
use crate::words::error::BoxError;

struct Framed<T>(Json<T>, &'static str);

impl<T: Serialize> Json<T> {
    /// Has it published in a schema registry's frame, under this JSON Schema, for readers that
    /// insist on one. The value is not checked against the schema.
    ///
    /// ```
    /// # use dekaf::prelude::*;
    /// let message = Message::new("totals", Json(250).with_schema(r#"{"type": "integer"}"#));
    /// ```
    pub fn with_schema(self, schema: &'static str) -> impl Encode {
        Framed(self, schema)
    }
}

impl<T: Serialize> Encode for Framed<T> {
    fn encode(&self, out: &mut Vec<u8>) -> Result<(), BoxError> {
        out.extend(BLANK_FRAME);
        self.0.encode(out)
    }

    fn schema(&self) -> Option<&'static Schema> {
        let make = || Schema { kind: "JSON", text: self.1.into(), imports: Vec::new() };
        Some(once_for::<Json<()>, _>(self.1.as_ptr().addr(), make))
    }
}
