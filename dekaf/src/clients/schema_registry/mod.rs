//! Schema registries: one over HTTP, and one in memory beside the embedded broker.

#[cfg(feature = "schema-registry")]
mod http;

use std::sync::Arc;

use parking_lot::Mutex;

use crate::contracts::config::settings::Settings;
use crate::contracts::layer::BoxFuture;
use crate::contracts::schemas::{Registered, Registry, Schema, Schemas};
use crate::words::error::Error;

/// It connects to nothing yet.
pub(crate) fn open(settings: &Settings) -> Result<Option<Schemas>, Error> {
    match &settings.schema_registry.url {
        None => Ok(settings.connection.is_embedded().then(in_memory)),
        #[cfg(feature = "schema-registry")]
        Some(url) => {
            Ok(Some(Schemas::new(Arc::new(http::Http::new(url, &settings.schema_registry)?))))
        }
        #[cfg(not(feature = "schema-registry"))]
        Some(_) => Err(Error::config(
            "`schema_registry.url` needs dekaf's feature `avro`, `protobuf` or `schema-registry`",
        )),
    }
}

/// All of a process's are one, which holds only the program's own schemas and checks nothing.
pub(crate) fn in_memory() -> Schemas {
    Schemas::new(Arc::new(Memory))
}

struct Memory;

static KEPT: Mutex<Vec<Registered>> = Mutex::new(Vec::new());

impl Registry for Memory {
    fn fetch(&self, id: u32) -> BoxFuture<'_, Result<Option<Registered>, String>> {
        Box::pin(async move {
            Ok(id.checked_sub(1).and_then(|at| KEPT.lock().get(at as usize).cloned()))
        })
    }

    fn register<'a>(
        &'a self,
        _: &'a str,
        schema: &'a Schema,
    ) -> BoxFuture<'a, Result<u32, String>> {
        let mut kept = KEPT.lock();
        let at = kept.iter().position(|known| known.text == schema.text).unwrap_or_else(|| {
            let (kind, text) = (schema.kind.into(), schema.text.clone());
            kept.push(Registered { kind, text, references: Vec::new() });
            kept.len() - 1
        });
        Box::pin(async move { Ok(at as u32 + 1) })
    }
}
