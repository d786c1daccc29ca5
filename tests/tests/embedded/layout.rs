//! The tiers of `dekaf/src`, as the architecture page has them.

use std::path::{Path, PathBuf};

const TIERS: [&str; 6] = ["words", "decisions", "contracts", "clients", "runtime", "doors"];

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

#[test]
fn a_tier_imports_only_from_those_above_it() {
    let (source, mut upward) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../dekaf/src"), 0);
    for (rank, tier) in TIERS.iter().enumerate() {
        for file in files(&source.join(tier)) {
            let text = std::fs::read_to_string(&file).unwrap();
            let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            for path in code.flat_map(|line| line.split("crate::").skip(1)) {
                let named = TIERS.iter().position(|other| path.starts_with(other));
                assert!(named.is_some_and(|named| named <= rank), "{file:?} uses crate::{path}");
                upward += 1;
            }
            let decides = text.contains("tokio::")
                || text.split("#[cfg(test)]").next().unwrap().contains("::now()");
            let is_test = file.ends_with("simulation.rs") || file.ends_with("ladder_tests.rs");
            assert!(
                *tier != "decisions" || !decides || is_test,
                "{file:?} has a runtime or a clock"
            );
        }
    }
    assert!(upward > 100);
}
