//! Keys and values in Avro.

use apache_avro::AvroSchema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::writer::datum::GenericDatumWriter;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::evolution::{Whole, evolve};
use super::reading::{Reader, misfit, read};
use super::{BLANK_FRAME, Registered, Schema, once_for};
use crate::contracts::context::{Context, Needs};
use crate::contracts::decode::Decode;
use crate::contracts::extract::Rejection;
use crate::contracts::publish::encode::Encode;
use crate::words::error::BoxError;

/// A key or a value in Avro, with its schema in the `[schema_registry]`.
///
/// `T`'s own schema is the one that is written. What was written with another is resolved to it
/// by Avro's rules: defaults, promotions and aliases.
///
/// ```
/// # use dekaf::prelude::*;
/// #[derive(serde::Serialize, serde::Deserialize, apache_avro::AvroSchema)]
/// struct Order { id: i64, cents: i64 }
///
/// #[consumer(topics = ["orders"], group = "copier", dlq)]
/// async fn copy(Avro(order): Avro<Order>, producer: Producer) {
///     producer.send(Message::new("archive", Avro(order)));
/// }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Avro<T>(pub T);

impl<T> std::ops::Deref for Avro<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// What one type is read and written with.
struct Own {
    named: Whole,
    reader: GenericDatumReader<'static>,
    writer: GenericDatumWriter<'static>,
    schema: Schema,
}

fn own<T: AvroSchema + 'static>() -> Result<&'static Own, String> {
    let make = || -> Result<Own, BoxError> {
        let parsed: &_ = Box::leak(Box::new(T::get_schema()));
        let (reader, writer) =
            (GenericDatumReader::builder(parsed), GenericDatumWriter::builder(parsed));
        let schema =
            Schema { kind: "AVRO", text: serde_json::to_string(parsed)?, imports: Vec::new() };
        let named = Whole::new(apache_avro::Schema::parse_str(&schema.text)?)?;
        Ok(Own { named, reader: reader.build()?, writer: writer.build()?, schema })
    };
    once_for::<T, _>(0, make)
        .as_ref()
        .map_err(|error| format!("the type's own schema is not valid: {error}"))
}

impl<T: AvroSchema + Serialize + 'static> Encode for Avro<T> {
    fn encode(&self, out: &mut Vec<u8>) -> Result<(), BoxError> {
        out.extend(BLANK_FRAME);
        let written = own::<T>()?.writer.write_ser(out, &self.0);
        Ok(written.map(drop).map_err(|_| "the value does not fit its own Avro schema")?)
    }

    fn schema(&self) -> Option<&'static Schema> {
        own::<T>().ok().map(|own| &own.schema)
    }
}

impl<'r, T: AvroSchema + DeserializeOwned + Send + 'static> Decode<'r> for Avro<T> {
    #[inline]
    fn decode(
        bytes: &'r [u8],
        context: Context<'r>,
    ) -> impl Future<Output = Result<Self, Rejection>> + Send {
        read::<Self, Resolver<T>>(bytes, context)
    }

    fn needs(needs: &mut Needs) {
        needs.schemas = true;
    }
}

struct Resolver<T> {
    own: &'static Own,
    /// The writer's schema, unless it is the same.
    other: Option<Whole>,
    target: std::marker::PhantomData<fn() -> T>,
}

impl<T: AvroSchema + DeserializeOwned + 'static> Reader<Avro<T>> for Resolver<T> {
    const KIND: &'static str = "AVRO";

    fn new(schema: &Registered) -> Result<Self, String> {
        let own = own::<T>()?;
        let other = parse(schema).map_err(|error| error.to_string())?;
        let (theirs, ours) = (&other.root, &own.named.root);
        let is_same = theirs == ours && theirs.canonical_form() == ours.canonical_form();
        Ok(Self { own, other: (!is_same).then_some(other), target: std::marker::PhantomData })
    }

    #[inline(always)]
    fn read(&self, mut payload: &[u8], id: u32) -> Result<Avro<T>, Rejection> {
        let value = match &self.other {
            None => self.own.reader.read_deser(&mut payload).map_err(describe::<T>),
            Some(other) => self.resolve(other, &mut payload),
        };
        match value {
            Ok(value) if payload.is_empty() => Ok(Avro(value)),
            Ok(_) => Err(misfit(id, format_args!("{} bytes follow the Avro value", payload.len()))),
            Err(why) => Err(misfit(id, why)),
        }
    }
}

/// The library's own texts quote the value.
#[cold]
fn describe<T>(_: apache_avro::Error) -> String {
    format!("the bytes are not Avro, or do not fit `{}`", std::any::type_name::<T>())
}

impl<T: DeserializeOwned> Resolver<T> {
    /// By way of the type's own encoding, so that serde sees the same whoever wrote the value.
    #[inline(never)]
    fn resolve(&self, other: &Whole, payload: &mut &[u8]) -> Result<T, String> {
        let reader = GenericDatumReader::builder(&other.root).build();
        let written =
            reader.and_then(|reader| reader.read_value(payload)).map_err(describe::<T>)?;
        let bytes = self.own.writer.write_value_to_vec(evolve(written, other, &self.own.named)?);
        bytes.and_then(|bytes| self.own.reader.read_deser(&mut &bytes[..])).map_err(describe::<T>)
    }
}

/// The writer's schema with its references written out.
fn parse(schema: &Registered) -> Result<Whole, BoxError> {
    let (mut whole, references) =
        apache_avro::Schema::parse_str_with_list(&schema.text, &schema.references)?;
    whole.denormalize(&references)?;
    Ok(Whole::new(whole)?)
}
