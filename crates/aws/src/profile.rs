//! A profile in AWS's shared files, `~/.aws/config` and `~/.aws/credentials`.

use std::collections::HashMap;
use std::path::PathBuf;

use ini::{Ini, ParseOption};
use offtake_core::text::printable;

use crate::error::NoCredentials;

pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub(crate) struct Profile {
    pub name: String,
    values: HashMap<String, String>,
}

impl Profile {
    /// The one that is `named` or that of `AWS_PROFILE`, which have to exist, or else the default
    /// one, which need not.
    pub fn read(named: Option<&str>) -> Result<Self, NoCredentials> {
        let chosen = named.map(str::to_owned).or_else(|| variable("AWS_PROFILE"));
        let name = chosen.clone().unwrap_or_else(|| "default".into());
        let (mut values, mut is_found) = (HashMap::new(), false);
        for (file_variable, file) in [
            ("AWS_CONFIG_FILE", "config"),
            ("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
        ] {
            let in_home = || Some(PathBuf::from(variable("HOME")?).join(".aws").join(file));
            let path = variable(file_variable).map(PathBuf::from).or_else(in_home);
            let Some(path) = path.filter(|path| path.is_file()) else {
                continue;
            };
            let as_written = ParseOption {
                enabled_quote: false,
                enabled_escape: false,
                ..ParseOption::default()
            };
            let file = Ini::load_from_file_opt(&path, as_written).map_err(|error| {
                let why = match error {
                    ini::Error::Io(error) => error.to_string(),
                    ini::Error::Parse(error) => format!("line {} is malformed", error.line),
                };
                NoCredentials(printable(&format!("cannot read {}: {why}", path.display())))
            })?;
            for title in [format!("profile {name}"), name.clone()] {
                if let Some(section) = file.section(Some(title)) {
                    is_found = true;
                    values.extend(
                        section
                            .iter()
                            .map(|(key, value)| (key.to_lowercase(), value.to_owned())),
                    );
                }
            }
        }
        if chosen.is_some() && !is_found {
            let origin = named.map_or("AWS_PROFILE", |_| "the login");
            return Err(NoCredentials(printable(&format!(
                "{origin} names `{name}`, which is in neither of AWS's shared files"
            ))));
        }
        Ok(Self { name, values })
    }

    pub fn get(&self, key: &str) -> Option<String> {
        self.values
            .get(key)
            .filter(|value| !value.is_empty())
            .cloned()
    }
}
