//! Schemas in the harness, and against a registry that knows nothing.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::time::Instant;

use dekaf::prelude::*;
use dekaf_tests::logs;
use dekaf_tests::shop::{Money, Order, ProtoMoney, ProtoOrder};

use crate::support::{Notes, dead, options, run, start, until};

#[dekaf::handler]
async fn convert(Proto(order): Proto<ProtoOrder>) -> Reply<Avro<Order>> {
    let price = Money { cents: order.price.unwrap_or_default().cents.into() };
    Reply::new(Avro(Order { id: order.id.into(), price, ..Order::default() }))
}

#[tokio::test]
async fn the_harness_has_a_registry_and_another_message_is_never_taken_for_ours() {
    for transactional in ["false", "true"] {
        let settings = [("reply_to", "out"), ("dlq", "true"), ("transactional", transactional)];
        let (harness, _) = start::<convert>(options(&settings)).await;
        let price = ProtoMoney { cents: 250 };
        harness
            .publish(
                Message::new("in", Proto(ProtoOrder { id: 7, price: Some(price.clone()) }))
                    .key("k"),
            )
            .await;
        harness.settled().await;
        let order = Order { id: 7, price: Money { cents: 250 }, ..Order::default() };
        assert_eq!(harness.values::<Avro<Order>>("out").await, [Avro(order.clone())]);

        harness.publish(Message::new("in", Proto(price)).key("k")).await;
        harness.publish(Message::new("in", Avro(order)).key("k")).await;
        harness.settled().await;
        let causes = dead(&harness, "dlq.error.message").await;
        assert!(
            causes[0].contains("no message `shop.Basket.Order`")
                && causes[1].contains("not PROTOBUF")
        );
    }
}

/// Answers 404 with `body`, and notes each request's line and credentials.
fn registry(body: &'static str) -> (String, Notes) {
    let (listener, notes) =
        (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap(), Notes::default());
    let (url, noted) = (format!("http://{}/base/", listener.local_addr().unwrap()), notes.clone());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty());
            noted.add(
                head.filter(|line| line.starts_with(['G', 'a'])).collect::<Vec<_>>().join(" "),
            );
            _ = write!(stream, "HTTP/1.1 404 Not Found\r\nconnection: close\r\n\r\n{body}");
        }
    });
    (url, notes)
}

#[dekaf::handler]
async fn take(_: Avro<Order>) {}

#[tokio::test]
async fn unknown_ids_cannot_flood_the_registry() {
    let (url, asked) = registry(r#"{"error_code": 40403}"#);
    let login = [("schema_registry.username", "me"), ("schema_registry.password", "007")];
    let options =
        options(&login).set("schema_registry.url", url).set("dlq", true).set("order", "none");
    let service =
        run::<take>(options.set("auto_start", false)).0.brokers("embedded").start().await.unwrap();
    let broker = service.embedded_broker().unwrap();
    for id in (0..200).map(|at| at % 20) {
        broker.send("in", [0, 0, 0, 1, id]).await;
    }
    let began = Instant::now();
    service.start("it").unwrap();
    until(|| service.status().consumers[0].counts.dead_letters == 200).await;
    let asked = asked.all();
    assert!(asked.len() == 20 && began.elapsed().as_millis() >= 19 * 50, "{}", asked.len());
    assert!(asked[0].starts_with("GET /base/schemas/ids/2") && asked[0].contains("Basic bWU6MDA3"));
    service.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_wrong_url_is_an_outage_and_no_url_is_refused() {
    let (url, _) = registry("<h1>Not Found</h1>");
    let options_with = |url: &str| options(&[("schema_registry.url", url), ("dlq", "true")]);
    let service = run::<take>(options_with(&url)).0.brokers("embedded").start().await.unwrap();
    service.embedded_broker().unwrap().send("in", [0, 0, 0, 0, 1]).await;
    until(|| !logs::with(&[&url, "answered 404", "trying again"]).is_empty()).await;
    assert_eq!(service.status().consumers[0].counts.dead_letters, 0);
    service.shutdown().await.unwrap();

    for (url, cause) in [
        ("false", "needs a `schema_registry.url`"),
        ("http://me:sesame@127.0.0.1", "give credentials as"),
    ] {
        let refused = run::<take>(options_with(url)).0.brokers("127.0.0.1:1").start().await;
        let error = refused.unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("sesame"), "{error}");
    }
}
