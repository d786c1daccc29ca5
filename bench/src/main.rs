//! Starts Kafka, fills topics, and prints a side-by-side table: `cargo run --release -p dekaf-bench`.
//!
//! Arguments name the workloads to run; with none, all are. `--no-peers` leaves out the other
//! frameworks, which are built from `peers/`.

mod by_hand;
mod contenders;
mod measure;
mod meter;
mod with_dekaf;
mod workloads;

use anyhow::{Context, bail, ensure};
use contenders::Contender;
use dekaf_servers::{Client, Kafka};
use meter::Task;
use workloads::{TIMED, WATCHED, Workload};

const ROUNDS: usize = 3;
/// Brokers of your own, whose topics are kept between runs.
const OWN_BROKERS: &str = "BENCH_KAFKA_BROKERS";

fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1).peekable();
    match arguments.next_if(|first| first.starts_with("--as-")).as_deref() {
        Some("--as-dekaf") => {
            Ok(with_dekaf::run(Task::from_arguments(&mut arguments), arguments.collect())?)
        }
        Some(_) => by_hand::run(&Task::from_arguments(&mut arguments)),
        None => compare(arguments.collect()),
    }
}

fn compare(mut names: Vec<String>) -> anyhow::Result<()> {
    ensure!(!cfg!(debug_assertions), "benchmarks need `--release`");
    let with_peers = names.extract_if(.., |name| name == "--no-peers").count() == 0;
    let known: Vec<_> = TIMED.iter().chain(WATCHED).map(|workload| workload.name).collect();
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        bail!("no workload is named {unknown}; there are {}", known.join(", "));
    }
    let is_chosen =
        |workload: &&Workload| names.is_empty() || names.iter().any(|name| name == workload.name);
    let field = |workload: &Workload| -> Vec<Contender> {
        workload
            .contenders
            .iter()
            .copied()
            .filter(|one| with_peers || !Contender::PEERS.contains(one))
            .collect()
    };
    let needed = |peer: &Contender| {
        TIMED.iter().filter(is_chosen).any(|workload| field(workload).contains(peer))
    };
    Contender::PEERS.into_iter().filter(needed).try_for_each(Contender::build)?;

    let own = std::env::var(OWN_BROKERS).ok();
    let started = own.is_none().then(|| Kafka::start_for_benchmarks(1));
    let kafka =
        Client::new(&own.or_else(|| started.as_ref().map(Kafka::address)).unwrap_or_default());

    for (at, workload) in TIMED.iter().filter(is_chosen).enumerate() {
        if at == 0 {
            println!(
                "| Workload | Contender | Records a second | dekaf is | CPU a record | Peak memory |"
            );
            println!("|---|---|--:|--:|--:|--:|");
        }
        prepare(workload, &kafka)?;
        race(workload, &field(workload), kafka.address())?;
    }
    for (at, workload) in WATCHED.iter().filter(is_chosen).enumerate() {
        if at == 0 {
            println!("\n| Workload | Memory at 10 s | At 30 s | Peak | Share of a core |");
            println!("|---|--:|--:|--:|--:|");
        }
        prepare(workload, &kafka)?;
        let [early, late, peak, cpu] =
            measure::watch(&Contender::Dekaf.start(workload, kafka.address())?)?;
        println!(
            "| `{}` | {early:.0} MiB | {late:.0} MiB | {peak:.0} MiB | {cpu:.2}% |",
            workload.name
        );
    }
    Ok(())
}

/// Fills the topic if it is new, and reads it once to warm the page cache and the broker.
fn prepare(workload: &Workload, kafka: &Client) -> anyhow::Result<()> {
    let topic = workload.topic;
    if kafka.in_sync(topic.name).is_empty() {
        topic.fill(kafka);
    }
    let reading =
        Workload { handler: "raw", settings: "", records: topic.records * 95 / 100, ..*workload };
    measure::time(Contender::Dekaf.start(&reading, kafka.address())?, reading.records)?;
    Ok(())
}

/// Prints the median of interleaved rounds for each contender. The first is dekaf.
fn race(workload: &Workload, field: &[Contender], brokers: &str) -> anyhow::Result<()> {
    let mut rounds = vec![Vec::new(); field.len()];
    for _ in 0..ROUNDS {
        for (contender, own) in field.iter().zip(&mut rounds) {
            let round = measure::time(contender.start(workload, brokers)?, workload.records);
            own.push(round.with_context(|| format!("{} on {}", contender.name(), workload.name))?);
        }
    }
    rounds
        .iter_mut()
        .for_each(|own| own.sort_by(|a, b| a.records_a_second.total_cmp(&b.records_a_second)));
    let ours = rounds[0][ROUNDS / 2].records_a_second;
    for (contender, own) in field.iter().zip(&rounds) {
        let measure::Round { records_a_second: rate, cpu_nanos_a_record: cpu, peak_mib } =
            own[ROUNDS / 2];
        let ratio = if *contender == Contender::Dekaf {
            String::new()
        } else {
            format!("{:.2}x", ours / rate)
        };
        let (name, contender, thousands) = (workload.name, contender.name(), rate / 1e3);
        println!(
            "| `{name}` | {contender} | {thousands:.0} k | {ratio} | {cpu:.0} ns | {peak_mib:.0} MiB |"
        );
    }
    Ok(())
}
