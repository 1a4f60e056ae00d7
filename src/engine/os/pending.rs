//! Output files that appear whole or not at all.

use super::notices::{LEFTOVERS, Notice};
use super::{fast, system};
use anyhow::{Context, Result};
use std::ffi::CString;
use std::fs::{self, File, Metadata, OpenOptions, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tempfile::{Builder, TempPath};

const PREFIX: &str = ".quantool-";

/// A file that has not yet taken its name. Dropping it leaves nothing.
pub struct Pending {
    /// `None` once it has been closed, which only a file with a temporary name can be.
    file: Option<Arc<File>>,
    path: PathBuf,
    /// The folder that it is in meanwhile.
    folder: PathBuf,
    temporary: Option<(TempPath, Option<Notice>)>,
    /// Whether it replaces the only copy of its own input, and so must reach the disk first.
    pub durable: bool,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn temporary_name() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(PREFIX);
    builder
}

/// Whether `path` names an open descriptor, as `/dev/fd/3` does.
pub fn is_descriptor(path: &Path) -> bool {
    let folder = folder_of(path);
    folder.ends_with("fd")
        && folder.canonicalize().is_ok_and(|real| real.starts_with("/proc") || real == Path::new("/dev/fd"))
}

/// `path` and each name that its links lead to, whether or not the last exists. It stops at a descriptor.
pub fn link_chain(path: &Path) -> impl Iterator<Item = PathBuf> {
    let next = |path: &PathBuf| Some(folder_of(path).join(fs::read_link(path).ok().filter(|_| !is_descriptor(path))?));
    std::iter::successors(Some(path.to_owned()), next).take(64)
}

/// Whether `folder` is missing or empty. The root of a new volume counts as empty.
pub fn is_vacant(folder: &Path) -> bool {
    let harmless = |name: &str| name == "lost+found" || name.starts_with(PREFIX);
    folder.read_dir().map_or(!folder.exists(), |mut entries| {
        entries.all(|entry| entry.is_ok_and(|entry| harmless(&entry.file_name().to_string_lossy())))
    })
}

fn removed_on_signal(temporary: TempPath) -> (TempPath, Option<Notice>) {
    let notice = CString::new(temporary.as_os_str().as_encoded_bytes()).ok().map(|name| LEFTOVERS.post(name));
    (temporary, notice)
}

impl Pending {
    /// A file that will be `path`, which is not a symbolic link, and a handle for writing it.
    pub fn create(path: &Path) -> io::Result<(Self, Arc<File>)> {
        // Opening the old file refuses one that is read-only, as a shell's `>` would.
        let old = match OpenOptions::new().write(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            opened => Some(opened?.metadata()?),
        };
        let (pending, file) = Self::create_in(folder_of(path), path)?;
        if let Some(old) = old {
            system::keep_owner(&file, &old);
            file.set_permissions(old.permissions())?;
        }
        Ok((pending, file))
    }

    /// A file that [`commit_folder`] will give the relative `path` in `folder`. It is no more readable than any of
    /// `originals`: the file that it is made from, and the folders above that.
    pub fn for_folder(folder: &Path, path: &Path, originals: &[Metadata]) -> io::Result<(Self, Arc<File>)> {
        let (pending, file) = Self::create_in(staging_place(folder), path)?;
        originals.iter().try_for_each(|original| system::keep_private(&file, original))?;
        Ok((pending, file))
    }

    fn create_in(folder: &Path, path: &Path) -> io::Result<(Self, Arc<File>)> {
        let (file, temporary) = match fast::unnamed_file(folder) {
            Some(file) => (Arc::new(file), None),
            None => system::uninterrupted(|| {
                let (file, temporary) = temporary_name().make_in(folder, |name| File::create_new(name))?.into_parts();
                io::Result::Ok((Arc::new(file), Some(removed_on_signal(temporary))))
            })?,
        };
        let (path, folder) = (path.into(), folder.into());
        Ok((Self { file: Some(file.clone()), path, folder, temporary, durable: false }, file))
    }

    /// Gives up the descriptor of a complete file if they are scarce. The file then waits under a temporary name.
    pub fn step_aside(&mut self) -> io::Result<()> {
        if self.file.as_deref().is_some_and(system::descriptors_are_scarce) {
            system::uninterrupted(|| self.take_temporary_name())?;
            self.file = None;
        }
        Ok(())
    }

    fn take_temporary_name(&mut self) -> io::Result<()> {
        if let (None, Some(file)) = (&self.temporary, &self.file) {
            let linked = temporary_name().make_in(&self.folder, |name| fast::link(file, name))?;
            self.temporary = Some(removed_on_signal(linked.into_temp_path()));
        }
        Ok(())
    }

    fn take_name(self, path: &Path) -> io::Result<()> {
        match self.temporary {
            Some((temporary, _)) => fs::rename(&temporary, path).map(|()| drop(temporary.keep())),
            None => self.file.iter().try_for_each(|file| fast::link(file, path)),
        }
    }
}

/// Keeps other runs from naming their files in `folder` until it is dropped. It is only advice: not every file system
/// has locks, and one that another program holds is not waited for long.
fn lock(folder: &Path) -> Option<File> {
    let folder = File::open(folder).ok()?;
    for _ in 0..5000 {
        let Err(TryLockError::WouldBlock) = folder.try_lock() else { break };
        std::thread::sleep(Duration::from_millis(1));
    }
    Some(folder)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Names all the files, which are complete, and then removes those of `obsolete` that exist.
pub fn commit_all(mut files: Vec<Pending>, obsolete: &[PathBuf]) -> Result<()> {
    for pending in files.iter().filter(|_| files.iter().any(|pending| pending.durable)) {
        pending.file.iter().try_for_each(|file| file.sync_all()).with_context(|| cannot_write(&pending.path))?;
    }
    // Without the lock, two runs to one name could leave the codes of one with the parameters of the other.
    let several = files.len() > 1 || obsolete.iter().any(|path| path.is_file());
    let _lock = files.first().filter(|_| several).and_then(|first| lock(&first.folder));
    system::uninterrupted(|| {
        for pending in files.iter_mut().filter(|pending| pending.path.symlink_metadata().is_ok()) {
            pending.take_temporary_name().with_context(|| cannot_write(&pending.path))?;
        }
        // The first file is the one that the user named, and the others are ready when it appears.
        files.reverse();
        // A new name needs room and so can still fail, which it must do before anything is replaced.
        files.sort_by_key(|pending| pending.temporary.is_some());
        for pending in files {
            let path = pending.path.clone();
            pending.take_name(&path).with_context(|| cannot_write(&path))?;
        }
        obsolete.iter().filter(|path| path.is_file()).try_for_each(|path| {
            fs::remove_file(path).with_context(|| format!("cannot remove the outdated {}", path.display()))
        })
    })
}

/// A folder that exists may be a volume of its own, so its files are made inside it.
fn staging_place(folder: &Path) -> &Path {
    if folder.is_dir() { folder } else { folder_of(folder) }
}

/// Makes `folder` appear with all the files. If it exists it must be vacant, and is filled in the order of the files.
pub fn commit_folder(files: Vec<Pending>, folder: &Path) -> Result<()> {
    let _lock = folder.is_dir().then(|| lock(folder));
    let commit = || -> io::Result<()> {
        let staging = temporary_name().tempdir_in(staging_place(folder))?;
        // A temporary folder is private, so the one that obeys the umask is made inside it.
        let (staged, mut names) = (staging.path().join("folder"), Vec::new());
        for pending in files {
            let path = staged.join(&pending.path);
            names.extend(pending.path.iter().next().map(PathBuf::from).filter(|top| !staged.join(top).exists()));
            fs::create_dir_all(folder_of(&path))?;
            pending.take_name(&path)?;
        }
        if !folder.is_dir() {
            return fs::rename(&staged, folder);
        }
        if !is_vacant(folder) {
            return Err(io::ErrorKind::DirectoryNotEmpty.into());
        }
        names.iter().enumerate().try_for_each(|(done, name)| {
            fs::rename(staged.join(name), folder.join(name)).inspect_err(|_| {
                names[..done].iter().for_each(|name| _ = fs::rename(folder.join(name), staged.join(name)))
            })
        })
    };
    system::uninterrupted(commit).with_context(|| cannot_write(folder))
}
