//! A service with one consumer, `main`, for tests that need a process to signal and kill.
//!
//! It is configured like any dekaf service. `HANDLER` chooses what it runs, `SUBSCRIBER` gives
//! it one of its own, and `TOKEN` is its OAuth token.

use std::time::{Duration, SystemTime};

use dekaf::idempotency::MemoryStore;
use dekaf::{OAuthToken, Options};
use dekaf_tests::journal::Journal;
use dekaf_tests::script::{forward, forward_batch, hasty, obey, obey_batch};

#[tokio::main(worker_threads = 2)]
async fn main() {
    // Standard input closes when the test ends, however it ends.
    std::thread::spawn(|| {
        _ = std::io::stdin().read_line(&mut String::new());
        std::process::exit(3);
    });
    if std::env::var_os("SUBSCRIBER").is_some() {
        tracing_subscriber::fmt().with_ansi(false).with_writer(std::io::stderr).init();
    }
    let options = Options::new().topics(["orders"]).group("billing");
    let (run, journal) = (dekaf::run(), Journal::open("journal"));
    let run = match std::env::var("HANDLER").as_deref() {
        Ok("batch") => run.state(journal).consumer::<obey_batch>("main", options),
        Ok("forward") => run.state(journal).consumer::<forward>("main", options),
        Ok("forward-batch") => run.state(journal).consumer::<forward_batch>("main", options),
        Ok("hasty") => run.state(journal).consumer::<hasty>("main", options),
        Ok("idempotent") => {
            let options = options.idempotent::<MemoryStore, _>(|record| record.to_string());
            run.state(journal).state(MemoryStore::new(100)).consumer::<obey>("main", options)
        }
        Ok("policy") => run.state(journal).consumer::<obey>("main", options.retry_policy(|_| None)),
        Ok("stateless") => run.consumer::<obey>("main", options),
        #[cfg(feature = "real")]
        Ok("database") => {
            use dekaf::postgres::PostgresStore;
            use dekaf_tests::database::{insert, key};
            let pool =
                sqlx::PgPool::connect(&std::env::var("DATABASE_URL").unwrap()).await.unwrap();
            let run = run.state(PostgresStore::new(pool.clone()).await.unwrap()).state(pool);
            run.state(journal)
                .consumer::<insert>("main", options.idempotent::<PostgresStore, _>(key))
        }
        _ => run.state(journal).consumer::<obey>("main", options),
    };
    let run = match std::env::var("TOKEN") {
        Ok(token) => run.oauth(move || {
            let expires = SystemTime::now() + Duration::from_secs(600);
            std::future::ready(anyhow::Ok(OAuthToken::new(&token, expires)))
        }),
        Err(_) => run,
    };
    // Spawned, to show that the future is `Send`.
    #[cfg(feature = "real")]
    let run = async { tokio::spawn(run.cli()).await.unwrap() };
    let result = run.await;
    if let Err(error) = &result {
        eprintln!("Error: {error}");
    }
    // Returning would make tokio wait for a handler that blocks its thread.
    std::process::exit(result.is_err().into());
}
