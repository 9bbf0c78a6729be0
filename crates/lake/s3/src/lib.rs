//! Buckets, behind calls that block.
//!
//! This crate is internal. Programs embed `offtake-runtime`.

mod bucket;
mod completion;
mod upload;

pub use bucket::Bucket;
use offtake_aws::Identity;
pub use offtake_aws::{Http, HttpError, Keys, LentKeys, Signer, block_on};
use offtake_lake::s3::S3Settings;
pub use upload::{Upload, UploadId};

pub fn identity(settings: &S3Settings) -> Identity {
    Identity {
        endpoint: settings.endpoint.clone(),
        region: settings.region.clone(),
        keys: settings.keys.clone(),
        profile: None,
        own_keys: "`s3.access_key` and `s3.secret_key`",
    }
}
