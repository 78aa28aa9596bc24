//! The file behind an SQLite store. Open connections go on writing to one that has been deleted, and all
//! that they commit is lost when they close.

use std::fs::Metadata;
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::model::{Result, StoreError};

pub(super) struct File {
    path: PathBuf,
    /// The file had this identity when it was first seen. A database in memory never has one.
    identity: OnceLock<[u64; 2]>,
}

#[cfg(unix)]
fn identity(file: &Metadata) -> [u64; 2] {
    use std::os::unix::fs::MetadataExt;

    [file.dev(), file.ino()]
}

/// Windows deletes no file that is open.
#[cfg(not(unix))]
fn identity(_: &Metadata) -> [u64; 2] {
    [0; 2]
}

impl File {
    pub(super) fn new(path: &std::path::Path) -> Self {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let file = Self { path, identity: OnceLock::new() };
        drop(file.check());
        file
    }

    /// Checks the file before a write.
    pub(super) fn check(&self) -> Result<()> {
        let found = self.path.metadata().ok();
        let is_the_same = match &found {
            Some(file) => *self.identity.get_or_init(|| identity(file)) == identity(file),
            None => self.identity.get().is_none(),
        };
        let fault = match found {
            _ if !is_the_same => "has been deleted or replaced; restart to open it anew",
            Some(file) if file.permissions().readonly() => "is read-only",
            _ => return Ok(()),
        };
        Err(StoreError::refused(format_args!("the database file {} {fault}", self.path.display())))
    }
}
