//! Memory, with a million dead letters. It reads `/proc`, and so needs Linux.

use std::time::{Duration, Instant};

use dekaf_servers::Message;
use dekaf_tests::command::Operator;
use serde_json::Value;

use super::{keyed, letter_of, operator, scene_with_dlq};

const LIMIT_MIB: u64 = 128;

/// Runs a command, and checks and prints the peak of its resident memory.
fn measure(operator: &Operator, status: i32, line: &str) -> Value {
    let (began, mut command, mut peak) =
        (Instant::now(), operator.start(&format!("{line} --json")), 0);
    while command.process.status().is_none() {
        let facts =
            std::fs::read_to_string(format!("/proc/{}/status", command.process.id())).unwrap();
        let kib =
            facts.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
        peak = kib.map_or(peak, |kib| kib.parse::<u64>().unwrap() / 1024);
        std::thread::sleep(Duration::from_millis(10));
    }
    println!("{line}: {peak} MiB at most, {:.1?}", began.elapsed());
    assert!((1..LIMIT_MIB).contains(&peak));
    command.finish(status).json()
}

#[test]
#[ignore = "it takes minutes; DEAD_LETTERS sets another count"]
fn a_million_dead_letters_are_listed_and_replayed_in_bounded_memory() {
    let count =
        std::env::var("DEAD_LETTERS").map_or(1_000_000, |count| count.parse::<i64>().unwrap());
    let (scene, padding) = (scene_with_dlq(8), "x".repeat(200));
    // Every error is of its own kind, the filter takes every other one, and a tenth fail again.
    let letters = (0..count).map(|at| {
        let value = format!("{} {padding}", if at % 10 == 0 { "reject" } else { "ok" });
        let error: String = std::iter::repeat_with(fastrand::alphabetic).take(40).collect();
        let letter = letter_of(&scene.name, &scene.name, ((at % 64) as i32, at), &value);
        let letter = Message {
            partition: Some((at / 2 % 8) as i32),
            ..letter.with("dlq.error.message", error)
        };
        keyed(["even", "odd"][at as usize % 2], letter)
    });
    scene.kafka.send(&scene.dlq(), letters);
    let operator = operator(&scene, &[]);

    assert_eq!(measure(&operator, 0, "dlq list main")["remaining"], count);
    assert_eq!(measure(&operator, 0, "dlq replay main --key odd")["accepted"], count / 2);
    let rest = measure(&operator, 3, "dlq replay main");
    assert_eq!([&rest["accepted"], &rest["failed"]], [count / 10 * 4, count / 10]);
    assert_eq!(measure(&operator, 0, "dlq list main")["remaining"], count / 10);
    let accepted = (scene.journal.count("accept"), scene.journal.accepted().len());
    assert_eq!(accepted, (count as usize / 10 * 9, count as usize / 10 * 9));
}
