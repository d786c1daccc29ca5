//! Keys and values with a schema in a registry, in Confluent's framing: a zero byte, the schema's
//! id in four bytes, and the payload.
#![cfg_attr(not(all(feature = "avro", feature = "protobuf")), allow(dead_code))]

#[cfg(feature = "avro")]
pub(crate) mod avro;
#[cfg(feature = "avro")]
mod evolution;
#[cfg(feature = "schema-registry")]
mod json;
#[cfg(feature = "protobuf")]
pub(crate) mod proto;
mod reading;

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::sync::Arc;

use dekaf_wire::produce::{Field, Records, Refusal, Shipment};
use foldhash::HashMap;
use parking_lot::Mutex;

use self::reading::Lookups;
use super::layer::BoxFuture;
use super::publish::outputs::Blank;

/// A frame whose id is yet to be filled in.
const BLANK_FRAME: [u8; 5] = [0; 5];
const MOST_SUBJECTS: usize = 10_000;

/// A schema of the program's own, which records are written with.
#[doc(hidden)]
pub struct Schema {
    /// As the registry names it.
    pub(crate) kind: &'static str,
    pub(crate) text: String,
    pub(crate) imports: Vec<(String, Schema)>,
}

/// A schema that a registry holds.
#[derive(Clone)]
pub(crate) struct Registered {
    pub kind: String,
    pub text: String,
    /// The texts of all those that it refers to.
    pub references: Vec<String>,
}

/// Its errors are outages, for which no record is to blame.
pub(crate) trait Registry: Send + Sync {
    /// `None` if the registry is certain that it has no such id.
    fn fetch(&self, id: u32) -> BoxFuture<'_, Result<Option<Registered>, String>>;

    fn register<'a>(
        &'a self,
        subject: &'a str,
        schema: &'a Schema,
    ) -> BoxFuture<'a, Result<u32, String>>;
}

/// A registry, and what is known of it.
pub(crate) struct Schemas {
    registry: Arc<dyn Registry>,
    /// By subject, and the address of the schema.
    ids: Mutex<HashMap<(String, usize), u32>>,
    lookups: Lookups,
}

impl Blank {
    fn subject(&self, records: &Records) -> (String, usize) {
        let part = if self.field == Field::Key { "key" } else { "value" };
        (
            format!("{}-{part}", records.get(self.index).topic),
            std::ptr::from_ref(self.schema).addr(),
        )
    }
}

impl Schemas {
    pub(crate) fn new(registry: Arc<dyn Registry>) -> Self {
        Self { registry, ids: Mutex::default(), lookups: Lookups::new() }
    }

    /// Fills in the ids, up to the first blank whose id is not known, and gives that one's place.
    pub(crate) fn fill(&self, shipment: &Shipment, blanks: &[Blank]) -> Option<usize> {
        shipment.with_records(|records| {
            // The last key and the last value, since most are like the one before.
            let mut last: [Option<(&Blank, u32)>; 2] = [None; 2];
            for (at, blank) in blanks.iter().enumerate() {
                let is_alike = |(other, _): &(&Blank, u32)| {
                    std::ptr::eq(other.schema, blank.schema)
                        && std::ptr::eq(
                            records.get(other.index).topic,
                            records.get(blank.index).topic,
                        )
                };
                let known = last[blank.field as usize].filter(is_alike).map(|(_, id)| id);
                let Some(id) =
                    known.or_else(|| self.ids.lock().get(&blank.subject(records)).copied())
                else {
                    return Some(at);
                };
                last[blank.field as usize] = Some((blank, id));
                if let Some(place) =
                    records.field_mut(blank.index, blank.field).and_then(|it| it.get_mut(1..5))
                {
                    place.copy_from_slice(&id.to_be_bytes());
                }
            }
            None
        })
    }
}

/// Fills in every id, and asks the registry for those that are not known.
pub(crate) async fn complete(
    schemas: Option<&Schemas>,
    shipment: &Shipment,
    mut blanks: &[Blank],
) -> Result<(), Arc<Refusal>> {
    while let Some(at) = schemas.map_or(blanks.first().map(|_| 0), |it| it.fill(shipment, blanks)) {
        blanks = &blanks[at..];
        let Blank { index, schema, .. } = blanks[0];
        let (topic, subject) =
            shipment.with_records(|all| (all.get(index).topic.into(), blanks[0].subject(all)));
        let refuse = |why| Arc::new(Refusal { topic, error: dekaf_wire::Error::Hindered(why) });
        let Some(Schemas { registry, ids, .. }) = schemas else {
            return Err(refuse(
                "it has a schema, so its consumer needs a `schema_registry.url`".into(),
            ));
        };
        let id = registry.register(&subject.0, schema).await.map_err(refuse)?;
        insert_bounded(&mut ids.lock(), MOST_SUBJECTS, subject, id);
    }
    Ok(())
}

/// A cache that is full begins anew, which costs one more question for each entry in use.
fn insert_bounded<K: Eq + std::hash::Hash, V>(
    cache: &mut HashMap<K, V>,
    most: usize,
    key: K,
    value: V,
) {
    if cache.len() >= most {
        cache.clear();
    }
    cache.insert(key, value);
}

/// What a `static` would be if it could be generic: one value for each `T` and each `variant`.
fn once_for<T: 'static, V: Any + Send + Sync>(
    variant: usize,
    make: impl FnOnce() -> V,
) -> &'static V {
    type Known = HashMap<(TypeId, usize), &'static (dyn Any + Send + Sync)>;
    static ALL: Mutex<Option<Known>> = Mutex::new(None);
    thread_local!(static OWN: RefCell<Known> = RefCell::default());
    let key = (TypeId::of::<(T, V)>(), variant);
    let found = OWN.with_borrow(|own| own.get(&key).copied()).unwrap_or_else(|| {
        let found = *ALL
            .lock()
            .get_or_insert_default()
            .entry(key)
            .or_insert_with(|| Box::leak(Box::new(make())));
        OWN.with_borrow_mut(|own| own.insert(key, found));
        found
    });
    found.downcast_ref().expect("its type is in its key")
}
