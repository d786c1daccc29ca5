//! What the property tests and the fuzz targets share: a writer of batches, a model of a
//! cluster, and the checks that any bytes at all must pass.

mod anything;
mod cluster;
mod log;
mod queue;
mod shift;
mod world;
mod writer;

#[cfg(test)]
mod batch_tests;
#[cfg(test)]
mod connection_tests;
#[cfg(test)]
mod fetch_tests;
#[cfg(test)]
mod produce_tests;
#[cfg(test)]
mod share_tests;

pub use anything::{answer_anything, batches_seed, read_anything, responses_seed};
pub use shift::{share_anything, shares_seed};
