use dekaf::prelude::*;

#[consumer(topics = ["orders"], grop = "billing")]
async fn bill() {}

fn main() {}
