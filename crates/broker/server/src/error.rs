//! Why a broker cannot start or stop. What goes wrong in a request is in `api_error`.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use offtake_core::InvalidSetting;

use crate::config::DEFAULT_LISTEN;
use crate::settings::SettingError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error("{}", invalid_address(.0))]
    Address(String),
    #[error("cannot listen on {address}: {cause}; stop what is using it or choose another address")]
    Listen { address: String, cause: io::Error },
    /// `address` is where the other broker listens, once it does.
    #[error("another broker is using {}; stop it or choose another data folder", data_dir.display())]
    Locked {
        data_dir: PathBuf,
        address: Option<SocketAddr>,
    },
    #[error("cannot set up topic `{name}`: {problem}")]
    Topic { name: String, problem: String },
    #[error("cannot start a thread: {0}; raise the limit on processes")]
    Thread(io::Error),
    #[error(transparent)]
    Storage(#[from] offtake_log::Error),
}

impl Error {
    /// Whether the configuration is at fault, rather than the machine.
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::Setting(_) | Self::Address(_))
    }
}

fn invalid_address(address: &str) -> InvalidSetting {
    InvalidSetting::new(
        format!("`{address}` is not an address"),
        format!("write HOST:PORT, such as {DEFAULT_LISTEN}"),
    )
}

impl From<Error> for InvalidSetting {
    fn from(error: Error) -> Self {
        match &error {
            Error::Setting(error) => error.into(),
            Error::Address(address) => invalid_address(address),
            _ => Self::without_remedy(error.to_string()),
        }
    }
}
