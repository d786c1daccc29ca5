//! Collects what dekaf logs in this process.

use std::io::Write;
use std::sync::{Mutex, Once};

use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

static TEXT: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Collector;

impl Write for Collector {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        TEXT.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Begins collecting, unless that has begun.
pub fn collect() {
    static BEGUN: Once = Once::new();
    BEGUN.call_once(|| {
        // With no spans for the calls, as under dekaf's own logger.
        let filter: Targets = "info,dekaf::call=off".parse().unwrap();
        tracing_subscriber::fmt()
            .with_ansi(false)
            .with_writer(|| Collector)
            .finish()
            .with(filter)
            .init();
    });
}

/// The lines so far that hold every one of `words`.
pub fn with(words: &[&str]) -> Vec<String> {
    let text = String::from_utf8_lossy(&TEXT.lock().unwrap()).into_owned();
    text.lines()
        .filter(|line| words.iter().all(|word| line.contains(word)))
        .map(String::from)
        .collect()
}
