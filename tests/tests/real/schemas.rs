//! Avro, Protobuf and JSON, with Apicurio Registry and Confluent's own serializers.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use dekaf::prelude::*;
use dekaf_servers::{Registry, free_port};
use dekaf_tests::eventually;
use dekaf_tests::scene::{Running, Scene, block_on};
use dekaf_tests::shop::{Money, Order, ProtoOrder};

static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::start);

#[dekaf::handler]
async fn copy_avro(order: Avro<Order>, record: Record<'_>, producer: Producer) {
    producer.send(
        Message::new(format!("{}.out", record.topic()), &order).key(Avro(order.price.clone())),
    );
}

#[dekaf::handler]
async fn copy_proto(order: Proto<ProtoOrder>, record: Record<'_>, producer: Producer) {
    producer.send(Message::new(format!("{}.out", record.topic()), order));
}

#[dekaf::handler]
async fn copy_json(order: Json<Order>, record: Record<'_>, producer: Producer) {
    let order = order.with_schema(
        r#"{"$schema": "http://json-schema.org/draft-07/schema#", "required": ["id"]}"#,
    );
    producer.send(Message::new(format!("{}.out", record.topic()), order));
}

/// The registry's database times out on its own locks when two clients write at once.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn url(port: u16) -> String {
    format!("http://127.0.0.1:{port}{}", Registry::PATH)
}

fn scene() -> Scene {
    let scene = Scene::new(1);
    scene.kafka.create(&scene.out(), 1, &[]);
    scene
}

#[test]
fn what_confluents_serializers_write_is_read_and_the_reverse() {
    let _turn = turn();
    let (scenes, (tls_url, ca_file)) = ([(); 3].map(|()| scene()), REGISTRY.tls_url());
    let settings = [
        ("schema_registry.url", &*tls_url),
        ("schema_registry.ca_file", ca_file.to_str().unwrap()),
    ];
    let options = |at: usize| scenes[at].options(&settings).set("transactional", at == 1);
    let _services = [
        scenes[0].run::<copy_avro>(options(0)),
        scenes[1].run::<copy_proto>(options(1)),
        scenes[2].run::<copy_json>(options(2)),
    ]
    .map(Running::start);

    let mut copies = Vec::new();
    for (scene, hex) in scenes.iter().zip(REGISTRY.confluent(&["write", &scenes[0].name])) {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        scene.send(0, [(0..hex.len()).step_by(2).map(byte).collect::<Vec<_>>()]);
        eventually!(!scene.kafka.read(&scene.out()).is_empty());
        let copy = scene.kafka.read(&scene.out()).remove(0).value.unwrap();
        copies.push(copy.iter().map(|byte| format!("{byte:02x}")).collect::<String>());
    }
    let expected = [
        r#"{"at": 1000, "id": 7, "note": null, "price": {"cents": 250}}"#,
        r#"{"id": 7, "price": {"cents": 250}}"#,
        r#"{"at": 0, "id": 7, "note": null, "price": {"cents": 250}}"#,
    ];
    assert_eq!(
        REGISTRY.confluent(&["read", &scenes[0].name, &copies[0], &copies[1], &copies[2]]),
        expected
    );
}

/// From now on, `port` leads to the registry.
fn forward(port: u16) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let far = TcpStream::connect((Ipv4Addr::LOCALHOST, REGISTRY.port())).unwrap();
            for (mut from, mut to) in
                [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)]
            {
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
}

#[test]
fn an_outage_dead_letters_nothing_and_what_is_hopeless_goes_with_its_cause() {
    let _turn = turn();
    let (scene, port) = (scene(), free_port());
    let idle =
        scene.start(&[("schema_registry.url", &url(REGISTRY.port())), ("auto_start", "false")]);
    let (producer, order) = (idle.0.producer().unwrap(), Order { id: 7, ..Order::default() });
    let send = |message| block_on(producer.send(message)).unwrap();
    send(Message::new(&scene.name, Avro(order.clone())));
    let good = scene.kafka.read(&scene.name).remove(0).value.unwrap();
    scene.send(
        0,
        [
            b"{}".to_vec(),
            vec![0, 0, 9, 9, 9, 2],
            good[..6].to_vec(),
            [&good[..], b"secret"].concat(),
        ],
    );
    send(Message::new(&scene.name, Avro(Money { cents: 1 })));
    send(Message::new(&scene.name, Avro(order)));

    let options = scene.options(&[("schema_registry.url", &url(port)), ("dlq", "true")]);
    let _service = Running::start(scene.run::<copy_avro>(options));
    eventually!(scene.logged(&["[0]@0 failed", "trying again in 2s", "cannot be reached"]));
    assert!(scene.kafka.read(&scene.dlq()).is_empty());
    forward(port);
    eventually!(scene.committed() == [7]);

    let causes = [
        "not begin with",
        "no schema with id 592137",
        "are not Avro",
        "6 bytes follow",
        "`Money` cannot be read as `Order`",
    ];
    let dead = scene.kafka.read(&scene.dlq());
    assert_eq!((dead.len(), scene.kafka.read(&scene.out()).len()), (causes.len(), 2));
    for (letter, cause) in dead.iter().zip(causes) {
        assert!(
            letter.header("dlq.error.message").contains(cause),
            "{}",
            letter.header("dlq.error.message")
        );
    }
}

#[test]
fn outputs_wait_in_order_for_a_registry_that_is_down() {
    let _turn = turn();
    let (scene, port) = (scene(), free_port());
    scene.send(0, (0..50).map(|id| format!(r#"{{"id": {id}, "price": {{"cents": 1}}}}"#)));
    let options = scene.options(&[("schema_registry.url", &url(port)), ("dlq", "true")]);
    let service = Running::start(scene.run::<copy_json>(options));
    eventually!(scene.logged(&["[0]@0 stays uncommitted", "cannot be reached"]));
    // Other topics go on, and what would overtake the outputs is refused.
    let send = |topic: &str| block_on(service.0.producer().unwrap().send(Message::new(topic, "")));
    assert!(send(&scene.dlq()).is_ok() && send(&scene.out()).is_err());
    forward(port);
    eventually!(scene.committed() == [50]);
    let id = |output: &dekaf_servers::Message| {
        let (frame, json) = output.value.as_ref().unwrap().split_at(5);
        assert_ne!(frame, [0; 5]);
        serde_json::from_slice::<Order>(json).unwrap().id
    };
    assert!(scene.kafka.read(&scene.out()).iter().map(id).eq(0..50));
}
