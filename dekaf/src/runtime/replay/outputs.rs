//! Sees what a replayed call has published into Kafka, before its dead letters count as replayed.

use dekaf_wire::produce::Transactor;
use tokio::sync::Mutex;

use crate::contracts::publish::outputs::Outputs;
use crate::contracts::publish::producer::refused;
use crate::runtime::consumer::Consumer;
use crate::runtime::share::joining::failure;
use crate::words::error::Error;

/// Under `transactional` each call gets a transaction of its own, one after another.
pub(super) struct Courier(Option<Mutex<Desk>>);

struct Desk {
    transactor: Transactor,
    /// The last transaction was neither committed nor aborted.
    is_open: bool,
}

impl Courier {
    pub(super) fn new(consumer: &Consumer) -> Result<Self, Error> {
        let transactor = consumer.settings.transactional.then(|| consumer.transactor(0));
        Ok(Self(
            transactor.transpose()?.map(|transactor| Desk { transactor, is_open: false }.into()),
        ))
    }

    pub(super) async fn deliver(
        &self,
        consumer: &Consumer,
        outputs: &Outputs,
    ) -> Result<(), Error> {
        let Some(desk) = &self.0 else {
            let stored = outputs.stored().await.inspect_err(|_| outputs.withdraw());
            return stored.map_err(|refusal| refused(&refusal));
        };
        let shipments = consumer.outlet.shipments(vec![outputs]).await;
        let Desk { transactor, is_open } = &mut *desk.lock().await;
        if std::mem::replace(is_open, true) {
            transactor.reset().await.map_err(|error| failure(&error))?;
        }
        let result = match (transactor.write(&shipments).await, outputs.refusals().next()) {
            (Ok(()), None) if outputs.are_stored() => {
                transactor.commit().await.map_err(|error| failure(&error))
            }
            (Ok(()), None) => Err(Error::kafka("a record was not written")),
            (Ok(()), Some(refusal)) => Err(refused(&refusal)),
            (Err(error), _) => Err(failure(&error)),
        };
        *is_open = result.is_err() && transactor.reset().await.is_err();
        result
    }
}
