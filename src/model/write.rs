//! Writing a model folder: all of it, or one shard, or all but the shards.

use super::folder::{CONFIG, Folder, INDEX, QUANTIZATION, open_file};
use super::{Layout, family};
use crate::engine::os::{self, Pending};
use crate::engine::{Engine, Phase};
use crate::files::{Archive, Entry, Place, Selection, Step, Target, Transform};
use crate::format::{Format, Metadata};
use crate::quant::Dequantizer;
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};
use std::path::{Path, PathBuf};

/// A model folder with what becomes of each of its tensors.
pub struct Conversion<'a> {
    source: &'a Folder,
    config: Map<String, Value>,
    /// The steps of each shard.
    shards: Vec<Vec<Step>>,
}

impl<'a> Conversion<'a> {
    pub fn quantize(source: &'a Folder, layout: &Layout, selection: &Selection) -> Result<Self> {
        let (label, entries) = (&source.input.label, &source.input.entries);
        let has_codes = entries.iter().any(|entry| entry.tensor.as_ref().is_ok_and(|tensor| tensor.params.is_some()));
        ensure!(!source.is_quantized() && !has_codes, "{label} is already quantized; run `quantool dequantize` first");
        let model_type = source.config.get("model_type").and_then(Value::as_str).unwrap_or_default();
        let reasons = family::choose(model_type, entries, selection).with_context(|| label.clone())?;
        let mut config = source.config.clone();
        config.insert(
            QUANTIZATION.into(),
            layout.config(model_type, entries.iter().zip(reasons.iter().map(Option::is_none))),
        );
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
        ensure!(reasons.contains(&None), "{} is not quantized", source.input.label);
        let mut config = source.config.clone();
        config.shift_remove(QUANTIZATION);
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
        config: Map<String, Value>,
        reasons: Vec<Option<&str>>,
        convert: impl Fn(&Entry) -> Result<Step>,
    ) -> Result<Self> {
        let mut shards: Vec<Vec<Step>> = source.shards.iter().map(|_| Vec::new()).collect();
        for (entry, reason) in source.input.entries.iter().zip(reasons) {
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

    fn index(&self, mut index: Map<String, Value>) -> Result<Map<String, Value>> {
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
        let mut metadata = index.get("metadata").and_then(Value::as_object).cloned().unwrap_or_default();
        metadata.insert("total_size".into(), total.into());
        index.extend([("metadata".into(), metadata.into()), ("weight_map".into(), homes.into())]);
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
        let replaces = self.source.shards.iter().any(|(name, _)| os::is_same_file(path, &self.source.path.join(name)));
        ensure!(
            !replaces,
            "{} is a shard of the input, whose config would no longer fit; write to another folder",
            path.display()
        );
        let targets = [(index, Place::new(path).create(&[])?.for_container())];
        self.fill(engine, &targets)?;
        Target::commit(engine, targets.map(|(_, target)| target), None).map(|()| &self.shards[index][..])
    }

    pub fn write_folder(&self, engine: &Engine, path: &Path, with_shards: bool) -> Result<()> {
        let label = path.display();
        // Components leave out a final slash, which would hide a link.
        let real = os::follow_links(&std::path::absolute(path)?.components().collect::<PathBuf>());
        let free = real.read_dir().map_or(!real.exists(), |mut entries| entries.next().is_none());
        ensure!(free, "{label} exists and is not an empty folder; remove it, or choose another name");
        let create = |name: &Path| Pending::beside(&real, name.into()).with_context(|| format!("cannot write {label}"));
        let target = |name: &str| Target::of_pending(create(name.as_ref())?, path.join(name).display().to_string());
        let mut files = Vec::new();
        for name in self.source.other_files()? {
            let (source, copy) = (self.source.path.join(&name), create(&name)?);
            let copied = open_file(&source).and_then(|mut file| Ok(std::io::copy(&mut file, &mut copy.file()?)?));
            copied.with_context(|| format!("cannot copy {} to {label}", source.display()))?;
            files.push(copy);
        }
        let index = self.source.index.clone().map(|index| self.index(index)).transpose()?;
        for (name, json) in [(CONFIG, &self.config)].into_iter().chain(index.as_ref().map(|index| (INDEX, index))) {
            let target = target(name)?;
            target.ordered.write((serde_json::to_string_pretty(json)? + "\n").as_bytes())?;
            files.extend(target.finish(engine)?);
        }
        let shards = self.source.shards.iter().enumerate().filter(|_| with_shards);
        let targets: Vec<_> = shards.map(|(shard, (name, _))| Ok((shard, target(name)?))).collect::<Result<_>>()?;
        self.fill(engine, &targets)?;
        for (_, target) in targets {
            files.extend(target.finish(engine)?);
        }
        engine.timed(Phase::Commit, || os::commit_folder(files, &real))
    }
}
