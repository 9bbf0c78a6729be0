//! Finds syslog-ng's persist file, which its configuration does not name.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::context::{ImportContext, absolute};
use crate::reporter::Reporter;
use crate::span::Span;

/// Where Linux packages put the configuration and the file.
const PACKAGED_FOLDER: &str = "/etc/syslog-ng";
const PACKAGED_FILE: &str = "/var/lib/syslog-ng/syslog-ng.persist";
/// From the configuration's folder: as in a container, and as after a build from source.
const NEARBY: [&str; 2] = ["syslog-ng.persist", "../var/syslog-ng.persist"];

pub fn find(context: &ImportContext<'_>, reporter: &Reporter, span: Span) -> Option<PathBuf> {
    if !context.reads_files {
        return None;
    }
    if let Some(given) = context.persist_file {
        if let Ok(false) = given.try_exists() {
            let message = format!("there is no persist file {}", given.display());
            return reporter.fail(
                span,
                message,
                "correct `--persist-file`. After the first start it can be left out",
            );
        }
        return Some(absolute(given));
    }
    let is_packaged = absolute(context.path).starts_with(PACKAGED_FOLDER);
    if is_packaged {
        return Some(PACKAGED_FILE.into());
    }
    if let Some(nearby) = NEARBY
        .iter()
        .map(|path| context.resolve(path))
        .find(|path| path.exists())
    {
        return Some(nearby);
    }
    // This machine's own syslog-ng may have nothing to do with the configuration, so its file must
    // not bar a start.
    if let Err(error) = File::open(PACKAGED_FILE)
        && error.kind() == ErrorKind::PermissionDenied
    {
        let message =
            format!("this user may not read {PACKAGED_FILE}, so a first start does not look at it");
        reporter.warn(
            span,
            message,
            "if syslog-ng has run this configuration, give `--persist-file` a copy",
        );
        return None;
    }
    Some(Path::new(PACKAGED_FILE).to_owned())
}
