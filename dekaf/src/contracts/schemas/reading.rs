//! From the id in a frame to what decodes its payload, with as few questions as can be.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, ready};
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::{Registered, Schemas, insert_bounded};
use crate::contracts::context::Context;
use crate::contracts::extract::Rejection;
use crate::contracts::layer::BoxFuture;

const SLOTS: usize = 8;
const MOST_KNOWN: usize = 1_000;
const MOST_UNKNOWN: usize = 10_000;
/// After an id that the registry does not have, the next question waits this long.
const AFTER_MISS: Duration = Duration::from_millis(50);
/// After a failure, the registry is left alone this long.
const AFTER_FAILURE: Duration = Duration::from_millis(500);
const UNKNOWN_FOR: Duration = Duration::from_secs(60);

/// Decodes into a `T` what was written with one schema.
pub(super) trait Reader<T>: Any + Send + Sync + Sized {
    const KIND: &'static str;

    fn new(schema: &Registered) -> Result<Self, String>;

    /// Its errors never quote the payload.
    fn read(&self, payload: &[u8], id: u32) -> Result<T, Rejection>;
}

type AnyReader = Arc<dyn Any + Send + Sync>;
type Key = (u64, u32, TypeId);

/// By the id's last bits.
type Recent = [Vec<(Key, Rc<AnyReader>)>; SLOTS];

thread_local! {
    /// A shared cache, or a shared count, would cost more than a small record's decoding.
    static RECENT: RefCell<Recent> = const { RefCell::new([const { Vec::new() }; SLOTS]) };
}

pub(super) struct Lookups {
    /// Tells it from those of other registries.
    serial: u64,
    readers: Mutex<HashMap<(u32, TypeId), Result<AnyReader, String>>>,
    /// When the registry was last asked for each, and did not have it.
    unknown: Mutex<HashMap<u32, SystemTime>>,
    /// One question at a time: when the next may be put, and why the last failed.
    turn: tokio::sync::Mutex<(Instant, Option<String>)>,
}

impl Lookups {
    pub(super) fn new() -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let (serial, (readers, unknown)) =
            (SERIAL.fetch_add(1, Ordering::Relaxed), Default::default());
        Self { serial, readers, unknown, turn: (Instant::now(), None).into() }
    }
}

/// Decodes framed bytes. It is no `async fn`, each of which would copy the value once more.
#[inline]
pub(super) fn read<'r, T: 'static, R: Reader<T>>(
    bytes: &'r [u8],
    context: Context<'r>,
) -> impl Future<Output = Result<T, Rejection>> + Send {
    let mut asking = None;
    poll_fn(
        #[inline(always)]
        move |cx| {
            let (Some(schemas), Some((&[0, a, b, c, d], payload))) =
                (context.surroundings.schemas, bytes.split_first_chunk())
            else {
                return Poll::Ready(Err(unframed(context)));
            };
            let id = u32::from_be_bytes([a, b, c, d]);
            let key = (schemas.lookups.serial, id, TypeId::of::<R>());
            let recent = |all: &Recent| {
                Some(all[id as usize % SLOTS].iter().find(|it| it.0 == key)?.1.clone())
            };
            let reader = match RECENT.with_borrow(recent) {
                Some(reader) => reader,
                None => {
                    let ask = || -> BoxFuture<'r, _> {
                        Box::pin(schemas.reader::<T, R>(id, context.records[0].timestamp()))
                    };
                    remember(key, ready!(asking.get_or_insert_with(ask).as_mut().poll(cx))?)
                }
            };
            let reader: &R = reader.downcast_ref().expect("its type is in its key");
            Poll::Ready(reader.read(payload, id))
        },
    )
}

#[cold]
fn unframed(context: Context<'_>) -> Rejection {
    match context.surroundings.schemas {
        Some(_) => Rejection::hopeless("it does not begin with a schema registry's frame"),
        None => Rejection::unavailable("its consumer needs a `schema_registry.url`"),
    }
}

#[cold]
pub(super) fn misfit(id: u32, why: impl std::fmt::Display) -> Rejection {
    Rejection::hopeless(format!("under schema {id}, {why}"))
}

#[cold]
fn remember(key: Key, reader: AnyReader) -> Rc<AnyReader> {
    RECENT.with_borrow_mut(|all| {
        let slot = &mut all[key.1 as usize % SLOTS];
        slot.truncate(3);
        slot.insert_mut(0, (key, Rc::new(reader))).1.clone()
    })
}

impl Schemas {
    async fn reader<T, R: Reader<T>>(
        &self,
        id: u32,
        written: Option<SystemTime>,
    ) -> Result<AnyReader, Rejection> {
        let (Lookups { readers, unknown, turn, .. }, key) =
            (&self.lookups, (id, TypeId::of::<R>()));
        let no_such = || format!("the schema registry has no schema with id {id}");
        // The id may have been given out since, but not to a record that is older than the miss.
        let is_unknown = |asked: &SystemTime| {
            written.is_none_or(|written| written < *asked)
                && asked.elapsed().is_ok_and(|age| age < UNKNOWN_FOR)
        };
        let known = || {
            let found = readers.lock().get(&key).cloned();
            found
                .or_else(|| unknown.lock().get(&id).is_some_and(is_unknown).then(|| Err(no_such())))
        };
        if let Some(found) = known() {
            return found.map_err(Rejection::hopeless);
        }
        let mut turn = turn.lock().await;
        match (known(), &*turn) {
            (Some(found), _) => return found.map_err(Rejection::hopeless),
            (None, (next, Some(failure))) if Instant::now() < *next => {
                return Err(Rejection::unavailable(failure.clone()));
            }
            (None, (next, _)) => sleep_until(*next).await,
        }
        let asked = SystemTime::now();
        let found = match self.registry.fetch(id).await {
            Err(failure) => {
                *turn = (Instant::now() + AFTER_FAILURE, Some(failure.clone()));
                return Err(Rejection::unavailable(failure));
            }
            Ok(None) => {
                *turn = (Instant::now() + AFTER_MISS, None);
                insert_bounded(&mut unknown.lock(), MOST_UNKNOWN, id, asked);
                return Err(Rejection::hopeless(no_such()));
            }
            Ok(Some(schema)) if schema.kind != R::KIND => {
                Err(format!("schema {id} is of type {:.20} and not {}", schema.kind, R::KIND))
            }
            Ok(Some(schema)) => match R::new(&schema) {
                Ok(reader) => Ok(Arc::new(reader) as AnyReader),
                Err(why) => Err(format!(
                    "schema {id} cannot be read as `{}`: {why}",
                    std::any::type_name::<T>()
                )),
            },
        };
        insert_bounded(&mut readers.lock(), MOST_KNOWN, key, found.clone());
        found.map_err(Rejection::hopeless)
    }
}
