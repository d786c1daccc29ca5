//! Times a contender from outside, by the totals that it prints and by Linux's `/proc`.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use nix::time::ClockId;

use crate::contenders::Entrant;

/// How long to wait for what should take moments.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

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

/// A slow contender is timed over the records that it reaches within `limit` of its first.
pub(crate) fn time(mut entrant: Entrant, records: u64, limit: Duration) -> anyhow::Result<Round> {
    let id = entrant.0.id();
    let totals = entrant.reports(move |records| {
        Some(Sample { records, at: Instant::now(), cpu_seconds: cpu_seconds(id).ok()? })
    })?;
    let mut samples = vec![totals.recv_timeout(PATIENCE).context("it handled no record")?];
    let deadline = Instant::now() + limit;
    while samples[samples.len() - 1].records < records {
        match totals.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Err(mpsc::RecvTimeoutError::Timeout) => break,
            sample => samples.push(sample.context("it ended early")?),
        }
    }
    let last = &samples[samples.len() - 1];
    let quarter = last.records.min(records) / 4;
    let first = samples.iter().find(|sample| sample.records >= quarter).unwrap_or(last);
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

/// From before the process starts until it has handled a record.
pub(crate) fn first_record(
    start: impl FnOnce() -> anyhow::Result<Entrant>,
) -> anyhow::Result<Duration> {
    let began = Instant::now();
    let mut entrant = start()?;
    let reports = entrant.reports(move |_| Some(began.elapsed()))?;
    reports.recv_timeout(PATIENCE).context("it handled no record")
}

/// Reads the process's CPU clock, which is finer than the 10 ms ticks of `/proc`.
fn cpu_seconds(id: u32) -> anyhow::Result<f64> {
    // What `clock_getcpuclockid` gives on Linux. Calling it would not compile on macOS.
    let clock = ClockId::from_raw(((!id << 3) | 2) as _);
    Ok(Duration::from(clock.now()?).as_secs_f64())
}

pub(crate) fn open_files(id: u32) -> anyhow::Result<usize> {
    Ok(std::fs::read_dir(format!("/proc/{id}/fd"))?.count())
}

pub(crate) fn mebibytes(id: u32, field: &str) -> anyhow::Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{id}/status"))?;
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Ok(kibibytes.context("the process has ended")?.parse::<f64>()? / 1024.0)
}
