//! Traces as an OTLP receiver gets them, and what is logged around calls.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use dekaf_servers::Message;
use dekaf_tests::eventually;
use dekaf_tests::scene::Scene;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;

use crate::SERVICE;

/// Its URL, and the spans that it has been sent.
fn receiver() -> (String, Arc<Mutex<Vec<Span>>>) {
    let (listener, spans) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<_>>>::default());
    let (url, kept) = (format!("http://{}", listener.local_addr().unwrap()), spans.clone());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(BufReader::new) {
            let head: Vec<_> = (&mut stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
            let mut body = vec![0; length.unwrap().parse().unwrap()];
            stream.read_exact(&mut body).unwrap();
            let request: ExportTraceServiceRequest = prost::Message::decode(&body[..]).unwrap();
            let scopes =
                request.resource_spans.into_iter().flat_map(|resource| resource.scope_spans);
            kept.lock().unwrap().extend(scopes.flat_map(|scope| scope.spans));
            _ = stream
                .get_mut()
                .write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
        }
    });
    (url, spans)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn one_trace_spans_the_source_the_tier_the_dead_letter_and_what_is_published() {
    let (scene, (url, spans)) = (Scene::new(1), receiver());
    scene.kafka.create(&scene.out(), 1, &[]);
    let given = format!("00-{}-{}-01", "ab".repeat(16), "cd".repeat(8));
    scene.kafka.send(
        &scene.name,
        [Message::to(0, "fail").with("traceparent", &given), Message::to(0, "fail")],
    );
    let settings = [
        ("HANDLER", "forward"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &url),
        ("OTEL_BSP_SCHEDULE_DELAY", "100"),
        ("retry_topics", "50ms"),
        ("dlq", "true"),
    ];
    let _service = scene.spawn(SERVICE, &settings);
    eventually!(spans.lock().unwrap().len() >= 8 && scene.forwarded().len() == 4);

    let (spans, dead) = (spans.lock().unwrap().clone(), scene.kafka.read(&scene.dlq()));
    assert!(dead.len() == 2 && dead.iter().any(|letter| letter.header("traceparent") == given));
    for letter in dead {
        let trace = letter.header("traceparent").split('-').nth(1).unwrap();
        let mut own: Vec<_> = spans.iter().filter(|span| hex(&span.trace_id) == trace).collect();
        own.sort_by_key(|span| span.start_time_unix_nano);
        let (call, send) = (format!("process {}", scene.name), |topic| format!("send {topic}"));
        let names: Vec<_> = own.iter().map(|span| span.name.clone()).collect();
        assert_eq!(names, [call.clone(), send(scene.tier("50ms")), call, send(scene.dlq())]);
        let has = |name| own[2].attributes.iter().any(|attribute| attribute.key == name);
        assert!(["messaging.system", "messaging.kafka.offset", "error.type"].into_iter().all(has));

        let outputs = scene.kafka.read(&scene.out());
        for call in [own[0], own[2]] {
            let parent = format!("00-{trace}-{}-01", hex(&call.span_id));
            assert!(outputs.iter().any(|output| output.header("traceparent") == parent));
        }
    }
}

#[test]
fn what_a_handler_logs_names_its_record_under_any_subscriber() {
    for extra in [("dlq", "true"), ("SUBSCRIBER", "own"), ("timeout", "1m"), ("HANDLER", "forward")]
    {
        let scene = Scene::new(2);
        scene.send(1, (0..3_000).map(|at| if at % 1_000 == 999 { "say" } else { "quiet" }));
        let service = scene.spawn(SERVICE, &[extra]);
        eventually!(service.log().matches("told to say so").count() == 3);
        let log = service.log();
        for (line, offset) in
            log.lines().filter(|line| line.contains("say so")).zip([999, 1_999, 2_999])
        {
            let place =
                format!(r#"consumer="main" topic="{}" partition=1 offset={offset}"#, scene.name);
            assert!(line.contains(&place), "{line}");
        }
    }
}

#[test]
fn a_storm_of_failures_is_counted_and_does_not_flood_the_log() {
    let scene = Scene::new(4);
    scene.fill(4, 500, "reject");
    let mut service = scene.spawn(SERVICE, &[("dlq", "true"), ("order", "none")]);
    eventually!(scene.committed() == [500; 4]);
    service.terminate();
    let log = service.log();
    let left_out = |line: &str| {
        line.split_once(" more lines about")?.0.rsplit(' ').next()?.parse::<usize>().ok()
    };
    let logged = log.matches("failed on attempt").count();
    assert_eq!(logged + log.lines().filter_map(left_out).sum::<usize>(), 2_000);
    assert!((50..120).contains(&logged), "{logged}");
}
