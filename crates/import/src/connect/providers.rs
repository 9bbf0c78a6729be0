//! References to config providers, such as `${file:PATH:KEY}`. They stay references in the
//! pipeline file, so that it holds no secret and a rotated one is read again.

use std::path::Path;

use offtake_config::read_text;
use offtake_config::reading::interpolate;

use super::settings::{Settings, shown};
use crate::context::ImportContext;

pub struct Providers<'a> {
    worker: &'a Settings,
    pub context: &'a ImportContext<'a>,
}

/// A message and its remedy.
pub type ProviderError = (String, String);

enum Provider {
    File,
    Directory,
    Environment,
}

impl<'a> Providers<'a> {
    pub fn new(worker: &'a Settings, context: &'a ImportContext<'a>) -> Self {
        Self { worker, context }
    }

    /// The worker says which class a name stands for. Without that, the usual names count.
    fn provider(&self, name: &str) -> Option<Provider> {
        let class = self.worker.get(&format!("config.providers.{name}.class"));
        match class.map_or(Some(name), |class| class.value.rsplit('.').next())? {
            "file" | "FileConfigProvider" => Some(Provider::File),
            "dir" | "directory" | "DirectoryConfigProvider" => Some(Provider::Directory),
            "env" | "EnvVarConfigProvider" => Some(Provider::Environment),
            _ => None,
        }
    }

    /// `value` as a pipeline file writes it.
    pub fn translate(&self, mut value: &str) -> Result<String, ProviderError> {
        let mut written = String::new();
        while let Some((before, after)) = value.split_once("${") {
            written += before;
            // Without a colon, as in `${topic}`, it is the connector's own to fill in.
            let inside = after.split_once('}');
            let reference = inside.and_then(|(inside, rest)| Some((inside.split_once(':')?, rest)));
            let Some(((name, place), rest)) = reference else {
                written += "$${";
                value = after;
                continue;
            };
            if written.ends_with('$') {
                let why = "has a `$` right before a reference";
                return Err((
                    why.into(),
                    "move the `$` into the value that it refers to".into(),
                ));
            }
            written += &format!("${{{}}}", self.reference(name, place)?);
            value = rest;
        }
        Ok(written + value)
    }

    fn reference(&self, name: &str, place: &str) -> Result<String, ProviderError> {
        let path = |path| self.context.resolve(path);
        match (self.provider(name), place.split_once(':')) {
            (Some(Provider::Environment), None) => Ok(place.to_owned()),
            (Some(Provider::File), Some((file, key))) => {
                Ok(format!("properties:{}:{key}", path(file).display()))
            }
            (Some(Provider::Directory), Some((folder, file))) => {
                Ok(format!("file:{}", path(folder).join(file).display()))
            }
            (provider, _) => Err((
                match provider {
                    Some(_) => "has a reference that its config provider cannot read".into(),
                    None => format!(
                        "uses the config provider {}, which is not supported",
                        shown(name)
                    ),
                },
                "write `${file:PATH:KEY}`, `${directory:FOLDER:FILE}` or `${env:NAME}`".into(),
            )),
        }
    }

    /// `value` with its references filled in, for a setting that decides what is imported.
    pub fn resolve(&self, value: &str) -> Result<String, ProviderError> {
        let written = self.translate(value)?;
        if !self.context.reads_files && written.replace("$${", "${") != value {
            return Err((
                "has a reference, which is not followed here".into(),
                "write its value".into(),
            ));
        }
        let read_file = |path: &Path| read_text(&self.context.resolve("").join(path));
        interpolate(&written, &read_file, self.context.variable)
            .map_err(|why| (format!("cannot be read, since {why}"), why.remedy()))
    }
}
