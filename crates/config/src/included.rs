//! The files that a pipeline file names. Those of its logins are watched, so that the same text can
//! be read again with a rotated secret and with nothing else changed.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use offtake_core::Secret;

use crate::text_file::read_text;

/// A value belongs to a login if it is at or below one of these keys. A sink that has its secret
/// under another has to add it, or gets no rotation.
const LOGIN_KEYS: [&str; 7] = [
    "catalog",
    "password",
    "properties",
    "registry",
    "s3",
    "url",
    "user",
];

/// What a reading of a pipeline file has taken from other files. A later reading that is given this
/// takes the same.
#[derive(Clone, Debug, Default)]
pub struct IncludedFiles {
    /// By path, and by whether it is for a login.
    texts: BTreeMap<(PathBuf, bool), Secret>,
    of_logins: BTreeMap<PathBuf, Option<Version>>,
}

/// Differs once a file is written or replaced, or a link to it is turned to another.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Version {
    inode: u64,
    bytes: u64,
    changed_at: (i64, i64),
}

impl Version {
    /// `None` for a file that is missing or empty, as while it is being replaced, and for a pipe,
    /// which cannot be read twice.
    fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        (file.is_file() && file.len() > 0).then(|| Self {
            inode: file.ino(),
            bytes: file.len(),
            changed_at: (file.ctime(), file.ctime_nsec()),
        })
    }
}

fn is_of_login(key: &str) -> bool {
    // A column may have any name.
    let mut parts = key.split('.').take_while(|part| *part != "columns");
    parts.any(|part| LOGIN_KEYS.contains(&part))
}

impl IncludedFiles {
    /// Notes that the value of `key`, a dotted name, depends on the file.
    pub(crate) fn note(&mut self, key: &str, path: &Path) {
        if is_of_login(key) {
            let known = self.of_logins.entry(path.to_owned());
            known.or_insert_with(|| Version::of(path));
        }
    }

    /// As [`read_text`], for the value of `key`.
    pub(crate) fn read(
        &mut self,
        key: &str,
        path: &Path,
    ) -> Result<String, (String, &'static str)> {
        self.note(key, path);
        let name = (path.to_owned(), is_of_login(key));
        if let Some(text) = self.texts.get(&name) {
            return Ok(text.0.clone());
        }
        let text = read_text(path)?;
        self.texts.insert(name, Secret(text.clone()));
        Ok(text)
    }

    /// The files of logins that have changed since they were noted.
    pub fn changed(&self) -> Vec<PathBuf> {
        (self.of_logins.iter())
            .filter(|(path, known)| Version::of(path).is_some_and(|now| Some(now) != **known))
            .map(|(path, _)| path.clone())
            .collect()
    }

    /// Has the next reading take what the file holds now, where that is for a login.
    pub fn forget(&mut self, path: &Path) {
        self.of_logins.insert(path.to_owned(), Version::of(path));
        self.texts.remove(&(path.to_owned(), true));
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const PASSWORD: &str = "source.properties.sasl.password";

    #[test]
    fn only_a_login_takes_what_a_changed_file_holds() {
        let folder = tempfile::tempdir().unwrap();
        let [both, table] = ["both", "table"].map(|name| folder.path().join(name));
        let mut included = IncludedFiles::default();
        let uses = [
            (PASSWORD, &both),
            ("sink.table", &both),
            ("sink.columns.user.hmac", &table),
        ];
        let read = |included: &mut IncludedFiles, text: &str| {
            fs::write(&both, text).unwrap();
            fs::write(&table, text).unwrap();
            uses.map(|(key, path)| included.read(key, path).unwrap())
        };
        assert_eq!(read(&mut included, "old"), ["old"; 3]);
        assert!(included.changed().is_empty());
        assert_eq!(read(&mut included, "newer"), ["old"; 3]);
        assert_eq!(included.changed(), std::slice::from_ref(&both));
        included.forget(&both);
        assert!(included.changed().is_empty());
        assert_eq!(read(&mut included, "newer"), ["newer", "old", "old"]);
        assert!(!format!("{included:?}").contains("newer"));
    }

    /// Kubernetes turns a link to a new folder.
    #[test]
    fn a_file_has_changed_once_another_is_in_its_place() {
        let folder = tempfile::tempdir().unwrap();
        let [link, old, new] = ["link", "old", "new"].map(|name| folder.path().join(name));
        fs::write(&old, "one").unwrap();
        std::os::unix::fs::symlink(&old, &link).unwrap();
        let mut included = IncludedFiles::default();
        included.note(PASSWORD, &link);
        fs::remove_file(&link).unwrap();
        assert!(included.changed().is_empty());
        fs::write(&new, "").unwrap();
        std::os::unix::fs::symlink(&new, &link).unwrap();
        assert!(included.changed().is_empty());
        fs::write(&new, "two").unwrap();
        assert_eq!(included.changed(), [link]);
    }
}
