//! Carries the machine's requests to the brokers, and their answers back.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::{sleep_until, timeout};

use super::machine::{Machine, Request, Response};
use super::shipment::Shipment;
use crate::connection::{ANSWER_LIMIT, Connection, Connector};
use crate::error::Error;

type Landed = ((Arc<str>, Request), Result<(Response, Connection), Error>);

pub(super) struct Driver {
    pub machine: Machine,
    connector: Connector,
    idle: HashMap<Arc<str>, Vec<Connection>>,
    flights: JoinSet<Landed>,
}

impl Driver {
    pub(super) fn new(machine: Machine, connector: Connector) -> Self {
        Self { machine, connector, idle: HashMap::new(), flights: JoinSet::new() }
    }

    /// Sends what is due, and gives the time by which to do so again.
    pub(super) fn launch(&mut self) -> Option<Instant> {
        let (requests, alarm) = self.machine.poll(Instant::now());
        for ask in requests {
            let (connector, idle) = (self.connector.clone(), self.idle.get_mut(&ask.0));
            let connection = idle.and_then(Vec::pop);
            self.flights.spawn(async move {
                let answer = exchange(&connector, connection, &ask).await;
                (ask, answer)
            });
        }
        alarm
    }

    /// Waits for an answer or for `alarm`. It loses nothing if it is dropped.
    pub(super) async fn land(&mut self, alarm: Option<Instant>) {
        let far = || Instant::now() + Duration::from_secs(3_600);
        let (ask, answer) = tokio::select! {
            biased;
            Some(Ok(landed)) = self.flights.join_next() => landed,
            () = sleep_until(alarm.unwrap_or_else(far).into()) => return,
        };
        let idle = self.idle.entry(ask.0.clone()).or_default();
        let answer = answer.map(|(response, connection)| {
            idle.push(connection);
            response
        });
        self.machine.answer(&ask, answer, Instant::now());
    }
}

async fn exchange(
    connector: &Connector,
    idle: Option<Connection>,
    (address, request): &(Arc<str>, Request),
) -> Result<(Response, Connection), Error> {
    let wait = match request {
        Request::Produce(_) => connector.config().replication_timeout,
        _ => Duration::ZERO,
    };
    let exchanging = async {
        let mut to = match idle {
            Some(connection) => connection,
            None => connector.connect(address).await?,
        };
        let response = match request {
            Request::Metadata(it) => Response::Metadata(to.send(it, 7..=12, wait).await?.0),
            Request::Identity(it) => Response::Identity(to.send(it, 0..=4, wait).await?.0),
            Request::Produce(it) => Response::Produce(to.send(it, 7..=9, wait).await?.0),
        };
        Ok((response, to))
    };
    let late = |_| Error::Timeout(format!("a request to {address}"));
    timeout(ANSWER_LIMIT + wait, exchanging).await.map_err(late)?
}

/// Writes shipments. It holds as many as it is given, so bounding them is the caller's work.
#[derive(Debug)]
pub struct Writer(UnboundedSender<(Arc<Shipment>, Option<Vec<usize>>)>);

impl Writer {
    /// The future does the work, on a tokio runtime, and ends when the writer is dropped.
    pub fn new(connector: Connector) -> (Self, impl Future<Output = ()> + Send + 'static) {
        let (sender, mut inbox) = unbounded_channel();
        let mut driver = Driver::new(Machine::new(connector.config().clone()), connector);
        let driving = async move {
            let mut arrivals = Vec::new();
            loop {
                let alarm = driver.launch();
                tokio::select! {
                    () = driver.land(alarm) => {}
                    count = inbox.recv_many(&mut arrivals, 1_024) => if count == 0 { return },
                }
                let now = Instant::now();
                arrivals.drain(..).for_each(|(it, some)| driver.machine.take(&it, some, now));
            }
        };
        (Self(sender), driving)
    }

    /// Puts its records behind all that were sent before. It never blocks.
    pub fn send(&self, shipment: Arc<Shipment>) {
        _ = self.0.send((shipment, None));
    }

    /// Likewise for the records with these indices.
    pub fn send_only(&self, shipment: Arc<Shipment>, indices: Vec<usize>) {
        _ = self.0.send((shipment, Some(indices)));
    }
}
