//! Output files that appear whole or not at all.

use super::{fast, system};
use anyhow::{Context, Result};
use std::ffi::CString;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};
use tempfile::{Builder, TempPath};

/// Temporary files with names, for a signal to remove.
pub(super) static LEFTOVERS: RwLock<Vec<CString>> = RwLock::new(Vec::new());

/// A file that has not yet taken its name. Dropping it leaves nothing.
pub struct Pending {
    file: File,
    path: PathBuf,
    /// Its name meanwhile, if it needs one.
    temporary: Option<TempPath>,
    /// Whether it replaces the only copy of its own input, and so must reach the disk first.
    pub durable: bool,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn temporary_name() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(".quantool-");
    builder
}

/// Whether `path` names an open descriptor, as `/dev/fd/3` does.
pub fn is_descriptor(path: &Path) -> bool {
    let folder = folder_of(path);
    folder.ends_with("fd")
        && folder.canonicalize().is_ok_and(|real| real.starts_with("/proc") || real == Path::new("/dev/fd"))
}

/// Where writing to `path` leads, whether or not that exists. It stops at a descriptor.
pub fn follow_links(path: &Path) -> PathBuf {
    let next = |path: &PathBuf| Some(folder_of(path).join(fs::read_link(path).ok().filter(|_| !is_descriptor(path))?));
    std::iter::successors(Some(path.to_owned()), next).take(64).last().unwrap_or_default()
}

impl Pending {
    /// A file that will be `path`, which is not a symbolic link.
    pub fn create(path: &Path) -> io::Result<Self> {
        // Opening the old file refuses one that is read-only, as a shell's `>` would.
        let old = match OpenOptions::new().write(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            opened => Some(opened?.metadata()?),
        };
        let pending = Self::beside(path, path.to_owned())?;
        if let Some(old) = old {
            system::keep_owner(&pending.file, &old);
            pending.file.set_permissions(old.permissions())?;
        }
        Ok(pending)
    }

    /// A file on the same file system as `neighbour`, that will be `path`.
    pub fn beside(neighbour: &Path, path: PathBuf) -> io::Result<Self> {
        let folder = folder_of(neighbour);
        if let Some(file) = fast::unnamed_file(folder) {
            return Ok(Self { file, path, temporary: None, durable: false });
        }
        system::uninterrupted(|| {
            let (file, temporary) = temporary_name().make_in(folder, |name| File::create_new(name))?.into_parts();
            let name = CString::new(temporary.as_os_str().as_encoded_bytes());
            LEFTOVERS.write().unwrap_or_else(PoisonError::into_inner).extend(name);
            Ok(Self { file, path, temporary: Some(temporary), durable: false })
        })
    }

    pub fn file(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// Does all that can fail, short of taking the name.
    fn prepare(&mut self) -> io::Result<()> {
        if self.temporary.is_none() && self.path.symlink_metadata().is_ok() {
            let linked = temporary_name().make_in(folder_of(&self.path), |name| fast::link(&self.file, name))?;
            self.temporary = Some(linked.into_temp_path());
        }
        Ok(())
    }

    fn take_name(self, path: &Path) -> io::Result<()> {
        match self.temporary {
            Some(temporary) => fs::rename(&temporary, path).map(|()| drop(temporary.keep())),
            None => fast::link(&self.file, path),
        }
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Names all the files, which are complete, and then removes `obsolete`.
pub fn commit_all(mut files: Vec<Pending>, obsolete: Option<&Path>) -> Result<()> {
    if files.iter().any(|pending| pending.durable) {
        files.iter().try_for_each(|pending| pending.file.sync_all().with_context(|| cannot_write(&pending.path)))?;
    }
    system::uninterrupted(|| {
        files.iter_mut().try_for_each(|pending| pending.prepare().with_context(|| cannot_write(&pending.path)))?;
        // A new name needs room and so can still fail, which it must do before anything is replaced.
        files.sort_by_key(|pending| pending.temporary.is_some());
        for pending in files {
            let path = pending.path.clone();
            pending.take_name(&path).with_context(|| cannot_write(&path))?;
        }
        match obsolete.filter(|path| path.is_file()) {
            Some(path) => {
                fs::remove_file(path).with_context(|| format!("cannot remove the outdated {}", path.display()))
            }
            None => Ok(()),
        }
    })
}

/// Makes `folder` appear with all the files, whose paths are relative to it. It may exist if it is empty.
pub fn commit_folder(files: Vec<Pending>, folder: &Path) -> Result<()> {
    let commit = || -> io::Result<()> {
        let staging = temporary_name().tempdir_in(folder_of(folder))?;
        // A temporary folder is private, so the one that obeys the umask is made inside it.
        let staged = staging.path().join("folder");
        fs::create_dir(&staged)?;
        for pending in files {
            let path = staged.join(&pending.path);
            fs::create_dir_all(folder_of(&path))?;
            pending.take_name(&path)?;
        }
        if let Ok(old) = folder.metadata() {
            fs::set_permissions(&staged, old.permissions())?;
            fs::remove_dir(folder)?;
        }
        fs::rename(&staged, folder)
    };
    system::uninterrupted(commit).with_context(|| cannot_write(folder))
}
