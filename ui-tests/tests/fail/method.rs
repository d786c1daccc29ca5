use dekaf::prelude::*;

struct Billing;

impl Billing {
    #[consumer(topics = ["orders"], group = "billing")]
    async fn bill(&self) {}
}

fn main() {}
