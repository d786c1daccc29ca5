use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing", reply_to = "receipts")]
async fn bill() {}

fn main() {}
