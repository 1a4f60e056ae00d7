//! What an output's name turns out to be: a file to replace, or a stream.

use super::STANDARD;
use crate::engine::os::{self, Pending};
use crate::engine::{Engine, Ordered, Phase, Space};
use anyhow::{Context, Result, bail};
use std::fs::{File, OpenOptions};
use std::path::{Path, PathBuf};

/// An output's name, and what it leads to.
#[derive(Clone)]
pub struct Place {
    pub path: PathBuf,
    /// Where its links end.
    real: PathBuf,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A regular one, or nothing yet.
    File,
    Folder,
    StandardOutput,
    OtherStream,
}

impl Place {
    pub fn new(path: &Path) -> Self {
        let real = os::follow_links(path);
        let (descriptor, found) = (os::is_descriptor(&real), real.metadata().ok());
        let kind = match found {
            // Opening descriptor 1 again would lose its position in a file.
            _ if path == Path::new(STANDARD) || (descriptor && real.ends_with("1")) => Kind::StandardOutput,
            _ if path.to_string_lossy().ends_with(std::path::is_separator) => Kind::Folder,
            Some(found) if found.is_dir() => Kind::Folder,
            Some(found) if !found.is_file() => Kind::OtherStream,
            _ if descriptor => Kind::OtherStream,
            _ => Kind::File,
        };
        Self { path: path.into(), real, kind }
    }

    pub fn is_file(&self) -> bool {
        self.kind == Kind::File
    }

    /// Whether the name is `-`.
    pub fn is_standard(&self) -> bool {
        self.path == Path::new(STANDARD)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|place| std::path::absolute(&place.real).ok());
        own == others || (self.is_file() && os::is_same_file(&self.path, &other.path))
    }

    /// `inputs` are the files that are being read.
    pub fn create(&self, inputs: &[PathBuf]) -> Result<Target> {
        let label = if self.is_standard() { "standard output".into() } else { self.path.display().to_string() };
        let failed = || format!("cannot write {label}");
        let stream = match self.kind {
            Kind::Folder => bail!("{label} is a folder; name the file to write"),
            Kind::File => {
                let mut pending = Pending::create(&self.real).with_context(failed)?;
                pending.durable = inputs.iter().any(|input| os::is_same_file(&self.real, input));
                return Target::of_pending(pending, label);
            }
            Kind::StandardOutput => os::stdout(),
            Kind::OtherStream => OpenOptions::new().append(true).open(&self.path),
        };
        Ok(Target::of_stream(stream.with_context(failed)?, label))
    }
}

/// An output that is open.
pub struct Target {
    pending: Option<Pending>,
    /// Writes to the stream, or to the file from its start.
    pub ordered: Ordered,
    /// Writes at offsets, unless this is a stream.
    pub space: Option<Space>,
}

impl Target {
    pub fn of_pending(pending: Pending, label: String) -> Result<Self> {
        let space = Some(Space::of_file(pending.file()?, label.clone()));
        Ok(Self { ordered: Ordered::new(pending.file()?, label), space, pending: Some(pending) })
    }

    pub fn of_stream(file: File, label: String) -> Self {
        os::widen_pipe(&file);
        Self { ordered: Ordered::new(file, label), space: None, pending: None }
    }

    /// The target for one container and nothing else, which can then go straight into a stream that is an empty file.
    pub fn for_container(self) -> Self {
        Self { space: self.space.or_else(|| self.ordered.as_space()), ..self }
    }

    /// Completes a stream, or returns the file, which is complete but has no name yet.
    pub fn finish(self, engine: &Engine) -> Result<Option<Pending>> {
        self.ordered.finish(engine)?;
        self.space.map(Space::finish).transpose()?;
        Ok(self.pending)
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
