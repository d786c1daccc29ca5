//! One connection to one broker, which serves one request at a time.

mod connector;
mod coordinator;
pub(crate) mod frame;
mod sasl;
#[cfg(feature = "tls")]
mod scram;
#[cfg(feature = "tls")]
mod tls;

use std::collections::HashMap;
use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
pub use connector::Connector;
pub(crate) use connector::address;
pub(crate) use coordinator::{ANSWER_LIMIT, Coordinator};
use frame::Request;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::StrBytes;
pub use sasl::Token;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout};

use crate::buffer::{Pinned, reserve};
use crate::error::Error;

pub(crate) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A connection that has been secured and authenticated, from [`Connector::connect`].
pub struct Connection {
    stream: Box<dyn Stream>,
    address: String,
    connector: Connector,
    /// What the broker serves, by API key.
    versions: HashMap<i16, RangeInclusive<i16>>,
    correlation: i32,
    /// When to authenticate again, if the session expires.
    renew_at: Option<Instant>,
    /// A request failed or was dropped midway, so the stream's next bytes mean nothing.
    spoilt: bool,
    /// The longest response that it reads.
    pub(crate) frame_limit: usize,
}

impl Connection {
    async fn greet(
        stream: Box<dyn Stream>,
        address: &str,
        connector: Connector,
    ) -> Result<Self, Error> {
        let (versions, correlation, renew_at, spoilt) = Default::default();
        let (address, frame_limit) = (address.into(), connector.config().size_limit);
        let mut connection = Self {
            stream,
            address,
            connector,
            versions,
            correlation,
            renew_at,
            spoilt,
            frame_limit,
        };
        connection.learn_versions().await?;
        connection.authenticate().await?;
        Ok(connection)
    }

    /// Sends `request` in the newest of `versions` that the broker serves. It may take `wait`
    /// longer than other requests. With the response comes the size of the buffer under it.
    pub(crate) async fn send<R: Request>(
        &mut self,
        request: &R,
        versions: RangeInclusive<i16>,
        wait: Duration,
    ) -> Result<(R::Response, usize), Error> {
        let limit = self.connector.config().request_timeout + wait;
        let sending = async {
            if self.renew_at.is_some_and(|at| at <= Instant::now()) {
                self.authenticate().await?;
            }
            self.call(request, versions).await
        };
        let answer = timeout(limit, sending).await;
        answer.map_err(|_| Error::Timeout(format!("{:?} at {}", R::KEY, self.address)))?
    }

    /// The newest of `ours` that the broker serves.
    pub(crate) fn version<R: Request>(&self, ours: RangeInclusive<i16>) -> Result<i16, Error> {
        let theirs = self.versions.get(&(R::KEY as i16));
        let shared = theirs.and_then(|theirs| ours.rev().find(|version| theirs.contains(version)));
        shared.ok_or_else(|| Error::OldBroker(format!("{:?}", R::KEY)))
    }

    async fn call<R: Request>(
        &mut self,
        request: &R,
        ours: RangeInclusive<i16>,
    ) -> Result<(R::Response, usize), Error> {
        let version = self.version::<R>(ours)?;
        let Pinned { bytes, size } = self.exchange(request, version).await?;
        Ok((frame::decode(bytes, version)?, size))
    }

    /// Gives the response's body.
    async fn exchange<R: Request>(&mut self, request: &R, version: i16) -> Result<Pinned, Error> {
        if std::mem::replace(&mut self.spoilt, true) {
            return Err(Error::Connection(format!("the connection to {} is spoilt", self.address)));
        }
        self.correlation = self.correlation.wrapping_add(1);
        let client = &self.connector.config().client_id;
        let outgoing = frame::encode(request, version, self.correlation, client)?;
        self.stream.write_all(&outgoing).await.map_err(|error| self.broken(&error))?;
        let length = self.stream.read_u32().await.map_err(|error| self.broken(&error))? as usize;
        if length > self.frame_limit {
            return Err(Error::Protocol(format!(
                "{} sends {length} bytes, more than `receive.message.max.bytes`; \
                 or `security.protocol` does not match its listener",
                self.address
            )));
        }
        let incoming = self.read(length).await.map_err(|error| self.broken(&error))?;
        let Pinned { bytes, size } = incoming.into();
        let bytes = frame::body::<R::Response>(bytes, version, self.correlation)?;
        self.spoilt = false;
        Ok(Pinned { bytes, size })
    }

    async fn read(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut incoming = Vec::new();
        reserve(&mut incoming, length);
        let mut rest = (&mut self.stream).take(length as u64);
        while incoming.len() < length {
            if rest.read_buf(&mut incoming).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(incoming)
    }

    fn broken(&self, error: &io::Error) -> Error {
        // Under TLS 1.3 a broker refuses our certificate only after the handshake.
        #[cfg(feature = "tls")]
        if let Some(refusal) = tls::refusal_in(error, &self.address) {
            return refusal;
        }
        Error::Connection(format!("the connection to {} broke: {error}", self.address))
    }

    async fn learn_versions(&mut self) -> Result<(), Error> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name(StrBytes::from_static_str("dekaf"))
            .with_client_software_version(StrBytes::from_static_str(env!("CARGO_PKG_VERSION")));
        // A refusal comes in the layout of version 0, of which only the code can be relied on.
        let is_refusal = |body: &Bytes| {
            body.starts_with(&ResponseError::UnsupportedVersion.code().to_be_bytes())
        };
        let (mut body, mut version) = (self.exchange(&request, 3).await?.bytes, 3);
        if is_refusal(&body) {
            (body, version) = (self.exchange(&ApiVersionsRequest::default(), 0).await?.bytes, 0);
        }
        let response: ApiVersionsResponse = frame::decode(body, version)?;
        Error::check(response.error_code)?;
        let served = response.api_keys.iter();
        self.versions =
            served.map(|api| (api.api_key, api.min_version..=api.max_version)).collect();
        Ok(())
    }
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Connection({})", self.address)
    }
}
