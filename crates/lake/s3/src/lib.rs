//! Buckets, AWS's credentials and HTTP requests, behind calls that block.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod bucket;
mod completion;
mod credentials;
mod error;
mod profile;
mod requests;
mod temporary;
mod upload;

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

pub use bucket::Bucket;
pub use requests::{Http, Signer};
pub use temporary::{Keys, LentKeys};
pub use upload::{Upload, UploadId};

/// It drives the sockets of all pipelines, and sends a part while the next one is encoded.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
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
