//! A pipeline's folder under `data_dir`, and the lock that tells its restart from a second
//! instance.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use offtake_core::text::file_name;
use offtake_engine::Outcome;

use crate::disk;

pub struct Instance {
    pipeline: String,
    folder: PathBuf,
    lock: Option<File>,
}

impl Instance {
    /// Touches nothing yet.
    pub fn new(data_dir: &Path, pipeline: &str) -> Self {
        Self {
            pipeline: pipeline.to_owned(),
            folder: data_dir.join(file_name(pipeline)),
            lock: None,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn exists(&self) -> bool {
        self.folder.exists()
    }

    /// Copies what appended files keep here from the folder of the pipeline's former name.
    pub fn adopt_columns(&self, former: &Self) -> Outcome {
        let names = std::fs::read_dir(&former.folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.file_name());
        let mut columns = names
            .filter_map(|name| name.into_string().ok())
            .filter(|name| name.starts_with("columns") && name.ends_with(".json"));
        columns.try_for_each(|name| disk::copy_if_missing(&former.path(&name), &self.path(&name)))
    }

    /// Fails if the pipeline is running from this folder.
    pub fn lock_or_refuse(&mut self) -> Outcome {
        if self.lock.is_none() {
            self.lock = Some(disk::lock_or_refuse(&self.path("lock"), &self.pipeline)?);
        }
        Ok(())
    }

    /// Names this instance to others. Whoever gets the folder's lock inherits the name of the last
    /// one to have it, who must be dead. Without the lock, the name is this process's alone.
    pub fn holder(&mut self) -> String {
        let host = offtake_core::host_name();
        let mut id = format!("{:016x}", fastrand::u64(..));
        if self.lock.is_none() {
            self.lock = disk::lock(&self.path("lock"), disk::LOCK_WAIT)
                .ok()
                .flatten();
        }
        let Some(file) = &mut self.lock else {
            return format!("process {} on {host} ({id})", std::process::id());
        };
        let mut inherited = String::new();
        match file.take(16).read_to_string(&mut inherited) {
            Ok(16) if inherited.bytes().all(|byte| byte.is_ascii_hexdigit()) => id = inherited,
            // Without the id on disk, a restart only has to wait for the lease.
            _ => drop(file.set_len(0).and_then(|()| file.write_all(id.as_bytes()))),
        }
        format!(
            "{} on {host} ({id})",
            self.folder
                .canonicalize()
                .as_ref()
                .unwrap_or(&self.folder)
                .display()
        )
    }
}
