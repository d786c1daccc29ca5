//! Orders in Avro and Protobuf, decoded by dekaf or by the bare library.

use std::sync::{LazyLock, OnceLock};

use apache_avro::AvroSchema;
use apache_avro::reader::datum::SpecificDatumReader;
use apache_avro::writer::datum::GenericDatumWriter;
use dekaf::prelude::*;
use dekaf_servers::{Client, Registry};

use crate::meter::count;

const FRAMES: &str = "frames";

static SCHEMA: LazyLock<apache_avro::Schema> = LazyLock::new(Order::get_schema);
static READER: LazyLock<SpecificDatumReader<Order>> =
    LazyLock::new(|| SpecificDatumReader::builder().build().unwrap());
static WRITER: LazyLock<GenericDatumWriter<'_>> =
    LazyLock::new(|| GenericDatumWriter::builder(&SCHEMA).build().unwrap());
/// The registry, and the frames of Avro and of Protobuf in it.
static REGISTRY: OnceLock<(Registry, Vec<Vec<u8>>)> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Avro,
    Protobuf,
    Json,
}

#[derive(serde::Serialize, serde::Deserialize, AvroSchema, prost::Message)]
pub(crate) struct Order {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(int64, tag = "2")]
    cents: i64,
    #[prost(string, tag = "3")]
    customer: String,
    #[prost(string, tag = "4")]
    note: String,
}

impl dekaf::ProtoSchema for Order {
    const NAME: &str = "Order";
    const FILE: &str = r#"syntax = "proto3";
        message Order { int64 id = 1; int64 cents = 2; string customer = 3; string note = 4; }"#;
}

#[dekaf::handler]
pub(crate) async fn avro(Avro(order): Avro<Order>) {
    count(order);
}

#[dekaf::handler]
pub(crate) async fn bare_avro(value: &[u8]) -> anyhow::Result<()> {
    count(READER.read(&mut &value[5..])?);
    Ok(())
}

#[dekaf::handler]
pub(crate) async fn protobuf(Proto(order): Proto<Order>) {
    count(order);
}

#[dekaf::handler]
pub(crate) async fn bare_protobuf(value: &[u8]) -> anyhow::Result<()> {
    count(<Order as prost::Message>::decode(&value[6..])?);
    Ok(())
}

/// The registry's URL, once one has been started.
pub(crate) fn registry_url() -> Option<String> {
    REGISTRY.get().map(|(registry, _)| url(registry))
}

fn url(registry: &Registry) -> String {
    format!("http://127.0.0.1:{}{}", registry.port(), Registry::PATH)
}

/// Starts the registry, and has dekaf register both schemas by publishing an empty order.
pub(crate) fn start_registry(kafka: &Client) {
    #[tokio::main]
    async fn publish(brokers: &str, registry: &Registry) -> anyhow::Result<()> {
        let options = Options::new().topics([FRAMES]).group(FRAMES).set("auto_start", false);
        let run = dekaf::run().brokers(brokers).set("schema_registry.url", url(registry));
        let service = run.consumer::<avro>(FRAMES, options).start().await?;
        service.producer()?.send(Message::new(FRAMES, Avro(Order::default()))).await?;
        let message = Message::tombstone(FRAMES).key(Proto(Order::default()));
        service.producer()?.send(message).await?;
        Ok(service.shutdown().await?)
    }
    REGISTRY.get_or_init(|| {
        if kafka.in_sync(FRAMES).is_empty() {
            kafka.create(FRAMES, 1, &[]);
        }
        let registry = Registry::start();
        publish(kafka.address(), &registry).expect("cannot register the schemas");
        let mut written = kafka.read(FRAMES);
        let (proto, avro) =
            (written.pop().unwrap().key.unwrap(), written.pop().unwrap().value.unwrap());
        (registry, vec![avro[..5].into(), proto])
    });
}

impl Format {
    pub(crate) fn convert(self, json: Vec<u8>) -> Vec<u8> {
        let order = || serde_json::from_slice::<Order>(&json).unwrap();
        let payload = match self {
            Self::Json => return json,
            Self::Avro => WRITER.write_ser_to_vec(&order()).unwrap(),
            Self::Protobuf => prost::Message::encode_to_vec(&order()),
        };
        [&REGISTRY.get().unwrap().1[self as usize][..], &payload].concat()
    }
}
