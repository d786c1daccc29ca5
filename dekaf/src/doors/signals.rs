use std::io;
use std::sync::Arc;

use tracing::info;

use crate::runtime::service::Commons;
use crate::words::error::Error;

/// The first SIGTERM or SIGINT begins the shutdown, and the second cuts its drain short.
pub(super) async fn heed(commons: Arc<Commons>) {
    let heeding = async {
        let mut signals = Signals::listen()?;
        signals.next().await;
        info!("shutting down; a second signal cuts the drain short");
        commons.shutdown.cancel();
        signals.next().await;
        info!("cutting the drain short");
        commons.hurry.cancel();
        io::Result::Ok(())
    };
    if let Err(error) = heeding.await {
        commons.fail(Error::system("listen for signals", &error));
    }
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn listen() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn listen() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
