//! From messages to frames and back.

use std::ops::Range;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{self, ApiKey, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};

use crate::error::Error;

/// The most items that one array of a response may claim.
const LONGEST_ARRAY: usize = 1 << 19;

/// The crate's own trait for this needs its `broker` feature, which doubles its build time.
pub(crate) trait Request: Encodable + HeaderVersion {
    const KEY: ApiKey;
    type Response: Decodable + HeaderVersion;
}

macro_rules! requests {
    ($($key:ident: $request:ident => $response:ident,)+) => {$(
        impl Request for messages::$request {
            const KEY: ApiKey = ApiKey::$key;
            type Response = messages::$response;
        }
    )+};
}

requests! {
    AddOffsetsToTxn: AddOffsetsToTxnRequest => AddOffsetsToTxnResponse,
    AddPartitionsToTxn: AddPartitionsToTxnRequest => AddPartitionsToTxnResponse,
    AlterShareGroupOffsets: AlterShareGroupOffsetsRequest => AlterShareGroupOffsetsResponse,
    ApiVersions: ApiVersionsRequest => ApiVersionsResponse,
    ConsumerGroupHeartbeat: ConsumerGroupHeartbeatRequest => ConsumerGroupHeartbeatResponse,
    DescribeConfigs: DescribeConfigsRequest => DescribeConfigsResponse,
    DescribeGroups: DescribeGroupsRequest => DescribeGroupsResponse,
    DescribeShareGroupOffsets: DescribeShareGroupOffsetsRequest => DescribeShareGroupOffsetsResponse,
    EndTxn: EndTxnRequest => EndTxnResponse,
    Fetch: FetchRequest => FetchResponse,
    FindCoordinator: FindCoordinatorRequest => FindCoordinatorResponse,
    IncrementalAlterConfigs: IncrementalAlterConfigsRequest => IncrementalAlterConfigsResponse,
    InitProducerId: InitProducerIdRequest => InitProducerIdResponse,
    ListGroups: ListGroupsRequest => ListGroupsResponse,
    ListOffsets: ListOffsetsRequest => ListOffsetsResponse,
    Metadata: MetadataRequest => MetadataResponse,
    OffsetForLeaderEpoch: OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse,
    Produce: ProduceRequest => ProduceResponse,
    SaslAuthenticate: SaslAuthenticateRequest => SaslAuthenticateResponse,
    SaslHandshake: SaslHandshakeRequest => SaslHandshakeResponse,
    ShareAcknowledge: ShareAcknowledgeRequest => ShareAcknowledgeResponse,
    ShareFetch: ShareFetchRequest => ShareFetchResponse,
    ShareGroupDescribe: ShareGroupDescribeRequest => ShareGroupDescribeResponse,
    ShareGroupHeartbeat: ShareGroupHeartbeatRequest => ShareGroupHeartbeatResponse,
    TxnOffsetCommit: TxnOffsetCommitRequest => TxnOffsetCommitResponse,
}

pub(crate) fn encode<R: Request>(
    request: &R,
    version: i16,
    correlation: i32,
    client: &str,
) -> Result<Vec<u8>, Error> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY as i16)
        .with_request_api_version(version)
        .with_correlation_id(correlation)
        .with_client_id(Some(StrBytes::from_string(client.into())));
    let mut frame = Vec::with_capacity(1024 + request.compute_size(version).unwrap_or(0));
    frame.extend([0; 4]);
    header
        .encode(&mut frame, R::header_version(version))
        .and_then(|()| request.encode(&mut frame, version))
        .map_err(|error| Error::Config(format!("a request cannot be encoded: {error}")))?;
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
}

/// Takes the header off a response, which must answer the request with `correlation`.
pub(crate) fn body<T: HeaderVersion>(
    frame: Bytes,
    version: i16,
    correlation: i32,
) -> Result<Bytes, Error> {
    let mut frame = Modest(frame);
    let header: ResponseHeader = frame.decode(T::header_version(version))?;
    if header.correlation_id != correlation {
        return Err(Error::Protocol("it answers another request".into()));
    }
    Ok(frame.0)
}

/// Bytes after the message are let be, since the mock cluster sends some.
pub(crate) fn decode<T: Decodable>(body: Bytes, version: i16) -> Result<T, Error> {
    Modest(body).decode(version)
}

/// The decoder reserves an item for each byte that it is told remains, which in a large frame
/// would be gigabytes. This understates what remains, and still hands out all of it.
struct Modest(Bytes);

impl Modest {
    fn decode<T: Decodable>(&mut self, version: i16) -> Result<T, Error> {
        T::decode(self, version).map_err(|error| Error::Protocol(error.to_string().trim().into()))
    }
}

impl Buf for Modest {
    fn remaining(&self) -> usize {
        self.0.len().min(LONGEST_ARRAY)
    }

    fn chunk(&self) -> &[u8] {
        &self.0[..self.remaining()]
    }

    fn advance(&mut self, count: usize) {
        self.0.advance(count);
    }
}

impl ByteBuf for Modest {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.0.peek_bytes(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.0.get_bytes(size)
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.0.try_get_bytes(size)
    }
}
