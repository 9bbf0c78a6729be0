//! Why a registry gives no usable answer. No error holds a password, a token or the content of a
//! key file.

use std::io;
use std::path::PathBuf;

use thiserror::Error;

/// In each message, "it" is the registry or the schema, which the caller names.
#[derive(Debug, Error)]
pub enum RegistryError {
    #[error("it does not answer ({reason})")]
    Unreachable { reason: String },
    #[error("it refuses the login (HTTP {status}). Check `username` and `password`, or `token`")]
    Unauthorized { status: u16 },
    #[error("it gets too many requests (HTTP 429). If that lasts, have its rate limit raised")]
    TooManyRequests,
    #[error("it redirects (HTTP {status}). Put the address that it leads to into `url`")]
    Redirect { status: u16 },
    #[error("a proxy before it wants a login (HTTP 407). Check `HTTPS_PROXY` and `NO_PROXY`")]
    ProxyLogin,
    #[error("it answers HTTP {status}")]
    ServerError { status: u16 },
    #[error("it answers HTTP {status}, and not as a registry. Check the path of its `url`")]
    UnexpectedResponse { status: u16 },
    #[error("its answer holds no schema")]
    NoSchema,
    #[error("its answer is larger than the limit of {} MiB", .bytes >> 20)]
    TooLarge { bytes: u64 },
    #[error("it has more references than the limit of {limit}")]
    TooManyReferences { limit: usize },
    #[error("its reference `{subject}` is gone")]
    MissingReference { subject: String },
    #[error("cannot read {}: {error}", path.display())]
    UnreadableFile { path: PathBuf, error: io::Error },
    #[error("{} is larger than the limit of 8 MiB", path.display())]
    FileTooLarge { path: PathBuf },
    #[error("{} holds no certificate in PEM", path.display())]
    NoCertificate { path: PathBuf },
    #[error("{} holds no private key in PEM", path.display())]
    NoPrivateKey { path: PathBuf },
}

#[derive(Debug, Error)]
#[error("the schema registry at {address}: {reason}")]
pub struct CheckError {
    pub address: String,
    pub reason: RegistryError,
}
