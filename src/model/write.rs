//! Writing a model folder: all of it, or one shard, or all but the shards.

use super::config::Config;
use super::extras::Extras;
use super::folder::{CONFIG, Folder, INDEX, QUANTIZATION};
use super::{Layout, family};
use crate::engine::os::{self, Pending};
use crate::engine::{Engine, Phase};
use crate::files::{Archive, Entry, Place, Selection, Step, Target, Transform};
use crate::format::{Format, Metadata};
use crate::quant::Dequantizer;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Map;
use std::path::{Path, PathBuf};

/// A model folder with what becomes of each of its tensors.
pub struct Conversion<'a> {
    source: &'a Folder,
    config: Config,
    /// The steps of each shard.
    shards: Vec<Vec<Step>>,
}

impl<'a> Conversion<'a> {
    pub fn quantize(source: &'a Folder, layout: &Layout, selection: &Selection) -> Result<Self> {
        let (label, entries) = (&source.input.label, &source.input.entries);
        if let Some(reason) = &source.undecoded {
            bail!("{reason}; quantize the original model instead");
        }
        let has_codes = entries.iter().any(|entry| entry.tensor.as_ref().is_ok_and(|tensor| tensor.params.is_some()));
        ensure!(!source.is_quantized() && !has_codes, "{label} is already quantized; run `quantool dequantize` first");
        let model_type = source.config.get("model_type").as_str().unwrap_or_default();
        let reasons = family::choose(model_type, entries, selection).with_context(|| label.clone())?;
        let mut config = source.config.clone();
        config.set(QUANTIZATION, layout.config(model_type, entries.iter().zip(reasons.iter().map(Option::is_none))));
        Self::new(source, config, reasons, |entry| layout.step(entry, source.dtype()))
    }

    pub fn dequantize(source: &'a Folder) -> Result<Self> {
        if let Some(reason) = &source.undecoded {
            bail!("{reason}");
        }
        let declines = |entry: &Entry| {
            entry.tensor.as_ref().map_or(Some("not quantized"), |it| Dequantizer::default().declines(it))
        };
        let reasons: Vec<_> = source.input.entries.iter().map(declines).collect();
        ensure!(reasons.contains(&None) || source.is_quantized(), "{} is not quantized", source.input.label);
        let mut config = source.config.clone();
        config.remove(QUANTIZATION);
        Self::new(source, config, reasons, |entry| {
            let tensor = entry.supported()?;
            let dtype = source.dtype().or(tensor.params.as_ref().map(|params| params.scale.header.dtype));
            Ok(Step::new(
                &entry.name,
                false,
                entry.bytes(),
                Dequantizer { dtype, ..Dequantizer::default() }.plan(tensor)?,
            ))
        })
    }

    /// `reasons` says why each entry is copied, or that `convert` takes it.
    fn new(
        source: &'a Folder,
        config: Config,
        reasons: Vec<Option<&str>>,
        convert: impl Fn(&Entry) -> Result<Step>,
    ) -> Result<Self> {
        let mut shards: Vec<Vec<Step>> = source.shards.iter().map(|_| Vec::new()).collect();
        // The parameters of activations mean nothing without the config that they came with.
        for (entry, reason) in source.input.entries.iter().zip(reasons).filter(|(entry, _)| !entry.is_for_activations())
        {
            let home = ["", "_packed", ".codes"]
                .iter()
                .find_map(|suffix| source.homes.get(&format!("{}{suffix}", entry.name)));
            let step = reason.map_or_else(
                || convert(entry),
                |reason| Step::copy(entry, &source.input.label, Format::Safetensors, reason),
            );
            shards[home.copied().unwrap_or(0)].push(step?);
        }
        Ok(Self { source, config, shards })
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.shards.iter().flatten()
    }

    fn metadata(&self, shard: usize) -> Metadata {
        let mut metadata = self.source.shards[shard].1.clone();
        metadata.entry("format".into()).or_insert("pt".into());
        metadata
    }

    /// The size of all the shards.
    pub fn size(&self) -> Result<u64> {
        let size = |(shard, steps): (usize, &Vec<Step>)| {
            Archive::size(Format::Safetensors, steps.iter().flat_map(|step| &step.parts), &self.metadata(shard))
        };
        self.shards.iter().enumerate().map(size).sum()
    }

