//! Connections and the driver against a scripted broker on loopback.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, decode_request_header_from_buffer};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::cluster::{Cluster, Partition, TOPIC};
use super::log::Log;
use super::world::Told;
use crate::connection::frame::decode;
use crate::fetch::machine::{Ask, Request, Response};
use crate::{Config, Connector, Error, Fetcher, Source};

enum Act {
    Reply(Vec<u8>),
    /// These very bytes, with no frame around them.
    Raw(Vec<u8>),
    Close,
}

fn reply(message: &impl Encodable, version: i16) -> Act {
    let mut body = Vec::new();
    message.encode(&mut body, version).unwrap();
    Act::Reply(body)
}

/// Serves ApiVersions 0 and nothing else beyond `newest`, and leaves the rest to `script`.
async fn broker(
    newest: i16,
    script: impl Fn(ApiKey, i16, Bytes, u16) -> Act + Send + Sync + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, script) = (listener.local_addr().unwrap(), Arc::new(script));
    let api = move |key| ApiVersion::default().with_api_key(key).with_max_version(newest);
    let serve = move |mut socket: tokio::net::TcpStream| {
        let script = script.clone();
        async move {
            loop {
                let mut frame = vec![0; socket.read_u32().await.ok()? as usize];
                socket.read_exact(&mut frame).await.ok()?;
                let mut frame = Bytes::from(frame);
                let header = decode_request_header_from_buffer(&mut frame).unwrap();
                let (key, version) =
                    (ApiKey::try_from(header.request_api_key).unwrap(), header.request_api_version);
                let act = match (key, version) {
                    (ApiKey::ApiVersions, 0) => reply(
                        &ApiVersionsResponse::default().with_api_keys((0..40).map(api).collect()),
                        0,
                    ),
                    (ApiKey::ApiVersions, _) => {
                        reply(&ApiVersionsResponse::default().with_error_code(35), 0)
                    }
                    _ => script(key, version, frame, address.port()),
                };
                let mut answer = Vec::new();
                let own = ResponseHeader::default().with_correlation_id(header.correlation_id);
                own.encode(&mut answer, key.response_header_version(version)).unwrap();
                let answer = match act {
                    Act::Reply(body) => {
                        [&((answer.len() + body.len()) as u32).to_be_bytes()[..], &answer, &body]
                            .concat()
                    }
                    Act::Raw(bytes) => bytes,
                    Act::Close => return Some(()),
                };
                socket.write_all(&answer).await.ok()?;
            }
        }
    };
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve(socket));
        }
    });
    address.to_string()
}

fn connector(properties: &[(&str, &str)]) -> Result<Connector, Error> {
    let mut config = Config::default();
    properties.iter().try_for_each(|(name, value)| config.set(name, value))?;
    Connector::new(config, None)
}

