use dekaf_servers::free_port;
use dekaf_tests::command::Operator;
use dekaf_tests::scene::Scene;
use serde_json::json;

/// No broker listens at its address.
fn lonely_scene() -> Scene {
    Scene::on(&format!("127.0.0.1:{}", free_port()), 0)
}

#[test]
fn list_needs_no_broker_tells_where_each_value_came_from_and_hides_secrets() {
    let scene = lonely_scene();
    let file = "\
        [kafka]\n\
        security.protocol = 'sasl_ssl'\n\
        sasl.username = 'hunter1'\n\
        sasl.oauthbearer.config = 'token=hunter3'\n\
        [defaults]\n\
        concurrency = 7\n\
        retry.attempts = 4\n\
        [producer]\n\
        ssl.key.password = 'hunter4'\n\
        [schema_registry]\n\
        username = 'hunter5'\n\
        password = 'hunter6'\n";
    std::fs::write(scene.folder.path().join("dekaf.toml"), file).unwrap();
    let settings =
        [("kafka.sasl.password", "hunter2"), ("dlq.max_failures", "3"), ("rate_limit", "30/m")];
    let operator = Operator::new(crate::SERVICE, &scene, &settings);

    let (table, as_json) = (operator.run(0, "list"), operator.run(0, "list main --json"));
    table.says(&["concurrency", "7", "dekaf.toml:6"]).says(&["On failure", "4 calls in place"]);
    for ran in [&table, &as_json] {
        assert!(!ran.output.contains("hunter") && ran.log.is_empty(), "{ran:?}");
    }
    let shown = &as_json.json()["consumers"][0]["settings"];
    for (key, value, from) in [
        ("order", "partition", "default"),
        ("retry", "true", "dekaf.toml:7"),
        ("retry.backoff", "100ms", "default"),
        ("dlq", "true", "DEKAF_CONSUMERS__MAIN__DLQ__MAX_FAILURES"),
        ("rate_limit", "30/m", "DEKAF_CONSUMERS__MAIN__RATE_LIMIT"),
        ("kafka.security.protocol", "sasl_ssl", "dekaf.toml:2"),
        ("kafka.sasl.password", "[hidden]", "DEKAF_CONSUMERS__MAIN__KAFKA__SASL_PASSWORD"),
        ("producer.ssl.key.password", "[hidden]", "dekaf.toml:9"),
    ] {
        assert_eq!(shown[key], json!({ "value": value, "from": from }), "{key}");
    }

    let misspelt = Operator::new(crate::SERVICE, &scene, &[("kafka.pasword", "hunter2")]);
    assert!(
        !format!("{:?}", misspelt.run(1, "list").says(&["no such property"])).contains("hunter")
    );
}

#[test]
fn every_value_that_list_shows_can_be_given_back() {
    let scene = lonely_scene();
    let settings = [
        ("retry.delay", "1500us"),
        ("retry_topics", "5s,90s"),
        ("dlq.topic", "dead"),
        ("breaker", "true"),
        ("timeout", "2m"),
        ("rate_limit", "7/10m"),
        ("start", "-2h"),
        ("HANDLER", "batch"),
    ];
    let values = |settings: &[(&str, &str)]| {
        let listed = Operator::new(crate::SERVICE, &scene, settings).json(0, "list");
        let shown = listed["consumers"][0]["settings"].as_object().unwrap().iter();
        shown
            .map(|(key, one)| (key.clone(), one["value"].as_str().unwrap().to_owned()))
            .collect::<Vec<_>>()
    };
    let first = values(&settings);
    assert!(first.contains(&("retry_topics".into(), "5s,90s".into())));
    let given = first.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    assert_eq!(values(&given.chain([("HANDLER", "batch")]).collect::<Vec<_>>()), first);
}

#[test]
fn mistakes_are_named_before_any_broker_is_asked() {
    let scene = lonely_scene();
    let operator = super::operator(&scene, &[]);
    operator.run(1, "lag mian").says(&["no consumer named", "did you mean `main`"]);
    operator.run(2, "dlq replay main --rate fast").says(&["--rate", "100/s"]);
    operator.run(2, "dlq list main --since yesterday").says(&["--since", "expected a time"]);
    operator.run(2, "dlq show main 7").says(&["orders.DLQ:0:7"]);
    operator.run(2, "offsets reset main --to soon").says(&["--to", "expected earliest"]);
    operator.run(2, "--json").says(&["goes with a command"]);
    operator.run(0, "--help").says(&["doctor"]);
    super::operator(&scene, &[("brokers", "embedded")])
        .run(1, "lag")
        .says(&["only inside the running service"]);
}

#[test]
fn the_manual_gives_each_default_that_is_in_effect() {
    let manual = include_str!("../../../../docs/configuration.md");
    let scene = lonely_scene();
    let features = [
        ("HANDLER", "batch"),
        ("share", "true"),
        ("retry", "true"),
        ("dlq", "true"),
        ("breaker", "true"),
    ];
    let mut compared = std::collections::BTreeSet::new();
    for settings in [&features[..], &[("HANDLER", "idempotent")]] {
        let listed = Operator::new(crate::SERVICE, &scene, settings).json(0, "list");
        for (key, shown) in listed["consumers"][0]["settings"].as_object().unwrap() {
            if shown["from"] == "default" {
                let row = manual.lines().find_map(|row| row.strip_prefix(&format!("| `{key}` |")));
                let default = row.unwrap().split('|').next().unwrap().trim_matches([' ', '`']);
                assert_eq!(shown["value"], default, "{key}");
                compared.insert(key.clone());
            }
        }
    }
    assert!(compared.len() > 30, "{compared:?}");
}
