//! Starts Kafka, fills topics, and prints side-by-side tables: `cargo run --release -p dekaf-bench`.
//!
//! Arguments name the workloads to run; with none, all but `soak` are. `--no-peers` leaves out the
//! other frameworks, which are built from `peers/`. `--smoke` only shows that workloads run: it
//! takes one round on a fiftieth of the records. `BENCH_CHART` names a file for the chart.

mod build_time;
mod by_hand;
mod chart;
mod clusters;
mod contenders;
mod delays;
mod features;
mod framed;
mod measure;
mod meter;
mod singles;
mod soak;
mod tables;
mod tally;
mod topics;
mod with_dekaf;
mod workloads;

use anyhow::{bail, ensure};
use clusters::Clusters;
use meter::Task;
use tables::Tables;
use topics::Topic;
use workloads::{FIRST_RECORD, LATENCY, SOAK, TIMED, WATCHED, Workload};

fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1).peekable();
    match arguments.next_if(|first| first.starts_with("--as-")).as_deref() {
        Some("--as-dekaf") => {
            with_dekaf::run(Task::from_arguments(&mut arguments), arguments.collect())
        }
        Some(_) => by_hand::run(&Task::from_arguments(&mut arguments)),
        None => compare(arguments.collect()),
    }
}

fn compare(mut names: Vec<String>) -> anyhow::Result<()> {
    ensure!(!cfg!(debug_assertions), "benchmarks need `--release`");
    let mut has_flag = |flag| names.extract_if(.., |name| name == flag).count() > 0;
    let with_peers = !has_flag("--no-peers");
    let (rounds, shrink) = if has_flag("--smoke") { (1, 50) } else { (3, 1) };
    let usual = [TIMED, &[LATENCY], &[FIRST_RECORD], WATCHED];
    let known: Vec<_> = usual
        .concat()
        .iter()
        .chain([&SOAK])
        .map(|workload| workload.name)
        .chain([build_time::NAME])
        .collect();
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        bail!("no workload is named {unknown}; there are {}", known.join(", "));
    }
    let is_named = |workload: &Workload| names.iter().any(|name| name == workload.name);
    let chosen = usual.map(|kind| -> Vec<_> {
        let chosen = kind.iter().filter(|workload| names.is_empty() || is_named(workload));
        let shrunk = |workload: &Workload| {
            let topic = Topic { records: workload.topic.records / shrink, ..workload.topic };
            Workload { topic, records: workload.records / shrink, ..*workload }
        };
        chosen.map(shrunk).collect()
    });

    let mut tables = Tables { clusters: Clusters::default(), rounds, with_peers };
    let [timed, latency, first_record, watched] = &chosen;
    let raced = timed.iter().chain(first_record);
    let mut built = Vec::new();
    for contender in raced.flat_map(|workload| tables.field(workload)) {
        if !built.contains(&contender) {
            built.push_mut(contender).build()?;
        }
    }

    let bars = tables.throughput(timed)?;
    if let Some(path) = std::env::var_os("BENCH_CHART") {
        std::fs::write(path, chart::draw(&bars)?)?;
    }
    latency.iter().try_for_each(|workload| tables.latency(workload))?;
    first_record.iter().try_for_each(|workload| tables.first_record(workload))?;
    tables.memory(watched)?;
    // The soak has a cluster of its own.
    drop(tables);
    if names.is_empty() || names.iter().any(|name| name == build_time::NAME) {
        build_time::run()?;
    }
    if is_named(&SOAK) { soak::run() } else { Ok(()) }
}
