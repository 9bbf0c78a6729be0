//! What a pipeline has to know of the program that it replaces.

use std::path::PathBuf;

/// Where syslog-ng has left its offsets.
#[derive(Clone, Debug, PartialEq)]
pub struct TakeOver {
    /// It has the bookmarks, and the id of the host.
    pub persist_file: Option<PathBuf>,
    /// The name of the source, if the offsets are in the group that syslog-ng has named after it.
    pub generated_group: Option<String>,
}

/// Of a pipeline that is run straight from another tool's configuration.
#[derive(Clone, Debug, Default)]
pub struct ImportOrigin {
    /// The path of the configuration, if it is syslog-ng's. That program's bookmarks outlast a
    /// change of a source's name.
    pub syslog_ng_file: Option<PathBuf>,
    /// The names of all pipelines of the configuration.
    pub pipelines: Vec<String>,
    /// Where the pipeline writes something else than it did under the first release.
    pub corrections: Vec<String>,
}

/// It matters only to a start, so a change in it is no reason for a reload to restart the pipeline.
impl PartialEq for ImportOrigin {
    fn eq(&self, _other: &Self) -> bool {
        true
    }
}
