//! Batches that span partitions, while partitions come and go.

use dekaf_tests::eventually;
use dekaf_tests::scene::Scene;

use crate::SERVICE;

#[test]
fn batches_keep_order_and_repeat_nothing_through_rebalances() {
    let scene = Scene::new(4);
    let settings = [
        ("HANDLER", "batch"),
        ("batch.size", "40"),
        ("shutdown.timeout", "2s"),
        ("kafka.heartbeat.interval.ms", "300"),
    ];
    let mut services = vec![scene.spawn(SERVICE, &settings)];
    let mut sent = 0;
    let mut trickle_until_handled_by = |id| {
        eventually!({
            scene.fill(4, 15, "sleep 2");
            sent += 15;
            scene.journal.all("accept").iter().filter(|line| line.process == id).count() > 100
        });
    };
    trickle_until_handled_by(services[0].id());
    for _ in 0..2 {
        services.push(scene.spawn(SERVICE, &settings));
        trickle_until_handled_by(services[1].id());
        services.remove(0).terminate();
    }
    eventually!(scene.committed() == [sent; 4]);
    assert_eq!(scene.journal.count("accept"), 4 * sent as usize);
    scene.journal.assert_once_and_in_order();
}
