//! The transaction scope and the idempotency store, on PostgreSQL.

use std::sync::LazyLock;
use std::time::Duration;

use dekaf::idempotency::{Claimed, Lease, MemoryStore, Store};
use dekaf::postgres::{PostgresStore, Transaction};
use dekaf_servers::{Message, Postgres};
use dekaf_tests::database::{TABLE, insert, key};
use dekaf_tests::eventually;
use dekaf_tests::scene::{Running, Scene, block_on};
use dekaf_tests::script::obey;
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

use crate::SERVICE;

static SHARED: LazyLock<(Postgres, PgPool)> = LazyLock::new(database);

fn database() -> (Postgres, PgPool) {
    let postgres = Postgres::start();
    let pool = block_on(
        PgPoolOptions::new().acquire_timeout(Duration::from_secs(5)).connect(&postgres.url()),
    )
    .unwrap();
    block_on(sqlx::raw_sql(TABLE).execute(&pool)).unwrap();
    (postgres, pool)
}

/// How many rows the scene's topic has, and for how many different records.
fn rows(scene: &Scene) -> (i64, i64) {
    let count = sqlx::query_as(
        "SELECT count(*), count(DISTINCT (part, off)) FROM handled WHERE topic = $1",
    );
    block_on(count.bind(&scene.name).fetch_one(&SHARED.1)).unwrap()
}

fn keyed(partition: i32, key: impl ToString, value: &str) -> Message {
    Message { key: Some(key.to_string().into()), ..Message::to(partition, value) }
}

fn spawn(scene: &Scene, settings: &[(&str, &str)]) -> dekaf_tests::process::Process {
    let url = SHARED.0.url();
    let usual = [
        ("HANDLER", "database"),
        ("DATABASE_URL", &url),
        ("kafka.session.timeout.ms", "4000"),
        ("kafka.heartbeat.interval.ms", "300"),
    ];
    scene.spawn(SERVICE, &[&usual, settings].concat())
}

#[test]
fn two_processes_under_kill_9_lose_no_row() {
    let scene = Scene::new(4);
    scene.fill(4, 1_000, "sleep 5");
    let settings = [("idempotent", "false"), ("shutdown.timeout", "1s")];
    let mut services = [spawn(&scene, &settings), spawn(&scene, &settings)];
    for (round, reached) in [300, 1_000, 1_700, 2_400].into_iter().enumerate() {
        eventually!(rows(&scene).1 >= reached);
        services[round % 2] = spawn(&scene, &settings);
    }
    eventually!(120, scene.committed() == [1_000; 4]);
    assert_eq!(rows(&scene).1, 4_000);
}

#[test]
fn failures_panics_and_timeouts_roll_back() {
    let scene = Scene::new(1);
    scene.send(0, ["fail 1", "panic 1", "hang 1", "reject"]);
    let options = scene.options(&[("timeout", "3s"), ("dlq.max_failures", "2")]);
    let _service = Running::start(scene.run::<insert>(options).state(SHARED.1.clone()));
    eventually!(scene.committed() == [4]);
    assert_eq!((rows(&scene), scene.journal.count("begin")), ((3, 3), 7));
}

#[dekaf::handler]
async fn swallow_an_error(tx: &mut Transaction) {
    _ = sqlx::query("SELECT 1 / 0").execute(&mut **tx).await;
}

#[test]
fn a_transaction_that_cannot_commit_is_a_failure_even_if_the_handler_accepts() {
    let scene = Scene::new(1);
    scene.send(0, ["ok"]);
    let _service = Running::start(
        scene.run::<swallow_an_error>(scene.options(&[("dlq", "true")])).state(SHARED.1.clone()),
    );
    eventually!(scene.committed() == [1]);
    assert!(
        scene.kafka.read(&scene.dlq())[0]
            .header("dlq.error.message")
            .contains("transaction is aborted")
    );
}