    fn index(&self, mut index: Config) -> Result<Config> {
        let (mut homes, mut total) = (Map::new(), 0);
        for (steps, (shard, _)) in self.shards.iter().zip(&self.source.shards) {
            for part in steps.iter().flat_map(|step| &step.parts) {
                ensure!(
                    homes.insert(part.name.clone(), shard.clone().into()).is_none(),
                    "two tensors would be named {}",
                    part.name
                );
                total += part.bytes() as u64;
            }
        }
        homes.sort_keys();
        let mut metadata = index.get("metadata").as_object().cloned().unwrap_or_default();
        metadata.insert("total_size".into(), total.into());
        index.set("metadata", metadata.into());
        index.set("weight_map", homes.into());
        Ok(index)
    }

    fn fill(&self, engine: &Engine, targets: &[(usize, Target)]) -> Result<()> {
        let mut archives = Vec::new();
        for (shard, target) in targets {
            let parts = self.shards[*shard].iter().flat_map(|step| &step.parts);
            archives.push(Archive::new(Format::Safetensors, parts, &self.metadata(*shard), target)?);
        }
        let jobs: Vec<_> =
            archives.iter().zip(targets).map(|(archive, (shard, _))| (archive, &self.shards[*shard][..])).collect();
        Archive::fill(engine, &jobs)?;
        archives.into_iter().try_for_each(Archive::finish)
    }

    /// Writes the shard that has the file name of `shard` to `path`, and returns its steps.
    pub fn write_shard(&self, engine: &Engine, shard: &Path, path: &Path) -> Result<&[Step]> {
        let index = self.source.shards.iter().position(|(name, _)| shard.file_name() == Some(name.as_ref()));
        let index =
            index.with_context(|| format!("{} has no shard named {}", self.source.input.label, shard.display()))?;
        let targets = [(index, Place::new(path).create(engine, &[])?.for_container())];
        self.fill(engine, &targets)?;
        Target::commit(engine, targets.map(|(_, target)| target), &[]).map(|()| &self.shards[index][..])
    }

    pub fn write_folder(&self, engine: &Engine, path: &Path, extras: &Extras, with_shards: bool) -> Result<()> {
        let label = path.display();
        // Components leave out a final slash, which would hide a link.
        let real =
            os::link_chain(&std::path::absolute(path)?.components().collect::<PathBuf>()).last().unwrap_or_default();
        ensure!(os::is_vacant(&real), "{label} exists and is not an empty folder; remove it, or choose another name");
        let create = |name: &Path| {
            let originals = name.ancestors().filter_map(|above| self.source.path.join(above).metadata().ok());
            Pending::for_folder(&real, name, &Vec::from_iter(originals))
                .with_context(|| format!("cannot write {label}"))
        };
        let target = |name: &Path| {
            create(name).map(|(pending, file)| Target::of_pending(pending, file, path.join(name).display().to_string()))
        };
        let mut files = Vec::new();
        let mut finish = |target: Target| {
            files.extend(target.finish(engine)?);
            files.last_mut().map_or(Ok(()), Pending::step_aside).with_context(|| format!("cannot write {label}"))
        };
        for name in &extras.copied {
            let (source, (pending, copy)) = (self.source.path.join(name), create(name)?);
            let copied =
                engine.files_read.open_part(&source).and_then(|mut file| Ok(std::io::copy(&mut file, &mut &*copy)?));
            copied.with_context(|| format!("cannot copy {} to {label}", source.display()))?;
            finish(Target::of_pending(pending, copy, path.join(name).display().to_string()))?;
        }
        let mut shards = self.source.shards.iter().enumerate().filter(|_| with_shards).peekable();
        while shards.peek().is_some() {
            // As many are written together as there are descriptors for.
            let mut targets: Vec<(usize, Target)> = Vec::new();
            let crowded = |(_, target): &(usize, Target)| target.pending.iter().any(Pending::crowds_out_others);
            while let Some((shard, (name, _))) = shards.next_if(|_| !targets.last().is_some_and(crowded)) {
                targets.push((shard, target(name.as_ref())?));
            }
            self.fill(engine, &targets)?;
            targets.into_iter().try_for_each(|(_, target)| finish(target))?;
        }
        // The config comes last, since it is what makes a folder a model.
        let index = self.source.index.clone().map(|index| self.index(index)).transpose()?;
        for (name, json) in index.iter().map(|index| (INDEX, index)).chain([(CONFIG, &self.config)]) {
            let target = target(name.as_ref())?;
            target.ordered.write(json.to_text().as_bytes())?;
            finish(target)?;
        }
        engine.timed(Phase::Commit, || os::commit_folder(files, &real))
    }
}
