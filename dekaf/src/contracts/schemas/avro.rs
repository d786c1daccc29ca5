use apache_avro::error::Details;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{AvroResult, AvroSchema};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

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
    parsed: &'static apache_avro::Schema,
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
        Ok(Own { parsed, reader: reader.build()?, writer: writer.build()?, schema })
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
    other: Option<apache_avro::Schema>,
    target: std::marker::PhantomData<fn() -> T>,
}

impl<T: AvroSchema + DeserializeOwned + 'static> Reader<Avro<T>> for Resolver<T> {
    const KIND: &'static str = "AVRO";

    fn new(schema: &Registered) -> Result<Self, String> {
        let own = own::<T>()?;
        let other = adapt(schema, own).map_err(|error| error.to_string())?;
        if let (Some(theirs), Some(ours)) = (other.name(), own.parsed.name()) {
            let mut aliases = own.parsed.aliases().into_iter().flatten();
            if theirs.name() != ours.name() && !aliases.any(|alias| alias.name() == theirs.name()) {
                return Err(format!(
                    "it is for `{}`; give the type that name, or an alias",
                    theirs.name()
                ));
            }
        }
        let is_same = other == *own.parsed && other.canonical_form() == own.parsed.canonical_form();
        Ok(Self { own, other: (!is_same).then_some(other), target: std::marker::PhantomData })
    }

    #[inline(always)]
    fn read(&self, mut payload: &[u8], id: u32) -> Result<Avro<T>, Rejection> {
        let value = match &self.other {
            None => self.own.reader.read_deser(&mut payload),
            Some(other) => self.resolve(other, &mut payload),
        };
        match value {
            Ok(value) if payload.is_empty() => Ok(Avro(value)),
            Ok(_) => Err(misfit(id, format_args!("{} bytes follow the Avro value", payload.len()))),
            Err(error) => Err(misfit(id, describe(&error, std::any::type_name::<T>()))),
        }
    }
}

/// The library's own texts quote the value.
#[cold]
fn describe(error: &apache_avro::Error, target: &str) -> String {
    match error.details() {
        Details::GetField(name) => format!("the field `{name}` is missing and has no default"),
        _ => format!("the bytes are not Avro, or do not fit `{target}`"),
    }
}

impl<T: DeserializeOwned> Resolver<T> {
    /// By way of the type's own encoding, so that serde sees the same whoever wrote the value.
    #[inline(never)]
    fn resolve(&self, other: &apache_avro::Schema, payload: &mut &[u8]) -> AvroResult<T> {
        let reader = GenericDatumReader::builder(other).reader_schema(self.own.parsed).build()?;
        let bytes = self.own.writer.write_value_to_vec(reader.read_value(payload)?)?;
        self.own.reader.read_deser(&mut &bytes[..])
    }
}

/// The writer's schema with its references written out, in the terms of the reader's.
fn adapt(schema: &Registered, own: &Own) -> Result<apache_avro::Schema, BoxError> {
    let (mut whole, references) =
        apache_avro::Schema::parse_str_with_list(&schema.text, &schema.references)?;
    whole.denormalize(&references)?;
    let (mut theirs, mut ours) = (serde_json::to_value(&whole)?, serde_json::to_value(own.parsed)?);
    let (mut records, mut distorted) = (Vec::new(), None);
    visit(&mut ours, &mut |record| records.extend(record.get("fields").map(|_| record.clone())));
    visit(&mut theirs, &mut |record| {
        let Some(known) = records.iter().find(|known| goes_by(known, &record["name"])) else {
            return;
        };
        let fields = record.get_mut("fields").and_then(Value::as_array_mut);
        for field in fields.into_iter().flatten() {
            let ours = || known["fields"].as_array().into_iter().flatten();
            let same = ours().find(|own| own["name"] == field["name"]);
            let Some(own) = same.or_else(|| ours().find(|own| goes_by(own, &field["name"]))) else {
                continue;
            };
            if would_distort(&field["type"], &own["type"]) {
                distorted = Some(format!("the field {} would not keep its value", own["name"]));
            }
            // The library heeds no alias, and will not read a timestamp as the number that it is.
            field["name"] = own["name"].clone();
            if !own["type"].to_string().contains("logicalType") {
                visit(&mut field["type"], &mut |inner| {
                    _ = inner.as_object_mut().map(|it| it.remove("logicalType"))
                });
            }
        }
    });
    distorted.map_or(Ok(()), Err)?;
    Ok(apache_avro::Schema::parse(theirs)?)
}

/// The library reads a decimal at any scale, and a double as a float.
fn would_distort(theirs: &Value, ours: &Value) -> bool {
    fn leaves(of: &Value) -> Vec<&Value> {
        match (of.as_array(), of.get("items").or(of.get("values"))) {
            (Some(union), _) => union.iter().flat_map(leaves).collect(),
            (_, Some(inner)) => leaves(inner),
            _ => vec![of],
        }
    }
    let (theirs, ours) = (leaves(theirs), leaves(ours));
    let has = |all: &[&Value], name: &str| all.iter().any(|leaf| *leaf == name);
    let scale = |all: &[&Value]| all.iter().find_map(|leaf| leaf.get("scale")?.as_u64());
    (has(&theirs, "double") && has(&ours, "float") && !has(&ours, "double"))
        || scale(&theirs).zip(scale(&ours)).is_some_and(|(theirs, ours)| theirs != ours)
}

fn goes_by(named: &Value, name: &Value) -> bool {
    let last = |name: &Value| Some(name.as_str()?.rsplit('.').next()?.to_owned());
    let aliases = named["aliases"].as_array().into_iter().flatten();
    aliases.chain([&named["name"]]).any(|own| last(own).is_some() && last(own) == last(name))
}

/// Visits every object in a schema.
fn visit(json: &mut Value, visitor: &mut dyn FnMut(&mut Value)) {
    if json.is_object() {
        visitor(json);
    }
    match json {
        Value::Object(members) => members.values_mut().for_each(|inner| visit(inner, visitor)),
        Value::Array(items) => items.iter_mut().for_each(|inner| visit(inner, visitor)),
        _ => {}
    }
}
