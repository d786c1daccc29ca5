use dekaf::prelude::*;

const ORDERS: u8 = 1;

#[consumer(topics = [ORDERS], group = "billing")]
async fn bill() {}

fn main() {}
