//! Unsigned JSON web tokens, which the broker believes until they expire.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::json;

pub(crate) const HOUR: Duration = Duration::from_secs(3_600);

pub(crate) fn expiring_at(expiry: SystemTime) -> String {
    let seconds = expiry.duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    let claims = json!({ "sub": "bearer", "iat": seconds - 7_200.0, "exp": seconds });
    let [header, claims] = [json!({ "alg": "none" }), claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    format!("{header}.{claims}.")
}
