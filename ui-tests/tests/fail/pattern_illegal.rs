use dekaf::prelude::*;

#[consumer(pattern = "*.orders", group = "billing")]
async fn bill() {}

fn main() {}
