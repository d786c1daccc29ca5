use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing")]
async fn bill<T: Send>(_: Json<T>) {}

fn main() {}
