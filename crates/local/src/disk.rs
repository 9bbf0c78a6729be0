//! Steps on a disk that survive a power cut.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use offtake_core::FatalError;
use offtake_core::text::printable;
use offtake_engine::{ConnectorError, Outcome};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Of every JSON file that this crate keeps.
const FORMAT_VERSION: i64 = 1;

/// Waits for what an operator can mend under a running pipeline, such as a full disk. A path that
/// can never work is fatal.
pub fn error_at(path: &Path) -> impl Fn(io::Error) -> ConnectorError {
    move |error| {
        let why = printable(&format!("{}: {error}", path.display()));
        match error.kind() {
            ErrorKind::IsADirectory
            | ErrorKind::NotADirectory
            | ErrorKind::InvalidFilename
            | ErrorKind::AlreadyExists => FatalError::failed(format!(
                "cannot use {why}. Correct the path; with `roll` it names a folder, and otherwise \
                 a file"
            ))
            .into(),
            _ => ConnectorError::Retry(format!("cannot write {why}")),
        }
    }
}

/// Fails if this user could neither write to `path` nor create it. It changes nothing.
pub fn check_writable(path: &Path) -> Result<(), FatalError> {
    let existing = path.ancestors().find(|path| path.exists());
    let existing = existing.unwrap_or(Path::new("."));
    rustix::fs::access(existing, rustix::fs::Access::WRITE_OK).map_err(|error| {
        FatalError::failed(printable(&format!(
            "cannot write {}: {error}. Let this user write to {}, or choose another path",
            path.display(),
            existing.display()
        )))
    })
}

pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .map_or(Ok(()), sync_folder)
}

pub fn create_parents(path: &Path) -> io::Result<()> {
    let Some(folder) = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty() && !folder.is_dir())
    else {
        return Ok(());
    };
    create_parents(folder)?;
    fs::create_dir_all(folder)?;
    sync_parent(folder)
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format_version: i64,
    #[serde(flatten)]
    content: T,
}

/// The JSON of `content`, with the version of its format.
pub fn to_json<T: Serialize>(content: &T) -> serde_json::Result<String> {
    serde_json::to_string(&Versioned {
        format_version: FORMAT_VERSION,
        content,
    })
}

/// Replaces `path` whole or not at all.
pub fn save<T: Serialize>(path: &Path, content: &T) -> Outcome {
    let temporary = path.with_added_extension("new");
    let write = || {
        create_parents(path)?;
        let mut file = File::create(&temporary)?;
        file.write_all(to_json(content)?.as_bytes())?;
        file.sync_data()?;
        fs::rename(&temporary, path)
    };
    write().map_err(error_at(path))?;
    sync_parent(path).map_err(|error| {
        ConnectorError::OutcomeUnknown(format!(
            "cannot sync the folder of {}: {error}",
            path.display()
        ))
    })
}

/// Does nothing if there is no such file.
pub fn remove(path: &Path) -> Outcome {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed
            .and_then(|()| sync_parent(path))
            .map_err(error_at(path)),
    }
}

/// For the JSON files of this crate. Does nothing unless there is a file at `from` and none at
/// `to`.
pub fn copy_if_missing(from: &Path, to: &Path) -> Outcome {
    match load::<serde_json::Map<String, serde_json::Value>>(from)? {
        Some(content) if !to.exists() => save(to, &content),
        _ => Ok(()),
    }
}

/// `None` if there is no such file.
pub fn load<T: DeserializeOwned>(path: &Path) -> Outcome<Option<T>> {
    let shown = printable(&path.display().to_string());
    let bytes = match fs::read(path) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => {
            return Err(FatalError::failed(format!(
                "cannot read {shown}: {error}. Check the path and its permissions"
            ))
            .into());
        }
    };
    Ok(Some(from_json(&bytes, &shown)?))
}

/// Reads what [`to_json`] wrote. `shown` says where it is from.
pub fn from_json<T: DeserializeOwned>(bytes: &[u8], shown: &str) -> Result<T, FatalError> {
    #[derive(Deserialize)]
    struct Anything {}

    let damaged = |error: serde_json::Error| {
        FatalError::failed(format!(
            "{shown} is damaged ({}). Restore it, or delete it and choose where to go on with \
             `offtake offsets reset FILE --to` a time, an offset or `earliest`",
            printable(&error.to_string())
        ))
    };
    let Versioned {
        format_version,
        content: Anything {},
    } = serde_json::from_slice(bytes).map_err(damaged)?;
    if format_version > FORMAT_VERSION {
        return Err(FatalError::newer_format(
            shown,
            format_version,
            FORMAT_VERSION,
        ));
    }
    let versioned: Versioned<T> = serde_json::from_slice(bytes).map_err(damaged)?;
    Ok(versioned.content)
}

/// The file, locked until it is dropped or the process dies. `None` if another process keeps it for
/// all of `wait`.
pub fn lock(path: &Path, wait: Duration) -> io::Result<Option<File>> {
    create_parents(path)?;
    let file = File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(path)?;
    let deadline = Instant::now() + wait;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if Instant::now() >= deadline => return Ok(None),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
        }
    }
}

/// Long enough for a process that was just killed to let go.
pub const LOCK_WAIT: Duration = Duration::from_millis(500);

pub fn lock_or_refuse(path: &Path, pipeline: &str) -> Outcome<File> {
    let shown = printable(&path.display().to_string());
    match lock(path, LOCK_WAIT) {
        Ok(Some(file)) => Ok(file),
        Ok(None) => Err(FatalError::failed(format!(
            "pipeline `{pipeline}` is already running: another process has locked {shown}. Stop \
             it first"
        ))
        .into()),
        Err(error) if error.kind() == ErrorKind::StorageFull => Err(error_at(path)(error)),
        Err(error) => Err(FatalError::failed(format!(
            "cannot create {shown}: {error}. Check the path and its permissions"
        ))
        .into()),
    }
}