#[tokio::test]
async fn a_timeout_a_wrong_correlation_or_a_huge_frame_ends_the_connection() {
    let cases: [(&[u8], &str); 3] = [
        (&[], "timed out"),
        (&[0, 0, 0, 5, 0, 0, 0, 99, 0], "answers another request"),
        (&[0x15, 3, 3, 0], "more than `receive.message.max.bytes`"),
    ];
    for (bytes, cause) in cases {
        let address = broker(12, |_, _, _, _| Act::Raw(bytes.into())).await;
        let patience = if bytes.is_empty() { "50" } else { "60000" };
        let mut connection =
            connector(&[("socket.timeout.ms", patience)]).unwrap().connect(&address).await.unwrap();
        for cause in [cause, "is spoilt"] {
            let error = connection
                .send(&MetadataRequest::default(), 7..=12, Duration::ZERO)
                .await
                .unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}

#[tokio::test]
async fn a_broker_that_is_too_old_is_named_as_such() {
    let address = broker(6, |_, _, _, _| Act::Close).await;
    let mut connection = connector(&[]).unwrap().connect(&address).await.unwrap();
    let error =
        connection.send(&MetadataRequest::default(), 7..=12, Duration::ZERO).await.unwrap_err();
    assert!(error.is_too_old() && error.to_string().contains("Metadata"));
}

#[test]
fn an_array_cannot_claim_an_item_for_each_byte_of_a_large_frame() {
    let mut body = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x90, 0, 0].to_vec();
    body.resize(10 << 20, 0);
    let error = decode::<FetchResponse>(body.into(), 11).unwrap_err();
    assert!(error.to_string().contains("exceeds"), "{error}");
}

#[test]
fn security_that_is_not_implemented_is_refused_by_name() {
    let sasl = ("security.protocol", "sasl_plaintext");
    let cases: [(&[(&str, &str)], &str); 7] = [
        (&[sasl], "sasl.mechanism"),
        (&[sasl, ("sasl.mechanisms", "GSSAPI")], "sasl.mechanisms"),
        (&[sasl, ("sasl.mechanism", "OAUTHBEARER")], "sasl.mechanism"),
        (&[("sasl.oauthbearer.method", "oidc")], "sasl.oauthbearer.method"),
        (&[("ssl.providers", "fips")], "ssl.providers"),
        (&[("ssl.engine.location", "hsm.so")], "ssl.engine.location"),
        (&[("plugin.library.paths", "audit")], "plugin.library.paths"),
    ];
    for (properties, name) in cases {
        assert_eq!(connector(properties).unwrap_err(), Error::Unsupported(name.into()));
    }
}

#[cfg(feature = "tls")]
#[tokio::test]
async fn scram_refuses_a_broker_that_cannot_prove_itself_or_asks_too_much() {
    for (iterations, cause) in
        [(1_000_001, "more than a million"), (1, "failed mutual authentication")]
    {
        let address = broker(2, move |key, version, mut body, _| {
            if key == ApiKey::SaslHandshake {
                return reply(&SaslHandshakeResponse::default(), version);
            }
            let message = SaslAuthenticateRequest::decode(&mut body, version).unwrap().auth_bytes;
            let challenge = match str::from_utf8(&message).unwrap().strip_prefix("n,,n=me,r=") {
                Some(nonce) => format!("r={nonce}x,s=c2FsdA==,i={iterations}"),
                None => format!("v={}=", "A".repeat(43)),
            };
            reply(&SaslAuthenticateResponse::default().with_auth_bytes(challenge.into()), version)
        });
        let login = [
            ("security.protocol", "sasl_plaintext"),
            ("sasl.mechanism", "SCRAM-SHA-256"),
            ("sasl.username", "me"),
            ("sasl.password", "pw"),
        ];
        let error = connector(&login).unwrap().connect(&address.await).await.unwrap_err();
        assert!(
            matches!(&error, Error::Refused(text) if text.to_lowercase().contains(cause)),
            "{error}"
        );
    }
}

/// One stuck partition fills the shelves, and the broker closes every fifth connection it uses.
#[tokio::test]
async fn neither_closed_connections_nor_full_shelves_hold_up_a_healthy_partition() {
    let mut rng = Rng::with_seed(5);
    let mut partition = || Partition { log: Log::random(30, &mut rng), ..Partition::default() };
    let cluster = Arc::new(Cluster {
        topic_id: uuid::Uuid::from_u128(7),
        partitions: vec![partition(), partition()],
    });
    let (model, requests) = (cluster.clone(), AtomicUsize::new(0));
    let address = broker(16, move |key, version, mut body, port| {
        let request = match key {
            _ if requests.fetch_add(1, SeqCst) % 5 == 4 => return Act::Close,
            ApiKey::Metadata => Request::Metadata(Decodable::decode(&mut body, version).unwrap()),
            ApiKey::ListOffsets => Request::Locate(Decodable::decode(&mut body, version).unwrap()),
            ApiKey::Fetch => Request::Fetch(Decodable::decode(&mut body, version).unwrap()),
            _ => Request::Validate(Decodable::decode(&mut body, version).unwrap()),
        };
        match model.answer(&Ask { ticket: 0, address: "b:0".into(), request }) {
            Response::Metadata(mut response) => {
                response.brokers.truncate(1);
                (response.brokers[0].host, response.brokers[0].port) =
                    ("127.0.0.1".into(), port.into());
                reply(&response, version)
            }
            Response::Locate(response) => reply(&response, version),
            Response::Validate(response) => reply(&response, version),
            Response::Fetch(response, _) => reply(&response, version),
        }
    });
    let properties = [("bootstrap.servers", &*address.await), ("queued.max.messages.kbytes", "0")];
    let (fetcher, driver) = Fetcher::new(connector(&properties).unwrap());
    let driver = tokio::spawn(driver);
    for (partition, room) in [(0, 1), (1, usize::MAX)] {
        let told = Arc::new(Mutex::new(Told { room, ..Told::default() }));
        fetcher.start(
            Source { topic: TOPIC.into(), partition, topic_id: None },
            None,
            told.clone(),
        );
        let expected: Vec<_> =
            cluster.partitions[partition as usize].log.visible(0).into_iter().take(room).collect();
        let arrival = async {
            while told.lock().records != expected {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(30), arrival).await.expect("it was held up");
        assert!(told.lock().notes.is_empty());
    }
    assert!(fetcher.is_alive().await);
    driver.abort();
    assert!(driver.await.is_err() && !fetcher.is_alive().await);
}
