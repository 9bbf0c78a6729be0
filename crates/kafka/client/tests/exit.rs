//! Has a process of its own, since it looks at how that exits.
#![allow(unsafe_code)]

use offtake_core::{ProducerSettings, Secret};
use offtake_kafka::Admin;

unsafe extern "C" {
    fn atexit(handler: extern "C" fn()) -> i32;
    fn OPENSSL_init_crypto(options: u64, settings: *const ()) -> i32;
}

extern "C" fn abort_if_openssl_is_gone() {
    // SAFETY: null settings are allowed. It returns 0 once OpenSSL has cleaned up.
    if unsafe { OPENSSL_init_crypto(0, std::ptr::null()) } == 0 {
        eprintln!("OpenSSL has cleaned up at exit, under librdkafka's threads");
        std::process::abort();
    }
}

#[test]
fn openssl_stays_usable_for_threads_that_outlive_main() {
    // SAFETY: the handler is a plain function. Being registered first, it runs after any that
    // OpenSSL registers.
    assert_eq!(unsafe { atexit(abort_if_openssl_is_gone) }, 0);
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let properties = [("security.protocol".to_owned(), Secret("ssl".into()))].into();
    Admin::new(&ProducerSettings {
        brokers: vec![listener.local_addr().unwrap().to_string()],
        properties,
    })
    .unwrap();
}
