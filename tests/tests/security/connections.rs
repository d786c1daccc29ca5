//! The direct fetcher's connections by themselves. In a service, librdkafka is refused first.

use dekaf_tests::scene::block_on;
use dekaf_wire::{Config, Connection, Connector, Error, Token};
use tokio::sync::watch;

use crate::cases::{Way, accepted, refused};

fn connect(way: &Way) -> Result<Connection, Error> {
    let mut config = Config::default();
    for (name, value) in &way.properties {
        config.set(name, value).unwrap();
    }
    let token = way.token.clone().map(|value| Token { value, extensions: Vec::new() });
    let (_provider, tokens) = watch::channel(token);
    block_on(async {
        let connector = Connector::new(config, way.token.is_some().then_some(tokens)).unwrap();
        connector.connect(&way.address).await
    })
}

#[test]
fn every_right_way_is_let_in() {
    let fault = |(name, way)| connect(&way).err().map(|error| format!("{name}: {error}"));
    let faults: Vec<_> = accepted().into_iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn every_wrong_way_is_refused_with_its_cause_and_no_secret() {
    let fault = |(name, way, causes)| {
        let verdict = match connect(&way) {
            Ok(_) => Err("it was let in".into()),
            Err(error) => way.judge(&error.to_string(), causes),
        };
        verdict.err().map(|fault| format!("{name}: {fault}"))
    };
    let faults: Vec<_> = refused().into_iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "{faults:#?}");
}