#[test]
fn a_crash_between_claim_and_completion_does_not_skip_the_record() {
    let scene = Scene::new(1);
    scene.kafka.send(
        &scene.name,
        [
            keyed(0, "a", "ok"),
            keyed(0, "b", "sleep 3000"),
            keyed(0, "a", "ok"),
            keyed(0, "b", "ok"),
        ],
    );
    let crashing = spawn(&scene, &[("idempotent.lease", "8s")]);
    eventually!(scene.journal.count("begin") == 2);
    drop(crashing);

    let _service = spawn(&scene, &[]);
    eventually!(scene.committed() == [4]);
    assert_eq!(scene.journal.accepted(), [(0, 0), (0, 1)].into());
    assert_eq!(rows(&scene), (2, 2));
}

#[test]
fn a_store_that_is_down_loses_nothing_and_spends_no_attempt() {
    let (scene, (mut postgres, pool)) = (Scene::new(2), database());
    let store = block_on(PostgresStore::new(pool)).unwrap();
    let options = scene.options(&[("dlq", "true")]).idempotent::<PostgresStore, _>(key);
    let service = Running::start(scene.run::<obey>(options).state(store));
    scene.kafka.send(&scene.name, (0..600).map(|at| keyed(at % 2, at % 400, "sleep 10")));
    eventually!(scene.journal.count("accept") > 20);
    postgres.kill();
    eventually!(scene.logged(&["the idempotency store failed"]));
    assert!(scene.journal.count("accept") < 400);

    postgres.revive();
    eventually!(120, scene.committed() == [300, 300]);
    let counts = service.status().counts;
    assert_eq!(
        (scene.journal.count("accept"), counts.duplicates, counts.dead_letters),
        (400, 200, 0)
    );
}

async fn keeps_the_contract(store: impl Store) {
    let key = format!("\0{}", "long".repeat(5_000));
    let (mut ours, theirs) = (Lease::new("g", &key), Lease::new("g", &key));
    let brief = Duration::from_millis(50);
    assert_eq!(store.claim(&ours).await.unwrap(), Claimed::Acquired);
    assert_eq!(store.claim(&Lease::new("another group", &key)).await.unwrap(), Claimed::Acquired);
    store.release(&theirs).await.unwrap();
    assert_eq!(store.claim(&theirs).await.unwrap(), Claimed::Leased);
    assert!(!store.renew(&theirs).await.unwrap());

    ours.duration = brief;
    assert!(store.renew(&ours).await.unwrap());
    tokio::time::sleep(2 * brief).await;
    assert_eq!(store.claim(&theirs).await.unwrap(), Claimed::Acquired);
    assert!(!store.renew(&ours).await.unwrap());
    store.complete(&theirs).await.unwrap();
    store.release(&theirs).await.unwrap();
    assert_eq!(store.claim(&ours).await.unwrap(), Claimed::Completed);

    ours.retention = brief;
    store.complete(&ours).await.unwrap();
    tokio::time::sleep(2 * brief).await;
    assert_eq!(store.claim(&theirs).await.unwrap(), Claimed::Acquired);
}

#[test]
fn both_stores_keep_the_same_contract() {
    block_on(keeps_the_contract(MemoryStore::new(10)));
    block_on(keeps_the_contract(block_on(PostgresStore::new(SHARED.1.clone())).unwrap()));
}

#[test]
fn rows_of_version_1_are_read_expired_ones_swept_and_another_version_refused() {
    let (_postgres, pool) = database();
    block_on(async {
        sqlx::raw_sql(include_str!("../../fixtures/idempotency-1.sql"))
            .execute(&pool)
            .await
            .unwrap();
        let store = PostgresStore::new(pool.clone()).await.unwrap();
        for (key, answer) in [("completed", Claimed::Completed), ("leased", Claimed::Leased)] {
            assert_eq!(store.claim(&Lease::new("billing", key)).await.unwrap(), answer);
        }
        let left: i64 = sqlx::query_scalar("SELECT count(*) FROM dekaf_idempotency")
            .fetch_one(&pool)
            .await
            .unwrap();
        assert_eq!(left, 2);

        sqlx::raw_sql("COMMENT ON TABLE dekaf_idempotency IS 'dekaf idempotency, version 9'")
            .execute(&pool)
            .await
            .unwrap();
        assert!(PostgresStore::new(pool).await.unwrap_err().to_string().contains("version 9"));
    });
}
