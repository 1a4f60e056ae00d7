//! What a name on the command line stands for: a file, a model folder, or as `FILE:NAME` one thing within either.

use super::{Folder, Input, Reading};
use crate::container::Entry;
use crate::convention::Archive;
use crate::encoding::Parameters;
use crate::engine::Engine;
use anyhow::{Context, Result};
use std::path::Path;

/// The file and the name within it. A file that has the whole name comes first.
pub fn split_name(path: &Path) -> (&Path, Option<&str>) {
    let text = path.to_str().filter(|text| text.contains(':') && path.symlink_metadata().is_err()).unwrap_or_default();
    let mut splits = text.match_indices(':').map(|(at, _)| (Path::new(&text[..at]), Some(&text[at + 1..])));
    splits.find(|(file, _)| file.exists()).unwrap_or((path, None))
}

impl Input {
    fn open_whole(engine: &Engine, path: &Path, reading: Reading) -> Result<Self> {
        if path.is_dir() { Ok(Folder::open(engine, path)?.input) } else { Self::open(engine, path, reading) }
    }

    pub fn open_named(engine: &Engine, path: &Path, reading: Reading) -> Result<Self> {
        let (file, name) = split_name(path);
        let mut input =
            Self::open_whole(engine, file, Reading { streaming: reading.streaming && name.is_none(), ..reading })?;
        name.into_iter().try_for_each(|name| input.pick(name)).map(|()| input)
    }

    /// The parameters of an archive, of codes or of an activation. A plain array counts as a scale that is not stored.
    pub fn parameters(engine: &Engine, path: &Path) -> Result<Parameters> {
        let (file, name) = split_name(path);
        let mut input = Self::open_whole(engine, file, Reading::default())?;
        input.attach_params();
        if let Some(name) = name {
            if let Some((_, parameters)) = input.activations.iter().find(|(own, _)| own == name) {
                return Ok(parameters.clone());
            }
            // `calibrate --each` writes an archive for each tensor, under its name.
            let within = |entry: &Entry| {
                Some(Entry { name: entry.name.strip_prefix(name)?.strip_prefix('.')?.into(), ..entry.clone() })
            };
            let archive = Vec::from_iter(input.entries.iter().filter_map(within));
            if archive.iter().any(|entry| entry.name == "format_version") {
                return Ok(Archive::of_entries(engine, &archive).context(input.label)?.parameters);
            }
            input.pick(name)?;
        }
        match &input.entries[..] {
            [Entry { tensor: Ok(tensor), name, .. }] if name != "scale" => {
                input.stale_params.iter().try_for_each(|why| anyhow::bail!("{}: {why}", input.label))?;
                Parameters::of(tensor).map_or_else(|| Ok(Parameters::bare(tensor.plain()?.clone())), Ok)
            }
            entries => Ok(Archive::of_entries(engine, entries).context(input.label.clone())?.parameters),
        }
    }
}
