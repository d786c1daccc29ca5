//! What consumers add to a user's `cargo check`.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::ensure;

pub(crate) const NAME: &str = "cargo-check";

pub(crate) fn run() -> anyhow::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize()?;
    let folder = root.join("target/user");
    fs::create_dir_all(folder.join("src"))?;
    fs::copy(root.join("Cargo.lock"), folder.join("Cargo.lock"))?;
    let manifest = "[workspace]\n[package]\nname = 'user'\nedition = '2024'\n[dependencies]\ndekaf.path = '../../dekaf'\n";
    fs::write(folder.join("Cargo.toml"), manifest)?;
    let check = |count: usize| -> anyhow::Result<f64> {
        let consumer = |at| {
            format!(
                "#[consumer(topics = [\"t{at}\"], group = \"g\", retry(attempts = 3), dlq)]\n\
                 async fn c{at}(Key(_): Key<&str>, Json(_): Json<Vec<u64>>, _: State<u8>) -> Ack {{ Ack::Accept }}\n"
            )
        };
        let consumers: String = (0..count).map(consumer).collect();
        fs::write(folder.join("src/lib.rs"), format!("pub use dekaf::prelude::*;\n{consumers}"))?;
        let (began, mut cargo) = (Instant::now(), Command::new("cargo"));
        cargo.args(["check", "--quiet"]).env("CARGO_INCREMENTAL", "0").current_dir(&folder);
        ensure!(cargo.status()?.success(), "the user's crate does not compile");
        Ok(began.elapsed().as_secs_f64())
    };
    check(1)?;
    println!("\n| Workload | No consumer | 100 consumers |\n|---|--:|--:|");
    println!("| `{NAME}` | {:.2} s | {:.2} s |", check(0)?, check(100)?);
    Ok(())
}
