//! Hands librdkafka what it cannot get by itself: OAuth tokens, or connections that are logged in.

use std::ffi::{c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, OwnedFd};

use offtake_fetch::Relay;
use rdkafka::ClientContext;
use rustix::io::{DupFlags, Errno, dup3};

use super::error::token_failure_text;
use super::{Code, c_text, string, sys};
use crate::tokens::{AccessToken, TokenSource};

/// What rdkafka makes the `opaque` of a handle's callbacks.
pub enum LoginContext {
    /// librdkafka has all that it needs.
    Own,
    Tokens(TokenSource),
    Relay(Relay),
}

impl ClientContext for LoginContext {}

impl LoginContext {
    /// # Safety
    /// `config` is live, and its handle will be made with a `LoginContext`.
    pub(super) unsafe fn set_callbacks(&self, config: *mut sys::rd_kafka_conf_t) {
        unsafe {
            match self {
                Self::Own => {}
                Self::Tokens(_) => {
                    sys::rd_kafka_conf_enable_sasl_queue(config, 1);
                    sys::rd_kafka_conf_set_oauthbearer_token_refresh_cb(config, Some(on_refresh));
                }
                Self::Relay(_) => sys::rd_kafka_conf_set_connect_cb(config, Some(on_connect)),
            }
        }
    }
}

/// Puts the relay's socket in the place of librdkafka's. It must not block, since librdkafka holds
/// the broker's lock. Returns an `errno`.
unsafe extern "C" fn on_connect<Address>(
    socket: c_int,
    _: *const Address,
    _: c_int,
    address: *const c_char,
    context: *mut c_void,
) -> c_int {
    // SAFETY: rdkafka keeps the context until the handle and its threads are gone. The socket is
    // open, and stays librdkafka's to close.
    let (context, address, mut socket) = unsafe {
        let socket = ManuallyDrop::new(OwnedFd::from_raw_fd(socket));
        (&*context.cast::<LoginContext>(), string(address), socket)
    };
    let LoginContext::Relay(relay) = context else {
        return Errno::INVAL.raw_os_error();
    };
    let replaced = relay
        .connect(&address)
        .and_then(|relayed| Ok(dup3(relayed, &mut socket, DupFlags::CLOEXEC)?));
    replaced.map_or_else(
        |error| error.raw_os_error().unwrap_or(Errno::IO.raw_os_error()),
        |()| 0,
    )
}

unsafe extern "C" fn on_refresh(
    client: *mut sys::rd_kafka_t,
    _: *const c_char,
    context: *mut c_void,
) {
    // SAFETY: rdkafka keeps the context until the handle and its threads are gone.
    unsafe {
        let LoginContext::Tokens(source) = &*context.cast::<LoginContext>() else {
            return;
        };
        if let Err(why) = source
            .token()
            .map_err(|error| token_failure_text(&error))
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
