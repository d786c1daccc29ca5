//! Programs that show dekaf at work. Each is in `examples/`, and runs with `cargo run --example`.
