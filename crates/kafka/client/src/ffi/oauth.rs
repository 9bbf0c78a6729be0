//! Hands librdkafka its OAuth tokens, from its own background thread.

use std::ffi::{CString, c_char, c_void};

use rdkafka::ClientContext;

use super::{Code, string, sys};
use crate::security::{AccessToken, TokenSource};

/// What rdkafka makes the `opaque` of a handle's callbacks.
pub(super) struct OauthContext(pub Option<TokenSource>);

impl ClientContext for OauthContext {}

/// # Safety
/// `config` is live, and its handle will be made with a [`OauthContext`].
pub(super) unsafe fn enable_token_refresh(config: *mut sys::rd_kafka_conf_t) {
    unsafe {
        sys::rd_kafka_conf_enable_sasl_queue(config, 1);
        sys::rd_kafka_conf_set_oauthbearer_token_refresh_cb(config, Some(on_refresh));
    }
}

fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "")).unwrap_or_default()
}

unsafe extern "C" fn on_refresh(
    client: *mut sys::rd_kafka_t,
    _: *const c_char,
    context: *mut c_void,
) {
    // SAFETY: rdkafka keeps the context until the handle and its threads are gone.
    unsafe {
        let OauthContext(Some(source)) = &*context.cast::<OauthContext>() else {
            return;
        };
        if let Err(why) = source
            .token()
            .and_then(|token| set_token(client, &token, &source.extensions))
        {
            sys::rd_kafka_oauthbearer_set_token_failure(client, c_text(&why).as_ptr());
        }
    }
}

/// # Safety
/// `client` is live.
unsafe fn set_token(
    client: *mut sys::rd_kafka_t,
    token: &AccessToken,
    extensions: &[(String, String)],
) -> Result<(), String> {
    let extensions: Vec<_> = extensions
        .iter()
        .flat_map(|(name, value)| [c_text(name), c_text(value)])
        .collect();
    let mut pointers: Vec<_> = extensions.iter().map(|text| text.as_ptr()).collect();
    let mut why = [0; 256];
    unsafe {
        match sys::rd_kafka_oauthbearer_set_token(
            client,
            c_text(&token.value.0).as_ptr(),
            token.expires_ms,
            c"offtake".as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            why.as_mut_ptr(),
            why.len(),
        ) {
            Code::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(()),
            _ => Err(string(why.as_ptr())),
        }
    }
}
