//! Times a contender from outside, by the totals that it prints and by Linux's `/proc`.

use std::io::{BufRead, BufReader};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

use crate::contenders::Entrant;

/// A slow contender is timed over the records that it reaches in this long.
const TIME_LIMIT: Duration = Duration::from_secs(15);
const TICKS_A_SECOND: f64 = 100.0;

#[derive(Clone, Copy)]
pub(crate) struct Round {
    pub records_a_second: f64,
    pub cpu_nanos_a_record: f64,
    pub peak_mib: f64,
}

struct Sample {
    records: u64,
    at: Instant,
    cpu_seconds: f64,
}

pub(crate) fn time(mut entrant: Entrant, records: u64) -> anyhow::Result<Round> {
    let (id, output) = (entrant.0.id(), entrant.0.stdout.take().context("no output")?);
    let (sender, totals) = mpsc::channel();
    std::thread::spawn(move || {
        let totals =
            BufReader::new(output).lines().map_while(|line| line.ok()?.parse::<u64>().ok());
        totals
            .map_while(|records| {
                Some(Sample { records, at: Instant::now(), cpu_seconds: cpu_seconds(id).ok()? })
            })
            .try_for_each(|sample| sender.send(sample))
    });
    let mut samples =
        vec![totals.recv_timeout(Duration::from_secs(120)).context("it handled no record")?];
    let deadline = Instant::now() + TIME_LIMIT;
    while samples[samples.len() - 1].records < records {
        match totals.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Err(mpsc::RecvTimeoutError::Timeout) => break,
            sample => samples.push(sample.context("it ended early")?),
        }
    }
    let last = &samples[samples.len() - 1];
    let first = samples.iter().find(|sample| sample.records >= last.records / 4).unwrap_or(last);
    ensure!(first.records < last.records, "it handled too few records to time");
    let timed = (last.records - first.records) as f64;
    Ok(Round {
        records_a_second: timed / (last.at - first.at).as_secs_f64(),
        cpu_nanos_a_record: (last.cpu_seconds - first.cpu_seconds) * 1e9 / timed,
        peak_mib: mebibytes(id, "VmHWM:")?,
    })
}

/// Memory after 10 s and after 30 s, its peak, and the percentage of a core used in between.
pub(crate) fn watch(entrant: &Entrant) -> anyhow::Result<[f64; 4]> {
    let id = entrant.0.id();
    std::thread::sleep(Duration::from_secs(10));
    let (early, cpu) = (mebibytes(id, "VmRSS:")?, cpu_seconds(id)?);
    std::thread::sleep(Duration::from_secs(20));
    Ok([
        early,
        mebibytes(id, "VmRSS:")?,
        mebibytes(id, "VmHWM:")?,
        (cpu_seconds(id)? - cpu) / 20.0 * 100.0,
    ])
}

fn cpu_seconds(id: u32) -> anyhow::Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{id}/stat"))?;
    let user_and_system =
        stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
    Ok(user_and_system.map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_A_SECOND)
}

fn mebibytes(id: u32, field: &str) -> anyhow::Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{id}/status"))?;
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Ok(kibibytes.context("the process has ended")?.parse::<f64>()? / 1024.0)
}
