//! Side-by-side benchmarks on real Kafka.
