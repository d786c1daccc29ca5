//! Handlers that each use one of dekaf's features, and do what `json` does.

use dekaf::prelude::*;
use dekaf::{BoxFuture, Call, Layer};

use crate::meter::{Order, count};

pub(crate) struct Shared;

#[dekaf::handler]
pub(crate) async fn extractors(
    Json(order): Json<Order>,
    key: Key<&str>,
    text: &str,
    record: Record<'_>,
) {
    count((order, key, text, record.timestamp(), record.headers().get("header-0")));
}

#[dekaf::handler]
pub(crate) async fn state(Json(order): Json<Order>, _: State<Shared>) {
    count(order);
}

#[dekaf::handler]
pub(crate) async fn cancel(Json(order): Json<Order>, _: Cancel) {
    count(order);
}

#[dekaf::handler]
pub(crate) async fn scope(Json(order): Json<Order>, _: &mut Shared) {
    count(order);
}

impl Scope for Shared {
    async fn open(_: Context<'_>) -> Result<Self, BoxError> {
        Ok(Self)
    }

    async fn finish(self, _: &Outcome) -> Result<(), BoxError> {
        Ok(())
    }
}

impl Layer for Shared {
    fn call<'a>(&'a self, call: Call<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async { call.run().await })
    }
}
