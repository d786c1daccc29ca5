use dekaf::prelude::*;

struct Db;

fn id(_: Record<'_>) -> String {
    String::new()
}

#[consumer(topics = ["orders"], group = "billing", idempotent(key = id, store = Db))]
async fn bill() {}

fn main() {}
