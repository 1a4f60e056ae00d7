//! The equivalents of `unix.rs`.

use std::fs::{File, Metadata};
use std::os::windows::{fs::FileExt, io::AsHandle};
use std::{io, path::Path};

pub fn stdin() -> io::Result<File> {
    io::stdin().as_handle().try_clone_to_owned().map(File::from)
}

pub fn stdout() -> io::Result<File> {
    io::stdout().as_handle().try_clone_to_owned().map(File::from)
}

/// Repeats `step`, which is given how much is done, until `len` bytes are.
fn complete(len: usize, mut step: impl FnMut(usize) -> io::Result<usize>) -> io::Result<()> {
    let mut done = 0;
    while done < len {
        done += Some(step(done)?).filter(|&count| count > 0).ok_or(io::ErrorKind::UnexpectedEof)?;
    }
    Ok(())
}

pub fn read_at(file: &File, offset: u64, out: &mut [u8]) -> io::Result<()> {
    complete(out.len(), |done| file.seek_read(&mut out[done..], offset + done as u64))
}

pub fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    complete(bytes.len(), |done| file.seek_write(&bytes[done..], offset + done as u64))
}

pub fn is_same_file(path: &Path, other: &Path) -> bool {
    matches!((path.canonicalize(), other.canonicalize()), (Ok(a), Ok(b)) if a == b)
}

pub fn is_blank_file(_file: &File) -> bool {
    false
}

pub fn keep_owner(_file: &File, _old: &Metadata) {}

pub fn allow_many_files() {}

/// Windows does not let a mapped file shrink.
pub fn handle_signals() {}

pub fn uninterrupted<R>(work: impl FnOnce() -> R) -> R {
    work()
}
