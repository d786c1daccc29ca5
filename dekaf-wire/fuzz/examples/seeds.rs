//! Writes well-formed inputs into each target's corpus.

use std::path::Path;

use dekaf_wire::trials::{batches_seed, responses_seed, shares_seed};

fn main() -> std::io::Result<()> {
    for (target, make) in [
        ("batches", batches_seed as fn(_) -> _),
        ("responses", responses_seed),
        ("shares", shares_seed),
    ] {
        let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
        std::fs::create_dir_all(&corpus)?;
        (0..200)
            .try_for_each(|seed| std::fs::write(corpus.join(format!("seed-{seed}")), make(seed)))?;
    }
    Ok(())
}
