//! AWS's credentials, signed requests and MSK's tokens, behind calls that block.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod credentials;
mod error;
mod msk;
mod profile;
mod requests;
mod role;
mod temporary;

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

pub use credentials::{Identity, builder, default_region};
pub use error::{Explained, NoCredentials, explain};
pub use msk::{MskSigner, TokenError};
pub use requests::{Http, HttpError, Signer};
pub use role::Role;
pub use temporary::{Keys, LentKeys};

/// It drives the sockets of all pipelines, and sends a part while the next one is encoded.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    let built = builder
        .worker_threads(2)
        .thread_name("s3-io")
        .enable_all()
        .build();
    built.expect("a process can start two threads")
});

pub fn block_on<F: Future>(future: F) -> F::Output {
    RUNTIME.block_on(future)
}

/// Whether it is an answer with credentials, from STS or from a container's endpoint.
pub fn is_valid_credentials(answer: &[u8]) -> bool {
    let from_sts = role::read_keys(&String::from_utf8_lossy(answer));
    from_sts.map(temporary::Issued::into_keys).is_some()
        || temporary::Issued::parse(answer, "the issuer").is_ok()
}
