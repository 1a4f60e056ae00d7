//! Reading a model folder: its config, its shards, and the other files in it.

use super::unpack;
use crate::engine::{Engine, Phase, Region};
use crate::files::{Input, ensure_unique};
use crate::format::{Format, Metadata, npz};
use crate::tensor::DType;
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};
use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

pub const CONFIG: &str = "config.json";
pub const INDEX: &str = "model.safetensors.index.json";
pub const QUANTIZATION: &str = "quantization_config";
const SINGLE: &str = "model.safetensors";
const MAX_JSON: u64 = 100_000_000;
/// The same weights in other formats, which would contradict the new config.
const OTHER_WEIGHTS: [&str; 11] =
    ["safetensors", "bin", "pt", "pth", "ckpt", "h5", "msgpack", "ot", "onnx", "gguf", "tflite"];
const SKIPPED_FOLDERS: [&str; 6] = [".git", ".cache", "onnx", "openvino", "coreml", "original"];

pub struct Folder {
    pub(super) path: PathBuf,
    pub(super) config: Map<String, Value>,
    pub(super) index: Option<Map<String, Value>>,
    /// Each shard's file name and metadata.
    pub(super) shards: Vec<(String, Metadata)>,
    /// The shard that holds each stored tensor.
    pub(super) homes: HashMap<String, usize>,
    /// Why the quantized tensors, if there are any, are listed as they are stored and not as codes.
    pub undecoded: Option<String>,
    /// All its tensors.
    pub input: Input,
}

fn read_json(path: &Path) -> Result<Map<String, Value>> {
    let read = || anyhow::Ok(serde_json::from_reader(BufReader::new(open_file(path)?.take(MAX_JSON)))?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub(super) fn open_file(path: &Path) -> Result<File> {
    // Opening a FIFO would wait forever.
    ensure!(path.metadata()?.is_file(), "it is not a regular file");
    Ok(File::open(path)?)
}

impl Folder {
    pub fn open(engine: &Engine, path: &Path) -> Result<Self> {
        engine.timed(Phase::Open, || Self::read(engine, path))
    }

    fn read(engine: &Engine, path: &Path) -> Result<Self> {
        let label = path.display().to_string();
        ensure!(
            path.join(CONFIG).symlink_metadata().is_ok(),
            "{label} is a folder, but not a model: it has no {CONFIG}"
        );
        let config = read_json(&path.join(CONFIG))?;
        let has = |name: &str| path.join(name).symlink_metadata().is_ok();
        // transformers prefers the single file too.
        let index = (!has(SINGLE) && has(INDEX)).then(|| read_json(&path.join(INDEX))).transpose()?;
        if index.is_none() && !has(SINGLE) {
            let pickled = has("pytorch_model.bin") || has("pytorch_model.bin.index.json");
            ensure!(!pickled, "{}: {}", path.join("pytorch_model.bin").display(), npz::PICKLE);
            bail!("{label} has neither {SINGLE} nor {INDEX}");
        }
        let promised =
            index.as_ref().map(weight_map).transpose().with_context(|| path.join(INDEX).display().to_string())?;
        let names: BTreeSet<&str> =
            promised.as_ref().map_or([SINGLE].into(), |map| map.iter().map(|&(_, shard)| shard).collect());
        let (mut entries, mut shards, mut homes) = (Vec::new(), Vec::new(), HashMap::new());
        for name in names {
            let label = path.join(name).display().to_string();
            let read = || {
                let region = Region::of_file(open_file(&path.join(name)).context("cannot open this shard")?, &label)?;
                ensure!(Format::sniff(region.bytes())? == Format::Safetensors, "it is not a safetensors file");
                Input::of_region(engine, region, &label, None)
            };
            let Input { entries: found, metadata, .. } = read().with_context(|| label.clone())?;
            homes.extend(found.iter().map(|entry| (entry.name.clone(), shards.len())));
            entries.extend(found);
            shards.push((name.to_owned(), metadata));
        }
        ensure_unique(&entries).with_context(|| label.clone())?;
        for (tensor, shard) in promised.into_iter().flatten() {
            ensure!(
                homes.get(tensor).is_some_and(|&home| shards[home].0 == shard),
                "{label}: {tensor} is missing from {shard}"
            );
        }
        let quantization = config.get(QUANTIZATION).filter(|value| !value.is_null());
        let (entries, undecoded) = match quantization.map(unpack::Quantization::parse) {
            Some(Ok(quantization)) => (quantization.join(engine, entries).with_context(|| label.clone())?, None),
            Some(Err(reason)) => (entries, Some(format!("{label}: {reason:#}"))),
            None => (entries, None),
        };
        let input = Input::new(
            label,
            Format::Safetensors,
            entries,
            shards.first().map(|shard| shard.1.clone()).unwrap_or_default(),
        );
        Ok(Self { path: path.into(), config, index, shards, homes, undecoded, input })
    }

    pub(super) fn is_quantized(&self) -> bool {
        self.config.get(QUANTIZATION).is_some_and(|value| !value.is_null())
    }

    /// The type that loaders give the model, if its config names one.
    pub(super) fn dtype(&self) -> Option<DType> {
        let named = ["dtype", "torch_dtype"].iter().find_map(|&key| self.config.get(key)?.as_str()?.parse().ok());
        named.filter(|dtype: &DType| dtype.is_float())
    }

    /// The files that are neither weights nor rewritten, relative to the folder and sorted.
    pub(super) fn other_files(&self) -> Result<Vec<PathBuf>> {
        let (mut files, mut folders) = (Vec::new(), vec![PathBuf::new()]);
        while let Some(folder) = folders.pop() {
            let full = self.path.join(&folder);
            let real = full.canonicalize()?;
            let looped = folder
                .ancestors()
                .skip(1)
                .any(|above| self.path.join(above).canonicalize().is_ok_and(|above| above.starts_with(&real)));
            ensure!(!looped, "{} links to a folder that holds it", full.display());
            for entry in fs::read_dir(&full).with_context(|| format!("cannot read {}", full.display()))? {
                let name = entry?.file_name();
                let text = name.to_string_lossy();
                let extension = text.trim_end_matches(".index.json").rsplit_once('.').unwrap_or_default().1;
                let is_weights = OTHER_WEIGHTS.contains(&extension) && text != "training_args.bin";
                let rewritten = text == CONFIG || is_weights || self.shards.iter().any(|shard| shard.0 == text);
                match (full.join(&name).is_dir(), folder.as_os_str().is_empty()) {
                    (true, _) if SKIPPED_FOLDERS.contains(&&*text) => {}
                    (true, _) => folders.push(folder.join(name)),
                    (false, true) if rewritten => {}
                    (false, _) => files.push(folder.join(name)),
                }
            }
        }
        files.sort();
        Ok(files)
    }
}

/// Each tensor's name with that of its shard.
fn weight_map(index: &Map<String, Value>) -> Result<Vec<(&str, &str)>> {
    let map = index.get("weight_map").and_then(Value::as_object).context("it has no weight_map")?;
    let mut pairs = Vec::new();
    for (tensor, shard) in map {
        let plain =
            shard.as_str().filter(|name| Path::new(name).file_name() == Some(name.as_ref()) && !name.contains('\\'));
        pairs.push((
            &**tensor,
            plain.with_context(|| format!("the shard {shard} of {tensor} is not a file of this folder"))?,
        ));
    }
    Ok(pairs)
}
