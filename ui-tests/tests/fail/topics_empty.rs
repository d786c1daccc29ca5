use dekaf::prelude::*;

#[consumer(topics = [], group = "billing")]
async fn bill() {}

fn main() {}
