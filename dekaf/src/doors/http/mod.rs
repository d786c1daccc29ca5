//! Probes, metrics and the status, over HTTP. Nothing here changes anything.

mod board;

use std::net::{SocketAddr, TcpListener};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{Html, IntoResponse};
use axum::routing::get;
pub(super) use board::Board;
use tracing::{error, info};

use super::handle::Handle;
use crate::words::error::Error;
use crate::words::text::unique_id;

impl Handle {
    /// The status page at `/`, with `/status`, `/metrics`, `/livez` and `/readyz`, to mount in
    /// your own server.
    ///
    /// ```no_run
    /// # async fn serve() -> Result<(), dekaf::Error> {
    /// let consumers = dekaf::run().start().await?;
    /// let app: axum::Router = axum::Router::new().nest("/kafka", consumers.router());
    /// # Ok(())
    /// # }
    /// ```
    pub fn router<S: Clone + Send + Sync + 'static>(&self) -> Router<S> {
        Router::new()
            .route("/", get(page))
            .route("/status", get(status))
            .route("/metrics", get(metrics))
            .route("/livez", get(livez))
            .route("/readyz", get(readyz))
            .with_state(self.clone())
    }

    /// Where `[http] listen` is served, if it is set. It tells the port that `0` became.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.board.address
    }

    /// Serves from dekaf's own thread, so that probes are answered whatever the handlers do.
    pub(super) fn serve(&self, listener: TcpListener) {
        let router = self.router();
        self.board.address.inspect(|address| info!("the status page is at http://{address}/"));
        self.service.supervising.spawn(async move {
            let serving =
                async { axum::serve(tokio::net::TcpListener::from_std(listener)?, router).await };
            if let Err(error) = serving.await {
                error!("the HTTP server has failed: {error}");
            }
        });
    }
}

pub(super) fn bind(address: SocketAddr) -> Result<TcpListener, Error> {
    let listener = TcpListener::bind(address).and_then(|it| it.set_nonblocking(true).map(|()| it));
    listener.map_err(|error| {
        Error::config(format!("`http.listen`: cannot listen on {address}: {error}"))
    })
}

async fn page() -> impl IntoResponse {
    let nonce = unique_id();
    let policy = format!(
        "default-src 'none'; connect-src 'self'; style-src 'unsafe-inline'; script-src 'nonce-{nonce}'"
    );
    let (markup, script) = (include_str!("page.html"), include_str!("page.js"));
    (
        [(CONTENT_SECURITY_POLICY, policy)],
        Html(format!("{markup}<script nonce=\"{nonce}\">\n{script}</script>\n")),
    )
}

async fn status(State(handle): State<Handle>) -> impl IntoResponse {
    let headers = [
        (CONTENT_TYPE, "application/json"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, handle.board.json(&handle.status()).to_string())
}

async fn metrics(State(handle): State<Handle>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], handle.board.metrics())
}

async fn livez(State(handle): State<Handle>) -> impl IntoResponse {
    verdict(handle.status().dead.map(String::from))
}

async fn readyz(State(handle): State<Handle>) -> impl IntoResponse {
    verdict(handle.status().why_unready())
}

fn verdict(objection: Option<String>) -> (StatusCode, String) {
    objection.map_or((StatusCode::OK, "ok\n".into()), |why| {
        (StatusCode::SERVICE_UNAVAILABLE, why + "\n")
    })
}
