//! A GGUF model in several files: how they are named, and the keys that tie them together.

use crate::container::Metadata;
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

const INDEX: &str = "split.no";
const COUNT: &str = "split.count";
const TENSORS: &str = "split.tensors.count";

/// A file's place in a split model.
#[derive(Clone, Copy, PartialEq)]
pub struct Split {
    /// From 0.
    pub index: usize,
    pub count: usize,
    /// Those of all the files.
    pub tensors: usize,
}

impl Split {
    pub fn of(metadata: &Metadata) -> Option<Self> {
        let count = metadata.natural(COUNT).filter(|&count| count > 1 && metadata.framing.is_some())?;
        Some(Self { index: metadata.natural(INDEX)?, count, tensors: metadata.natural(TENSORS)? })
    }

    pub fn remove_from(metadata: &mut Metadata) {
        [INDEX, COUNT, TENSORS].into_iter().for_each(|key| metadata.remove(key));
    }

    pub fn add_to(self, metadata: &mut Metadata) -> Result<()> {
        let count = u16::try_from(self.count).ok().context("a model can have at most 65535 parts")?;
        metadata.set(INDEX, self.index as u16);
        metadata.set(COUNT, count);
        metadata.set(TENSORS, i32::try_from(self.tensors)?);
        Ok(())
    }

    fn ending(self) -> String {
        format!("-{:05}-of-{:05}.gguf", self.index.saturating_add(1), self.count)
    }

    /// The name of this file of the model `whole`.
    pub fn path(self, whole: &Path) -> PathBuf {
        let is_gguf = whole.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"));
        let mut name: OsString = if is_gguf { whole.with_extension("").into() } else { whole.into() };
        name.push(self.ending());
        name.into()
    }

    /// The name of the whole model, if `path` is named as this file should be.
    pub fn whole(self, path: &Path) -> Option<PathBuf> {
        Some(path.with_file_name([path.file_name()?.to_str()?.strip_suffix(&self.ending())?, ".gguf"].concat()))
    }
}
