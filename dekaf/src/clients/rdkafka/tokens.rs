//! Hands OAuth tokens to librdkafka's clients. Its own callback could not wait for one.

use std::ffi::{CString, c_char};
use std::sync::Arc;
use std::time::SystemTime;

use rdkafka_sys as sys;
use tracing::warn;

use super::cluster::Cluster;
use crate::contracts::oauth::OAuthToken;
use crate::words::text::Escaped;

impl Cluster {
    /// Keeps `client` supplied for as long as it lives, if this cluster takes tokens.
    pub(super) fn supply<C: Send + Sync + 'static>(
        &self,
        client: C,
        native: fn(&C) -> *mut sys::rd_kafka_t,
    ) -> Arc<C> {
        let client = Arc::new(client);
        let Some(tokens) = &self.tokens else { return client };
        let weak = Arc::downgrade(&client);
        tokens.listen(move |token| {
            let Some(client) = weak.upgrade() else { return false };
            // SAFETY: the client is live.
            if let Err(cause) = unsafe { set(native(&client), token) } {
                warn!("the OAuth token cannot be used: {}", Escaped(cause));
            }
            Arc::into_inner(client).map(super::drop_detached).is_none()
        });
        client
    }
}

/// # Safety
/// `client` must be live.
unsafe fn set(client: *mut sys::rd_kafka_t, token: &OAuthToken) -> Result<(), String> {
    let text = |text: &str| CString::new(text).map_err(|_| "it holds a NUL");
    let value = text(&token.secret.value)?;
    let pairs = token.secret.extensions.iter().flat_map(|(name, value)| [text(name), text(value)]);
    let pairs = pairs.collect::<Result<Vec<_>, _>>()?;
    let mut pointers: Vec<_> = pairs.iter().map(|one| one.as_ptr()).collect();
    let expires = token.expires.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    // librdkafka multiplies it by a thousand.
    let expires = expires.as_millis().min((i64::MAX / 2_000) as u128) as i64;
    let mut complaint = [0 as c_char; 256];
    // SAFETY: the call copies every string, and writes a C string of at most that length.
    unsafe {
        let code = sys::rd_kafka_oauthbearer_set_token(
            client,
            value.as_ptr(),
            expires,
            c"dekaf".as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            complaint.as_mut_ptr(),
            complaint.len(),
        );
        super::check(code).map_err(|_| super::string(complaint.as_ptr()))
    }
}
