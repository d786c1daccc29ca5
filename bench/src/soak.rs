//! Runs dekaf for a long time on live, mixed records, and fails if it grows or loses any.

use std::sync::mpsc::Receiver;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use dekaf_servers::{Client, signal, wait_until};

use crate::clusters::Site;
use crate::contenders::{Contender, Entrant};
use crate::measure::{PATIENCE, mebibytes, open_files};
use crate::topics::Topic;
use crate::workloads::SOAK;

const LENGTH: &str = "BENCH_SOAK";
/// There is a producer for each.
const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
/// Each producer sends a burst on every beat, which makes 4,000 records a second in all.
const BEAT: Duration = Duration::from_millis(100);
const BURST: u64 = 80;
const RETENTION: [(&str, &str); 2] = [("retention.ms", "180000"), ("segment.bytes", "16777216")];
/// A cycle is a minute, or less where the soak would have fewer than this many.
const FEWEST_CYCLES: u32 = 11;
const WARM_UP_CYCLES: usize = 2;
const SAMPLES_A_CYCLE: u32 = 12;

struct Cycle {
    mib: f64,
    files: f64,
}

pub(crate) fn run() -> anyhow::Result<()> {
    let length = std::env::var(LENGTH).unwrap_or_else(|_| "30m".into());
    let length = humantime::parse_duration(&length).context(LENGTH)?;
    ensure!(length >= Duration::from_secs(10), "{LENGTH} must be 10s or more");
    let site = Site::alone(1);
    Client::new(&site.brokers).create(SOAK.topic.name, SOAK.topic.partitions, &RETENTION);
    // Its log is let through: a warning here is worth reading.
    let mut entrant = Entrant(Contender::Dekaf.command(&SOAK, &site)?.spawn()?);
    let totals = entrant.reports(Some)?;

    let end = Instant::now() + length;
    let producers = CODECS.map(|codec| {
        let kafka = Client::new(&site.brokers);
        thread::spawn(move || produce(&kafka, codec, end))
    });
    let (cycles, mut handled) = watch(&entrant, &totals, length)?;
    let sent = producers.into_iter().map(|producer| producer.join().ok()).sum::<Option<u64>>();
    let sent = sent.context("a producer failed")?;
    let is_whole = wait_until(PATIENCE.as_secs(), || {
        handled = totals.try_iter().last().unwrap_or(handled);
        handled == sent
    });
    println!("\nOf {sent} records, {handled} were handled.");
    ensure!(is_whole, "records are missing");
    judge(&cycles)
}

/// Gives how many records it sent.
fn produce(kafka: &Client, codec: &str, end: Instant) -> u64 {
    let (began, mut rng, mut sent) = (Instant::now(), fastrand::Rng::new(), 0);
    let orders = (0..).map_while(|id: u64| {
        let due = began + BEAT * (id / BURST) as u32;
        thread::sleep(due.saturating_duration_since(Instant::now()));
        let bytes = match rng.u32(..1_000) {
            0 => rng.usize(10_000..400_000),
            1..100 => rng.usize(200..4_000),
            _ => rng.usize(80..200),
        };
        (due < end).then(|| Topic { bytes, ..SOAK.topic }.order(id, &mut rng))
    });
    let properties = [("compression.codec", codec), ("linger.ms", "200")];
    kafka.send_with(&properties, SOAK.topic.name, orders.inspect(|_| sent += 1));
    sent
}

/// Stops the process for a quarter of each cycle, which is too short to cost it its membership.
fn watch(
    entrant: &Entrant,
    totals: &Receiver<u64>,
    length: Duration,
) -> anyhow::Result<(Vec<Cycle>, u64)> {
    let cycle = (length / FEWEST_CYCLES).min(Duration::from_secs(60));
    let (id, began, mut cycles, mut handled) = (entrant.0.id(), Instant::now(), Vec::new(), 0);
    println!("\n| Until | Memory | Peak so far | Open files | Records handled |");
    println!("|--:|--:|--:|--:|--:|");
    for _ in 0..length.as_nanos() / cycle.as_nanos() {
        thread::sleep(cycle / 4);
        signal(&entrant.0, "STOP");
        thread::sleep(cycle / 4);
        signal(&entrant.0, "CONT");
        let sample = |_| {
            thread::sleep(cycle / 2 / SAMPLES_A_CYCLE);
            mebibytes(id, "VmRSS:")
        };
        let mib = median((0..SAMPLES_A_CYCLE).map(sample).collect::<anyhow::Result<_>>()?);
        let (peak, files, before) = (mebibytes(id, "VmHWM:")?, open_files(id)?, handled);
        handled = totals.try_iter().last().unwrap_or(handled);
        let (until, records) = (began.elapsed().as_secs(), handled - before);
        println!("| {until} s | {mib:.1} MiB | {peak:.1} MiB | {files} | {records} |");
        cycles.push(Cycle { mib, files: files as f64 });
    }
    Ok((cycles, handled))
}

fn judge(cycles: &[Cycle]) -> anyhow::Result<()> {
    let warm = &cycles[WARM_UP_CYCLES..];
    let thirds = [&warm[..warm.len() / 3], &warm[warm.len() - warm.len() / 3..]];
    let medians =
        |of: fn(&Cycle) -> f64| thirds.map(|third| median(third.iter().map(of).collect()));
    let ([first, last], [first_files, last_files]) =
        (medians(|cycle| cycle.mib), medians(|cycle| cycle.files));
    println!("Memory was {first:.1} MiB in the first third, and {last:.1} MiB in the last.");
    ensure!(last <= first * 1.1 + 2.0, "memory grew");
    ensure!(last_files <= first_files + 2.0, "open files grew from {first_files} to {last_files}");
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(cycle: impl Fn(f64) -> Cycle) -> Result<(), String> {
        let cycles: Vec<_> = (0..30).map(f64::from).map(cycle).collect();
        judge(&cycles).map_err(|error| error.to_string())
    }

    #[test]
    fn growth_fails_the_soak_unless_it_is_warm_up() {
        assert_eq!(verdict(|at| Cycle { mib: 10.0 + 10.0 * at.min(2.0), files: 28.0 }), Ok(()));
        let leak = verdict(|at| Cycle { mib: 20.0 + at / 3.0, files: 28.0 });
        assert_eq!(leak, Err("memory grew".into()));
        assert!(verdict(|at| Cycle { mib: 20.0, files: 28.0 + at }).is_err());
    }
}
