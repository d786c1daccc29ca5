//! Consumers inside an axum server, which owns the signals and shuts them down.
//!
//! It runs on an embedded broker until Ctrl-C:
//! `curl -d hello 127.0.0.1:3000/events`, then `curl 127.0.0.1:3000/count`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};
use dekaf::prelude::*;

type Seen = Arc<AtomicU64>;

#[consumer(topics = ["events"], group = "counter")]
async fn count(_: &[u8], State(seen): State<Seen>) {
    seen.fetch_add(1, Ordering::Relaxed);
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let seen = Seen::default();
    let consumers = dekaf::run().brokers("embedded").state(seen.clone()).start().await?;
    let broker = consumers.embedded_broker().expect("the brokers are embedded");

    let probed = consumers.clone();
    let readiness = async move || match probed.status().is_ready() {
        true => StatusCode::OK,
        false => StatusCode::SERVICE_UNAVAILABLE,
    };
    let app = Router::new()
        .route("/events", post(async move |body: String| broker.send("events", body).await))
        .route("/count", get(async move || seen.load(Ordering::Relaxed).to_string()))
        .route("/ready", get(readiness));

    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    println!("listening on http://{}", listener.local_addr()?);
    let watched = consumers.clone();
    let ending = async move {
        tokio::select! {
            _ = tokio::signal::ctrl_c() => {}
            _ = watched.wait() => {}
        }
    };
    axum::serve(listener, app).with_graceful_shutdown(ending).await?;
    Ok(consumers.shutdown().await?)
}
