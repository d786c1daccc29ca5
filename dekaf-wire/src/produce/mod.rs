//! Writing records: with `acks=all`, idempotence and Java's partitioner, or in transactions.
//!
//! Records leave in [`Shipment`]s, so that costs are paid for many at once. Those for one
//! partition are stored in the order in which they were sent, also across an outage.
//!
//! ```no_run
//! use dekaf_wire::produce::{Outgoing, Records, Shipment, Writer};
//!
//! # async fn write(connector: dekaf_wire::Connector) {
//! let (writer, driver) = Writer::new(connector);
//! tokio::spawn(driver);
//! let mut records = Records::default();
//! records.push(Outgoing { topic: "orders", key: None, value: Some(b"7"), headers: &[] });
//! let shipment = Shipment::new(records, false);
//! writer.send(shipment.clone());
//! println!("{:?}", shipment.stored(0..1).await);
//! # }
//! ```

mod answers;
mod driver;
mod line;
pub(crate) mod machine;
mod partition;
mod records;
mod shipment;
mod transaction;

pub use driver::Writer;
pub use records::{Field, Outgoing, Records};
pub use shipment::{Blame, Receipt, Refusal, Shipment};
pub use transaction::{Commit, Generation, Transactor};
