//! Kafka connections, an in-place record-batch reader and a fetcher, for dekaf.
