//! Probes, metrics and the status page, with Prometheus and Chromium.

use std::path::Path;

use dekaf_servers::free_port;
use dekaf_servers::web::{Prometheus, ask, promtool, render};
use dekaf_tests::eventually;
use dekaf_tests::scene::{Running, Scene, block_on};
use dekaf_tests::script::obey;
use serde_json::Value;

use crate::SERVICE;

fn status(address: &str, path: &str) -> Value {
    serde_json::from_str(&ask(address, &format!("GET {path}")).1).unwrap_or_default()
}

fn probes(address: &str) -> [u16; 2] {
    ["GET /livez", "GET /readyz"].map(|request| ask(address, request).0)
}

#[test]
fn a_stuck_record_is_named_harmlessly_and_the_service_stays_live_and_ready() {
    let scene = Scene::new(0);
    let options = scene
        .options(&[("kafka.security.protocol", "plaintext"), ("kafka.sasl.password", "sesame")]);
    let service = Running::start(scene.run::<obey>(options).set("http.listen", "127.0.0.1:0"));
    let address = &service.0.http_address().unwrap().to_string();
    assert_eq!(probes(address), [200, 503]);
    assert!(
        ask(address, "GET /readyz").1.contains(&scene.name)
            && ask(address, "POST /status").0 == 405
    );

    scene.kafka.create(&scene.name, 2, &[]);
    scene.send(0, ["ok", "fail-with <img src=x onerror=alert(1)>\u{1b}[2J", "private", "private"]);
    let partition = || status(address, "/status")["consumers"][0]["partitions"][0].clone();
    eventually!(
        partition()["lag"] == 3 && partition()["blocker"]["age_seconds"].as_u64() >= Some(2)
    );
    let blocker = &partition()["blocker"];
    assert!(blocker["offset"] == 1 && blocker["failures"].as_u64() >= Some(2));
    assert_eq!(
        (probes(address), &status(address, "/status")["degraded"]),
        ([200, 200], &true.into())
    );

    // Mounted in another server, under a path.
    let app = axum::Router::new().nest("/kafka", service.0.router());
    let mounted = block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, app).into_future());
        address
    });
    let page = render(&format!("http://{mounted}/kafka"));
    assert!(page.contains(&format!("<td>{}[0]@1</td>", scene.name)), "{page}");
    assert!(page.contains(r"<td>&lt;img src=x onerror=alert(1)&gt;\u{1b}[2J</td>"), "{page}");
    for shown in [page, ask(address, "GET /status").1, ask(address, "GET /metrics").1] {
        assert!(
            !shown.contains("private") && !shown.contains("sesame") && !shown.contains('\u{1b}')
        );
    }

    let again = scene.run::<obey>(scene.options(&[])).set("http.listen", address);
    assert!(block_on(again.start()).unwrap_err().to_string().contains("cannot listen on"));
    service.stop();
    assert_eq!(probes(address), [0, 0]);
    let last = ask(&mounted.to_string(), "GET /kafka/metrics").1;
    assert!(last.lines().any(|line| line.starts_with("dekaf_running") && line.ends_with(" 0")));
}

#[test]
fn only_a_runtime_that_is_blocked_for_long_is_not_live() {
    let (scene, address) = (Scene::new(2), &format!("127.0.0.1:{}", free_port()));
    let _service = scene.spawn(SERVICE, &[("DEKAF_HTTP__LISTEN", address)]);
    eventually!(probes(address) == [200, 200]);
    // One after the other, so that each gets a thread.
    for partition in 0..2 {
        scene.send(partition, ["block"]);
        eventually!(scene.journal.count("begin") > partition as usize);
    }
    assert_eq!(probes(address), [200, 200]);
    eventually!(
        ask(address, "GET /livez")
            == (503, "the runtime that handlers run on has been blocked for 30 s\n".into())
    );
}

#[test]
fn prometheus_scrapes_the_demo_and_the_alerts_that_we_ship_fire() {
    struct Demo(std::process::Child);
    impl Drop for Demo {
        fn drop(&mut self) {
            _ = self.0.kill();
            _ = self.0.wait();
        }
    }
    let address = &format!("127.0.0.1:{}", free_port());
    let mut demo = std::process::Command::new(env!("CARGO_BIN_EXE_demo-service"));
    let _demo = Demo(demo.arg(address).stderr(std::process::Stdio::null()).spawn().unwrap());
    let rules = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/alerts.yml");
    let prometheus = Prometheus::start(address, &rules);
    for query in [
        "dekaf_records_total{consumer='bill',outcome='accepted'}>0",
        "dekaf_handler_seconds_count{consumer='bill'}>0",
        "dekaf_lag_records{consumer='ship',topics='source'}>0",
        "dekaf_oldest_unfinished_seconds{consumer='ship'}>1",
        "dekaf_commits_total{result='stored'}>0",
        "ALERTS{alertname='DekafDegraded',consumer='ship'}",
        "ALERTS{alertname='DekafDeadLetters',consumer='bill'}",
    ] {
        assert!(dekaf_servers::wait_until(60, || prometheus.finds(query)), "{query}");
    }

    let metrics = ask(address, "GET /metrics").1;
    promtool(&["check", "metrics"], &metrics);
    promtool(&["check", "rules", rules.to_str().unwrap()], "");
    let rules = std::fs::read_to_string(rules).unwrap();
    let words = rules.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    for name in words.filter(|word| word.starts_with("dekaf_")) {
        assert!(metrics.contains(&format!("\n{name}{{")), "{name}");
    }
}

#[test]
fn the_programs_own_recorder_gets_the_metrics_too() {
    let recorder =
        metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder().unwrap();
    let scene = Scene::new(1);
    scene.send(0, ["ok", "ok", "reject"]);
    let _service = scene.start(&[("dlq", "true")]);
    let line = |outcome, count| {
        format!("dekaf_records_total{{consumer=\"{}\",outcome=\"{outcome}\"}} {count}", scene.name)
    };
    eventually!(
        [line("accepted", 2), line("dead_letter", 1)]
            .iter()
            .all(|line| recorder.render().contains(line))
    );
}
