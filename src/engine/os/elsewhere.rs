//! The plain equivalents of `linux.rs`.

use std::{fs::File, io, ops::Range, path::Path};

pub fn unnamed_file(_folder: &Path) -> Option<File> {
    None
}

pub fn link(_file: &File, _path: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn preallocate(file: &File, range: Range<u64>) -> io::Result<()> {
    file.set_len(range.end)
}

pub fn preallocate_after_end(_file: &File, _len: u64) {}

pub fn widen_pipe(_file: &File) {}
