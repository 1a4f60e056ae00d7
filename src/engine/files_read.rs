//! The files that a run has read. Every input is opened through here, so that no output can destroy one unnoticed.

use super::lock;
use super::os::{self, FileId};
use anyhow::{Result, ensure};
use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::Mutex;

/// The name of standard input and output.
pub const STANDARD: &str = "-";

/// How a run came to read a file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Found {
    /// It holds the parameters beside some codes.
    Beside,
    /// The user named it, or the model that it is part of.
    Named,
}

#[derive(Default)]
pub struct FilesRead(Mutex<HashMap<FileId, Found>>);

impl FilesRead {
    pub fn open(&self, path: &Path, found: Found) -> Result<File> {
        let file = if path == Path::new(STANDARD) { os::stdin() } else { File::open(path) }?;
        if let Some(id) = os::file_id(path) {
            lock(&self.0).entry(id).and_modify(|known| *known = found.max(*known)).or_insert(found);
        }
        Ok(file)
    }

    /// Opens a part of a model, which must be a regular file: opening a FIFO would wait forever.
    pub fn open_part(&self, path: &Path) -> Result<File> {
        ensure!(path.metadata()?.is_file(), "it is not a regular file");
        self.open(path, Found::Named)
    }

    /// `None` if the run has not read that file, under any name.
    pub fn found(&self, path: &Path) -> Option<Found> {
        lock(&self.0).get(&os::file_id(path)?).copied()
    }
}
