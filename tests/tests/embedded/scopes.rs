//! Scopes are finished with every outcome, before the record is settled.

use dekaf::prelude::*;

use crate::support::{Notes, dead, options, send, start};

/// A record's value says which of these fails, and when.
struct Step<const N: u8>(Notes, String);

impl<const N: u8> Scope for Step<N> {
    async fn open(context: Context<'_>) -> Result<Self, BoxError> {
        let value = str::from_utf8(context.records()[0].value().unwrap_or_default())?;
        if value == format!("open {N}") {
            return Err("cannot open".into());
        }
        Ok(Self(context.state::<Notes>()?.clone(), value.into()))
    }

    async fn finish(self, outcome: &Outcome) -> Result<(), BoxError> {
        tokio::task::yield_now().await;
        let seen = if let Outcome::Failed(fault) = outcome {
            fault.kind().to_string()
        } else {
            format!("{outcome:?}")
        };
        self.0.add(format!("{N} {seen}"));
        if self.1 == format!("finish {N}") { Err("cannot finish".into()) } else { Ok(()) }
    }
}

#[dekaf::handler]
async fn scoped(_: &mut Step<1>, value: &str, _: &mut Step<2>) {
    match value {
        "panic" => panic!("a handler"),
        "hang" => std::future::pending().await,
        _ => {}
    }
}

#[tokio::test]
async fn scopes_finish_in_reverse_with_the_outcome_and_their_errors_are_failures() {
    let cases: [(&str, &[&str], &[&str]); 6] = [
        ("ok", &["2 Accepted", "1 Accepted"], &[]),
        ("panic", &["2 panic", "1 panic"], &["panicked: a handler"]),
        ("hang", &["2 timeout", "1 timeout"], &["the call timed out"]),
        ("open 2", &["1 handler"], &["cannot open"]),
        ("finish 2", &["2 Accepted", "1 handler"], &["cannot finish"]),
        ("finish 1", &["2 Accepted", "1 Accepted"], &["cannot finish"]),
    ];
    for (value, finished, messages) in cases {
        let (harness, notes) =
            start::<scoped>(options(&[("timeout", "20ms"), ("dlq", "true")])).await;
        send(&harness, &[value]).await;
        harness.settled().await;
        assert_eq!(notes.all(), finished, "{value}");
        assert_eq!(dead(&harness, "dlq.error.message").await, messages, "{value}");
    }
}
