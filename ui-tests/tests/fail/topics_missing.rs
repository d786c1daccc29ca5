use dekaf::prelude::*;

#[consumer(group = "billing")]
async fn bill() {}

fn main() {}
