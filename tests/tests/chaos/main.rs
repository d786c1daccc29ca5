//! Service processes on three real brokers, under a seeded schedule of faults.
//!
//! `CHAOS_SEED` repeats a schedule, though not its timing, and `CHAOS_ROUNDS` cuts it short. The
//! long runs are the ignored tests.

mod checker;
mod outputs;
mod schedule;
mod team;

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use checker::Promise;
use dekaf_servers::{Java, Kafka, Proxy};
use team::{Plan, Team};

struct Cluster {
    kafka: Kafka,
    proxy: Proxy,
    java: Arc<Java>,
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
        let java = Java::start(&kafka.address()).into();
        Mutex::new(Cluster { proxy: Proxy::start(&kafka.proxy_ports()), java, kafka })
    });
    CLUSTER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One round for each order. In each, a team for each protocol and one with batches run at once.
fn consumer_groups() -> Vec<Vec<Plan>> {
    let protocols = ["eager", "cooperative", "kip-848"];
    let round = |(order, batch_protocol)| {
        let plan = |protocol, handler| Plan {
            protocol,
            order,
            promised_order: order,
            handler,
            extra: &[],
        };
        let singles = protocols.map(|protocol| plan(protocol, "single"));
        [&singles[..], &[plan(batch_protocol, "batch")]].concat()
    };
    ["partition", "key", "none"].into_iter().zip(protocols).map(round).collect()
}

fn share_groups() -> Vec<Vec<Plan>> {
    let plan = |handler| Plan {
        protocol: "share",
        order: "none",
        promised_order: "none",
        handler,
        extra: &[],
    };
    vec![vec![plan("single"), plan("batch")]]
}

/// The last team makes no transactions, so it must lose nothing and cannot be exact.
fn pipelines() -> Vec<Vec<Plan>> {
    const EXACT: (&str, &str) = ("transactional", "true");
    let plan = |protocol, handler, extra| Plan {
        protocol,
        order: "partition",
        promised_order: "partition",
        handler,
        extra,
    };
    vec![vec![
        plan("cooperative", "forward", &[EXACT]),
        plan("kip-848", "forward", &[EXACT, ("timeout", "400ms"), ("retry_topics", "200ms")]),
        plan("eager", "forward-batch", &[EXACT]),
        plan("cooperative", "forward", &[]),
    ]]
}

fn check_pipeline(team: &Team, log: Vec<dekaf_servers::Message>, seed: u64) {
    let read = |topic: String| team.scene.kafka.read(&topic);
    let mut pipeline = outputs::Pipeline { log, outputs: Vec::new(), dead_letters: Vec::new() };
    // A killed member's transaction hides what lies behind it until it has timed out.
    _ = dekaf_servers::wait_until(60, || {
        (pipeline.outputs, pipeline.dead_letters) =
            (read(team.scene.out()), read(team.scene.dlq()));
        pipeline.lost().is_none()
    });
    let (outputs, dead) = (pipeline.outputs.len(), pipeline.dead_letters.len());
    println!(
        "{:?}: {} records, {outputs} outputs, {dead} dead letters",
        team.plan,
        pipeline.log.len()
    );
    assert_eq!(pipeline.lost(), None, "CHAOS_SEED={seed}");
    let inexact = pipeline.inexact();
    assert_eq!(inexact.is_none(), team.plan.has("transactional"), "CHAOS_SEED={seed}: {inexact:?}");
}

fn keeps_every_promise(rounds: Vec<Vec<Plan>>, faults: usize, records: usize, default_seed: u64) {
    let seed = std::env::var("CHAOS_SEED").map_or(default_seed, |seed| seed.parse().unwrap());
    let (mut cluster, mut rng) = (cluster(), fastrand::Rng::with_seed(seed));
    println!("CHAOS_SEED={seed}");
    let most = std::env::var("CHAOS_ROUNDS").map_or(usize::MAX, |most| most.parse().unwrap());
    for plans in rounds.into_iter().take(most) {
        let mut teams: Vec<_> = plans.into_iter().map(|plan| Team::new(&cluster, plan)).collect();
        schedule::run(&mut cluster, &mut teams, &mut rng, faults, records);
        for team in &mut teams {
            let evidence = team.finish();
            if team.plan.publishes() {
                check_pipeline(team, evidence.log.clone(), seed);
            }
            // An abort repeats calls, and only what is committed counts.
            if team.plan.has("transactional") {
                continue;
            }
            let verdict = checker::check(&evidence);
            println!("{:?}: {}", team.plan, verdict.summary);
            assert!(verdict.broken.is_empty(), "CHAOS_SEED={seed}: {:#?}", verdict.broken);
        }
    }
}

#[test]
fn a_short_run_keeps_every_promise() {
    keeps_every_promise(consumer_groups(), 14, 8_000, 1);
}

#[test]
fn a_short_run_of_share_groups_keeps_every_promise() {
    keeps_every_promise(share_groups(), 14, 8_000, 1);
}

#[test]
fn a_short_run_of_pipelines_publishes_exactly_once() {
    keeps_every_promise(pipelines(), 14, 8_000, 1);
}

#[test]
#[ignore = "it takes about four minutes"]
fn a_long_run_of_pipelines_publishes_exactly_once() {
    keeps_every_promise(pipelines(), 84, 100_000, fastrand::u64(..));
}

#[test]
#[ignore = "it takes about ten minutes"]
fn a_long_run_keeps_every_promise() {
    keeps_every_promise(consumer_groups(), 70, 85_000, fastrand::u64(..));
}

#[test]
#[ignore = "it takes about five minutes"]
fn a_long_run_of_share_groups_keeps_every_promise() {
    keeps_every_promise(share_groups(), 112, 150_000, fastrand::u64(..));
}

#[test]
fn the_checker_catches_early_commits_and_broken_key_order() {
    let mut cluster = cluster();
    let honest = Plan {
        protocol: "cooperative",
        order: "key",
        promised_order: "key",
        handler: "single",
        extra: &[],
    };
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
