use std::marker::PhantomData;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use integer_encoding::VarInt;
use prost::Message;
use prost_types::FileDescriptorProto;

use super::reading::{Reader, misfit, read};
use super::{BLANK_FRAME, Registered, Schema, once_for};
use crate::contracts::context::{Context, Needs};
use crate::contracts::decode::Decode;
use crate::contracts::extract::Rejection;
use crate::contracts::publish::encode::Encode;
use crate::words::error::BoxError;

const DEEPEST_IMPORT: usize = 32;

/// Says where a prost message is defined, which is what a schema registry keeps.
pub trait ProtoSchema: Message + Default + 'static {
    /// Its full name, such as `shop.Order.Line`. A record of any other message is not decoded.
    const NAME: &'static str;
    /// The text of its `.proto` file.
    const FILE: &'static str;
    /// The name and the text of each file that is imported, directly or not, but for those under
    /// `google/protobuf`.
    const IMPORTS: &'static [(&'static str, &'static str)] = &[];
}

/// A key or a value in Protobuf, with its schema in the `[schema_registry]`.
///
/// ```
/// # use dekaf::prelude::*;
/// #[derive(prost::Message)] // usually written by prost-build
/// struct Order { #[prost(int64, tag = "1")] cents: i64 }
///
/// impl dekaf::ProtoSchema for Order {
///     const NAME: &str = "shop.Order";
///     const FILE: &str = r#"syntax = "proto3"; package shop; message Order { int64 cents = 1; }"#;
/// }
///
/// #[consumer(topics = ["orders"], group = "billing", dlq)]
/// async fn bill(Proto(order): Proto<Order>) {}
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Proto<T>(pub T);

impl<T> std::ops::Deref for Proto<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// The type's schema, and the path of its message.
fn own<T: ProtoSchema>() -> &'static Result<(Schema, Vec<u8>), String> {
    once_for::<T, _>(0, || {
        Ok((with_imports(T::FILE, T::IMPORTS, 0)?, path_to(T::NAME, &parse(T::FILE)?)?))
    })
}

fn with_imports(text: &str, files: &[(&str, &str)], depth: usize) -> Result<Schema, String> {
    let import = |name: String| match files.iter().find(|(known, _)| *known == name) {
        _ if depth == DEEPEST_IMPORT => Err(format!("{name} imports itself")),
        Some((_, text)) => Ok((name, with_imports(text, files, depth + 1)?)),
        None => Err(format!("{name} is imported, and is not among `IMPORTS`")),
    };
    let names =
        parse(text)?.dependency.into_iter().filter(|name| !name.starts_with("google/protobuf/"));
    Ok(Schema {
        kind: "PROTOBUF",
        text: text.into(),
        imports: names.map(import).collect::<Result<_, _>>()?,
    })
}

/// Some clients register a descriptor in base64, and some registries give it back as it came.
fn parse(text: &str) -> Result<FileDescriptorProto, String> {
    match BASE64.decode(text) {
        Ok(descriptor) => {
            FileDescriptorProto::decode(&*descriptor).map_err(|error| error.to_string())
        }
        Err(_) => protox_parse::parse("schema.proto", text)
            .map_err(|error| format!("it is not Protobuf: {error}")),
    }
}

/// What follows the id in a frame: the message's index in its file, and in each around it.
fn path_to(name: &str, file: &FileDescriptorProto) -> Result<Vec<u8>, String> {
    let missing = || format!("it has no message `{name}`");
    let within = match file.package() {
        "" => Some(name),
        package => name.strip_prefix(package).and_then(|rest| rest.strip_prefix('.')),
    };
    let (mut messages, mut indices) = (&file.message_type, Vec::new());
    for part in within.ok_or_else(missing)?.split('.') {
        let index =
            messages.iter().position(|message| message.name() == part).ok_or_else(missing)?;
        messages = &messages[index].nested_type;
        indices.push(index as i32);
    }
    let counted = [indices.len() as i32].into_iter().chain(indices.iter().copied());
    Ok(if indices == [0] { vec![0] } else { counted.flat_map(VarInt::encode_var_vec).collect() })
}

impl<T: ProtoSchema> Encode for Proto<T> {
    fn encode(&self, out: &mut Vec<u8>) -> Result<(), BoxError> {
        let (_, path) =
            own::<T>().as_ref().map_err(|why| format!("the `FILE` of {}: {why}", T::NAME))?;
        out.extend(BLANK_FRAME.iter().chain(path));
        Ok(self.0.encode(out)?)
    }

    fn schema(&self) -> Option<&'static Schema> {
        own::<T>().as_ref().ok().map(|(schema, _)| schema)
    }
}

impl<'r, T: ProtoSchema> Decode<'r> for Proto<T> {
    #[inline]
    fn decode(
        bytes: &'r [u8],
        context: Context<'r>,
    ) -> impl Future<Output = Result<Self, Rejection>> + Send {
        read::<Self, Path<T>>(bytes, context)
    }

    fn needs(needs: &mut Needs) {
        needs.schemas = true;
    }
}

/// Where one schema has the message.
struct Path<T>(Vec<u8>, PhantomData<fn() -> T>);

impl<T: ProtoSchema> Reader<Proto<T>> for Path<T> {
    const KIND: &'static str = "PROTOBUF";

    fn new(schema: &Registered) -> Result<Self, String> {
        Ok(Self(path_to(T::NAME, &parse(&schema.text)?)?, PhantomData))
    }

    #[inline(always)]
    fn read(&self, payload: &[u8], id: u32) -> Result<Proto<T>, Rejection> {
        let body = match (&self.0[..], payload) {
            // The first message's path has a short form and a long one.
            ([0], [0, body @ ..] | [2, 0, body @ ..]) => Some(body),
            (path, _) => payload.strip_prefix(path),
        };
        let body = body
            .ok_or_else(|| misfit(id, format_args!("it is another message than `{}`", T::NAME)))?;
        T::decode(body).map(Proto).map_err(|error| misfit(id, error))
    }
}
