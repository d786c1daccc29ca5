//! Service processes on three real brokers, under a seeded schedule of faults.
//!
//! `CHAOS_SEED` repeats a schedule, though not its timing. The long run is the ignored test.

mod checker;
mod schedule;
mod team;

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use checker::Promise;
use dekaf_servers::{Kafka, Proxy};
use team::{Plan, Team};

struct Cluster {
    kafka: Kafka,
    proxy: Proxy,
}

impl Cluster {
    /// What was sent during a cut arrives after it, as stale commits would in a real network.
    fn set_cut(&self, cut: bool) {
        (0..3).for_each(|broker| self.proxy.set_cut(broker, cut));
    }
}

fn cluster() -> MutexGuard<'static, Cluster> {
    static CLUSTER: LazyLock<Mutex<Cluster>> = LazyLock::new(|| {
        let kafka = Kafka::start(3);
        Mutex::new(Cluster { proxy: Proxy::start(&kafka.proxy_ports()), kafka })
    });
    CLUSTER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One round for each order. In each, a team for each protocol and one with batches run at once.
fn keeps_every_promise(faults_a_round: usize, records_a_team: usize, default_seed: u64) {
    let seed = std::env::var("CHAOS_SEED").map_or(default_seed, |seed| seed.parse().unwrap());
    let (mut cluster, mut rng) = (cluster(), fastrand::Rng::with_seed(seed));
    println!("CHAOS_SEED={seed}");
    let protocols = ["eager", "cooperative", "kip-848"];
    for (order, batch_protocol) in ["partition", "key", "none"].into_iter().zip(protocols) {
        let plans = protocols.map(|protocol| Plan {
            protocol,
            order,
            promised_order: order,
            handler: "single",
        });
        let plans = plans.into_iter().chain([Plan {
            protocol: batch_protocol,
            handler: "batch",
            ..plans[0]
        }]);
        let mut teams: Vec<_> = plans.map(|plan| Team::new(&cluster, plan)).collect();
        schedule::run(&mut cluster, &mut teams, &mut rng, faults_a_round, records_a_team);
        for team in &mut teams {
            let verdict = checker::check(&team.finish());
            println!("{:?}: {}", team.plan, verdict.summary);
            assert!(verdict.broken.is_empty(), "CHAOS_SEED={seed}: {:#?}", verdict.broken);
        }
    }
}

#[test]
fn a_short_run_keeps_every_promise() {
    keeps_every_promise(14, 8_000, 1);
}

#[test]
#[ignore = "it takes about ten minutes"]
fn a_long_run_keeps_every_promise() {
    keeps_every_promise(70, 85_000, fastrand::u64(..));
}

#[test]
fn the_checker_catches_early_commits_and_broken_key_order() {
    let mut cluster = cluster();
    let honest =
        Plan { protocol: "cooperative", order: "key", promised_order: "key", handler: "single" };
    let sabotage = [
        (Plan { handler: "hasty", ..honest }, Promise::CommitsHaveReasons),
        (Plan { order: "none", ..honest }, Promise::OrderHolds),
    ];
    let mut teams = sabotage.map(|(plan, _)| Team::new(&cluster, plan));
    schedule::run(&mut cluster, &mut teams, &mut fastrand::Rng::with_seed(1), 0, 5_000);
    for (team, (_, promise)) in teams.iter_mut().zip(sabotage) {
        assert!(checker::check(&team.finish()).broken.contains_key(&promise), "{:?}", team.plan);
    }
}
