use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing")]
fn bill() {}

fn main() {}
