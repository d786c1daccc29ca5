use dekaf::prelude::*;

struct Order;

#[consumer(topics = ["orders"], group = "billing")]
async fn bill(_: Json<Order>) {}

fn main() {}
