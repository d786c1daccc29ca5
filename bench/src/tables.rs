//! Runs the rounds of each kind of workload, and prints its table.

use std::time::Duration;

use anyhow::Context;
use dekaf_servers::Client;

use crate::clusters::Clusters;
use crate::contenders::Contender;
use crate::workloads::Workload;
use crate::{delays, measure};

const TIME_LIMIT: Duration = Duration::from_secs(8);

pub(crate) struct Tables {
    pub clusters: Clusters,
    pub rounds: usize,
    pub with_peers: bool,
}

impl Tables {
    pub(crate) fn field(&self, workload: &Workload) -> Vec<Contender> {
        let takes_part = |one: &Contender| self.with_peers || !one.is_peer();
        workload.contenders.iter().copied().filter(takes_part).collect()
    }

    /// Gives dekaf's ratio to the best peer of each workload that has any.
    pub(crate) fn throughput(
        &mut self,
        workloads: &[Workload],
    ) -> anyhow::Result<Vec<(&'static str, String, f64)>> {
        let mut bars = Vec::new();
        for (at, workload) in workloads.iter().enumerate() {
            let site = self.clusters.prepare(workload)?;
            let results = self.interleave(workload, |contender| {
                measure::time(contender.start(workload, &site)?, workload.records, TIME_LIMIT)
            })?;
            if at == 0 {
                println!(
                    "\n| Workload | Contender | Records a second | dekaf is | CPU a record | Peak memory |"
                );
                println!("|---|---|--:|--:|--:|--:|");
            }
            let ours = median(&results[0].1, |round| round.records_a_second).records_a_second;
            let peers = results.iter().filter(|(contender, _)| contender.is_peer());
            let ratios = peers.map(|(peer, rounds)| {
                (peer, ours / median(rounds, |it| it.records_a_second).records_a_second)
            });
            bars.extend(
                ratios
                    .min_by(|a, b| a.1.total_cmp(&b.1))
                    .map(|(peer, ratio)| (workload.name, peer.name(), ratio)),
            );
            for (contender, rounds) in &results {
                let measure::Round { records_a_second: rate, cpu_nanos_a_record: cpu, peak_mib } =
                    median(rounds, |round| round.records_a_second);
                let ratio = ratio(*contender, ours / rate);
                let digits = usize::from(rate < 1e4);
                let (name, contender, thousands) = (workload.name, contender.name(), rate / 1e3);
                println!(
                    "| `{name}` | {contender} | {thousands:.digits$} k | {ratio} | {cpu:.0} ns | {peak_mib:.0} MiB |"
                );
            }
        }
        Ok(bars)
    }

    pub(crate) fn latency(&mut self, workload: &Workload) -> anyhow::Result<()> {
        let site = self.clusters.prepare(workload)?;
        let kafka = Client::new(&site.brokers);
        let results = self.interleave(workload, |contender| {
            delays::measure(contender.start(workload, &site)?, &workload.topic, &kafka)
        })?;
        println!("\n| Workload | Contender | p50 | dekaf takes | p99 | dekaf takes |");
        println!("|---|---|--:|--:|--:|--:|");
        let medians = |rounds: &[[f64; 2]]| [0, 1].map(|at| median(rounds, |round| round[at])[at]);
        let ours = medians(&results[0].1);
        for (contender, rounds) in &results {
            let theirs = medians(rounds);
            let cells = |at: usize| {
                format!("{:.0} µs | {}", theirs[at], ratio(*contender, ours[at] / theirs[at]))
            };
            println!(
                "| `{}` | {} | {} | {} |",
                workload.name,
                contender.name(),
                cells(0),
                cells(1)
            );
        }
        Ok(())
    }

    pub(crate) fn first_record(&mut self, workload: &Workload) -> anyhow::Result<()> {
        let site = self.clusters.prepare(workload)?;
        let results = self.interleave(workload, |contender| {
            Ok(measure::first_record(|| contender.start(workload, &site))?.as_secs_f64() * 1e3)
        })?;
        println!("\n| Workload | Contender | Start to first record | dekaf takes |");
        println!("|---|---|--:|--:|");
        let ours = median(&results[0].1, |&millis| millis);
        for (contender, rounds) in &results {
            let millis = median(rounds, |&millis| millis);
            let ratio = ratio(*contender, ours / millis);
            println!("| `{}` | {} | {millis:.0} ms | {ratio} |", workload.name, contender.name());
        }
        Ok(())
    }

    pub(crate) fn memory(&mut self, workloads: &[Workload]) -> anyhow::Result<()> {
        for (at, workload) in workloads.iter().enumerate() {
            let site = self.clusters.prepare(workload)?;
            let [early, late, peak, cpu] =
                measure::watch(&Contender::Dekaf.start(workload, &site)?)?;
            if at == 0 {
                println!("\n| Workload | Memory at 10 s | At 30 s | Peak | Share of a core |");
                println!("|---|--:|--:|--:|--:|");
            }
            println!(
                "| `{}` | {early:.0} MiB | {late:.0} MiB | {peak:.0} MiB | {cpu:.2}% |",
                workload.name
            );
        }
        Ok(())
    }

    /// Contenders take turns, so that a drift in the machine's speed meets them all.
    fn interleave<T>(
        &self,
        workload: &Workload,
        round: impl Fn(Contender) -> anyhow::Result<T>,
    ) -> anyhow::Result<Vec<(Contender, Vec<T>)>> {
        let mut results: Vec<_> =
            self.field(workload).into_iter().map(|one| (one, Vec::new())).collect();
        for _ in 0..self.rounds {
            for (contender, own) in &mut results {
                let about = || format!("{} on {}", contender.name(), workload.name);
                own.push(round(*contender).with_context(about)?);
            }
        }
        Ok(results)
    }
}

fn median<T: Copy>(rounds: &[T], by: impl Fn(&T) -> f64) -> T {
    let mut rounds = rounds.to_vec();
    rounds.sort_by(|a, b| by(a).total_cmp(&by(b)));
    rounds[rounds.len() / 2]
}

fn ratio(contender: Contender, ratio: f64) -> String {
    if contender == Contender::Dekaf { String::new() } else { format!("{ratio:.2}x") }
}
