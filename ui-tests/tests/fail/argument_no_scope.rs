use dekaf::prelude::*;

struct Db;

#[consumer(topics = ["orders"], group = "billing")]
async fn bill(_: &mut Db) {}

fn main() {}
