//! A consumer's way out to its cluster, for all that it writes outside a transaction.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use dekaf_wire::produce::{Shipment, Writer};
use parking_lot::Mutex;
use tracing::error;

use super::requests::Requests;
use crate::clients::rdkafka::Cluster;
use crate::clients::{direct, schema_registry};
use crate::contracts::config::settings::Settings;
use crate::contracts::copy::Outgoing;
use crate::contracts::layer::BoxFuture;
use crate::contracts::publish::message::Message;
use crate::contracts::publish::outputs::{Backlog, Blank, Packing, Sent};
use crate::contracts::publish::producer::{Sink, refused};
use crate::contracts::schemas::{self, Schemas};
use crate::runtime::plan::EMBEDDED_PARTITIONS;
use crate::words::error::{Error, ErrorKind};
use crate::words::record::OwnedRecord;

const ASK_AGAIN: Duration = Duration::from_secs(1);

/// The records that one shipment has for one topic.
struct Departure {
    shipment: Arc<Shipment>,
    indices: Vec<usize>,
    blanks: Vec<Blank>,
}

pub(crate) struct Outlet {
    pub(super) cluster: Arc<Cluster>,
    /// Or why dekaf's own client cannot serve.
    pub writer: Result<Writer, Error>,
    pub schemas: Option<Schemas>,
    /// What calls have published.
    pub backlog: Arc<Backlog>,
    /// What has been published outside any call.
    pub loose: Arc<Backlog>,
    pub(super) requests: Requests,
    /// By topic. The first waits for the schema registry, and the others must not overtake it.
    departures: Mutex<HashMap<String, VecDeque<Arc<Departure>>>>,
    runtime: tokio::runtime::Handle,
}

impl Outlet {
    pub(crate) fn new(
        settings: &Settings,
        cluster: Arc<Cluster>,
        runtime: tokio::runtime::Handle,
    ) -> Result<Arc<Self>, Error> {
        let schemas =
            schema_registry::open(settings).map_err(|error| error.within(settings.title()))?;
        let (writer, (backlog, loose, requests, departures)) =
            (direct::writer(&cluster), Default::default());
        Ok(Arc::new(Self {
            cluster,
            writer,
            schemas,
            backlog,
            loose,
            requests,
            departures,
            runtime,
        }))
    }

    /// Succeeds only once every in-sync replica has the record.
    pub(crate) async fn write(self: &Arc<Self>, record: Outgoing<'_>) -> Result<(), Error> {
        let mut packing = Packing::default();
        packing.add_copy(record);
        let sent = packing.seal(&self.backlog, false);
        self.clone().ship(&sent, None);
        sent.shipment.stored(0..1).await.map_err(|(_, refusal)| refused(&refusal))
    }

    pub(super) fn send_one(self: &Arc<Self>, message: &Message) -> Result<Arc<Sent>, Error> {
        self.writer.as_ref().map_err(Error::clone)?;
        if self.loose.is_full() {
            let text = "a record was not published: 32 MiB are waiting for Kafka already";
            return Err(Error::new(ErrorKind::Rejected, text));
        }
        let mut packing = Packing::default();
        packing.add(message);
        let sent = packing.seal(&self.loose, false);
        self.clone().ship(&sent, None);
        Ok(sent)
    }

    pub(super) fn create_embedded_topics(&self, shipment: &Shipment) {
        if self.cluster.connection().is_embedded() {
            shipment.with_records(|records| {
                records
                    .topics()
                    .for_each(|topic| _ = self.cluster.create_embedded(topic, EMBEDDED_PARTITIONS));
            });
        }
    }

    fn depart(&self, shipment: Arc<Shipment>, only: Option<Vec<usize>>) {
        self.create_embedded_topics(&shipment);
        match (&self.writer, only) {
            (Ok(writer), None) => writer.send(shipment),
            (Ok(writer), Some(indices)) => writer.send_only(shipment, indices),
            // Start-up has refused a consumer that could come here.
            (Err(_), _) => {}
        }
    }

    async fn depart_in_turn(self: Arc<Self>, topic: String, mut next: Arc<Departure>) {
        loop {
            let completed =
                schemas::complete(self.schemas.as_ref(), &next.shipment, &next.blanks).await;
            {
                let mut departures = self.departures.lock();
                let Some(line) = departures.get_mut(&topic) else { return };
                match &completed {
                    Ok(()) => self.depart(
                        next.shipment.clone(),
                        line.pop_front().map(|it| it.indices.clone()),
                    ),
                    Err(refusal) => line.retain(|it| {
                        it.shipment.hinder(refusal);
                        !it.shipment.open_among(&it.indices).is_empty()
                    }),
                }
                let Some(front) = line.front() else { return drop(departures.remove(&topic)) };
                next = front.clone();
            }
            if completed.is_err() {
                tokio::time::sleep(ASK_AGAIN).await;
            }
        }
    }
}

impl Departure {
    fn by_topic(sent: &Sent, only: Option<Vec<usize>>) -> BTreeMap<String, Self> {
        let (mut all, blanks) = (BTreeMap::new(), sent.blanks.as_deref().unwrap_or_default());
        sent.shipment.with_records(|records| {
            for index in only.unwrap_or_else(|| (0..sent.count).collect()) {
                let new = || Self {
                    shipment: sent.shipment.clone(),
                    indices: Vec::new(),
                    blanks: Vec::new(),
                };
                let own = all.entry(records.get(index).topic.into()).or_insert_with(new);
                let from = blanks.partition_point(|blank| blank.index < index);
                own.blanks.extend(blanks[from..].iter().take_while(|blank| blank.index == index));
                own.indices.push(index);
            }
        });
        all
    }
}

impl Sink for Outlet {
    fn ship(self: Arc<Self>, sent: &Sent, only: Option<Vec<usize>>) {
        let is_complete = |blanks: &[Blank]| {
            blanks.is_empty()
                || self.schemas.as_ref().is_some_and(|it| it.fill(&sent.shipment, blanks).is_none())
        };
        let is_whole = is_complete(sent.blanks.as_deref().unwrap_or_default());
        let mut departures = self.departures.lock();
        if is_whole && departures.is_empty() {
            return self.depart(sent.shipment.clone(), only);
        }
        for (topic, departure) in Departure::by_topic(sent, only) {
            match departures.get_mut(&topic) {
                Some(line) => line.push_back(departure.into()),
                None if is_complete(&departure.blanks) => {
                    self.depart(departure.shipment, Some(departure.indices))
                }
                None => {
                    let departure = Arc::new(departure);
                    departures.insert(topic.clone(), [departure.clone()].into());
                    self.runtime.spawn(self.clone().depart_in_turn(topic, departure));
                }
            }
        }
    }

    fn send_alone(self: Arc<Self>, message: &Message) -> Result<Arc<Shipment>, Error> {
        let sent = self.send_one(message)?;
        let shipment = sent.shipment.clone();
        self.runtime.spawn(async move {
            if let Err((_, refusal)) = sent.shipment.stored(0..1).await {
                error!("a record was not published: {}", refused(&refusal));
            }
            drop(sent);
        });
        Ok(shipment)
    }

    fn request(
        self: Arc<Self>,
        message: Message,
        reply_to: String,
    ) -> BoxFuture<'static, Result<OwnedRecord, Error>> {
        Box::pin(self.ask(message, reply_to))
    }

    fn backlog(&self) -> &Arc<Backlog> {
        &self.backlog
    }

    fn schemas(&self) -> Option<&Schemas> {
        self.schemas.as_ref()
    }
}
