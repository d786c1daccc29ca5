use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing")]
struct Bill;

fn main() {}
