use dekaf::prelude::*;

struct Order;

#[consumer(topics = ["orders"], group = "billing")]
async fn bill(_: &str, _order: Order) {}

fn main() {}
