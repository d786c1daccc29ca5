use dekaf::prelude::*;

#[consumer(topics = ["orders"], group = "billing")]
async fn bill() {
    let shared = std::rc::Rc::new(1);
    tokio::task::yield_now().await;
    drop(shared);
}

fn main() {}
