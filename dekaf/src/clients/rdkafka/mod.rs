//! librdkafka: membership, commits, fetching, producing, administration and the mock cluster.
//!
//! This folder holds the crate's only `unsafe`, for calls that the `rdkafka` crate does not
//! wrap, or wraps with a panic on bytes that Kafka allows.
#![allow(unsafe_code)]

mod admin;
mod cluster;
mod config;
mod describe;
mod fetcher;
mod group_client;
mod list;
mod member;
mod messages;
mod mock;
mod offsets;
mod producer;
mod pump;
mod reach;
mod reader;
mod tokens;

use std::ffi::{CStr, c_char};

pub(crate) use admin::{Admin, NewTopic};
pub(crate) use cluster::Cluster;
pub(crate) use config::check_properties;
pub(crate) use describe::TopicInfo;
pub(crate) use member::{GroupEvent, Member};
pub(crate) use offsets::{CommitError, Landmark};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::types::RDKafkaRespErr;

use crate::words::error::Error;

/// Must come before any client. Left to start itself, OpenSSL frees its state when the process
/// exits, under the feet of clients that are still closing.
pub(crate) fn prepare_openssl() {
    #[cfg(feature = "tls")]
    openssl_sys::init();
}

/// Runs a call that blocks, away from the runtime's own thread.
async fn blocking<T: Send + 'static>(
    call: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let joined = tokio::task::spawn_blocking(call).await;
    joined.unwrap_or_else(|error| Err(Error::kafka(format!("a Kafka call was cut short: {error}"))))
}

/// Drops a client on a thread of its own: destroying one can block without limit.
fn drop_detached(client: impl Send + 'static) {
    // If no thread can be had, the client is dropped right here.
    _ = std::thread::Builder::new().name("dekaf-close".into()).spawn(move || drop(client));
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::kafka(error.to_string())
}

fn check(code: RDKafkaRespErr) -> Result<(), RDKafkaErrorCode> {
    if code == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR { Ok(()) } else { Err(code.into()) }
}

/// # Safety
/// `text` must be null or point to a C string.
unsafe fn string(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// # Safety
/// `items` must be null or point to `count` items that outlive `'a`.
unsafe fn slice<'a, T>(items: *const T, count: usize) -> Option<&'a [T]> {
    // SAFETY: the caller's promise.
    (!items.is_null()).then(|| unsafe { std::slice::from_raw_parts(items, count) })
}

/// A pointer from librdkafka, with the function that destroys it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: it is made only from a pointer that we own and that pointer's destructor.
            unsafe { (self.1)(self.0) }
        }
    }
}
