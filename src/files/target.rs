//! What an output's name turns out to be: a file to replace, or a stream.

use super::STANDARD;
use crate::engine::os::{self, Pending};
use crate::engine::{Engine, Ordered, Phase, Space};
use anyhow::{Context, Result, bail};
use std::fs::OpenOptions;
use std::path::{Path, PathBuf};

pub struct Target {
    pub label: String,
    pending: Option<Pending>,
    /// Writes to the stream, or to the file from its start.
    pub ordered: Ordered,
}

impl Target {
    /// The regular file that writing to `path` makes or replaces, or `None` for a stream.
    pub fn file_behind(path: &Path) -> Option<PathBuf> {
        let real = os::follow_links(path);
        let special = real.metadata().is_ok_and(|metadata| !metadata.is_file());
        (path != Path::new(STANDARD) && !special && !os::is_descriptor(&real)).then_some(real)
    }

    /// `inputs` are the files that are being read.
    pub fn create(path: &Path, inputs: &[PathBuf]) -> Result<Self> {
        let standard = path == Path::new(STANDARD);
        let label = if standard { "standard output".into() } else { path.display().to_string() };
        if !standard && (path.is_dir() || label.ends_with(std::path::is_separator)) {
            bail!("{label} is a folder; name the file to write");
        }
        let failed = || format!("cannot write {label}");
        if let Some(real) = Self::file_behind(path) {
            let mut pending = Pending::create(&real).with_context(failed)?;
            pending.durable = inputs.iter().any(|input| os::is_same_file(&real, input));
            return Self::of_pending(pending, label);
        }
        // Opening descriptor 1 again would lose its position in a file.
        let real = os::follow_links(path);
        let is_stdout = standard || (os::is_descriptor(&real) && real.ends_with("1"));
        let file = if is_stdout { os::stdout() } else { OpenOptions::new().append(true).open(path) };
        Ok(Self::of_stream(file.with_context(failed)?, label))
    }

    pub fn of_pending(pending: Pending, label: String) -> Result<Self> {
        Ok(Self { ordered: Ordered::new(pending.file()?, label.clone()), pending: Some(pending), label })
    }

    pub fn of_stream(file: std::fs::File, label: String) -> Self {
        Self { ordered: Ordered::new(file, label.clone()), pending: None, label }
    }

    /// The file, for writing at offsets, unless this is a stream.
    pub fn space(&self) -> Result<Option<Space>> {
        self.pending.as_ref().map(|pending| Ok(Space::of_file(pending.file()?, self.label.clone()))).transpose()
    }

    /// Completes a stream, or returns the file, which is complete but has no name yet.
    pub fn finish(self, engine: &Engine) -> Result<Option<Pending>> {
        self.ordered.finish(engine).map(|()| self.pending)
    }

    /// Makes all the targets appear, and then removes `obsolete`.
    pub fn commit(engine: &Engine, targets: impl IntoIterator<Item = Self>, obsolete: Option<&Path>) -> Result<()> {
        let (files, streams): (Vec<Self>, Vec<Self>) = targets.into_iter().partition(|target| target.pending.is_some());
        engine.timed(Phase::Commit, || {
            let files = files.into_iter().flat_map(|file| file.finish(engine).transpose());
            os::commit_all(files.collect::<Result<_>>()?, obsolete)?;
            streams.into_iter().try_for_each(|stream| stream.finish(engine).map(drop))
        })
    }
}
