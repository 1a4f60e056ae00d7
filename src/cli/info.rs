//! `info`.

use super::fold::{Fold, Folding};
use super::keys;
use super::options::{Choice, InputOptions, Opened};
use super::show::{self, Detail};
use super::terminal::{self, STRONG, count, number, plain};
use crate::container::Entry;
use crate::encoding::{Parameters, Tensor};
use crate::engine::{Array, Engine, STANDARD};
use crate::input::Input;
use crate::report::Statistics;
use crate::tensor::{Order, bracketed};
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use std::path::PathBuf;

pub const EXAMPLES: &str = "Examples:
  quantool info x.npy
  quantool info model/ --include '*.mlp.*' --json";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    folding: Folding,
}

// What `info` and `print` look at.
#[derive(clap::Args)]
pub struct Subject {
    /// A .npy, .npz, .safetensors or .gguf file, or a model folder
    #[arg(value_name = "IN", default_value = STANDARD)]
    input: PathBuf,
    /// Write JSON, where a number that is not finite is null
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    reader: InputOptions,
}

impl Subject {
    /// An array may stay in its pipe if it is read just `once`.
    pub fn open(&self, engine: &Engine, once: bool) -> Result<Input> {
        let opened = Opened { streaming: once && self.choice.is_default(), ..self.choice.name.opened() };
        let mut input = self.reader.open(engine, &self.input, opened)?;
        self.choice.retain(engine, std::slice::from_mut(&mut input))?;
        ensure!(!input.entries.is_empty() || self.choice.is_default(), "{}: no tensor is chosen", input.label);
        Ok(input)
    }
}

impl Args {
    pub fn run(self, engine: &Engine) -> Result<()> {
        // The histogram, which JSON lacks, takes a second pass.
        let mut input = self.subject.open(engine, self.subject.json)?;
        let is_gguf = input.metadata.framing.is_some() && !input.lone;
        if let ([Entry { name, tensor: Ok(tensor), .. }], false) =
            (&input.entries[..], self.subject.json || is_gguf || !input.activations.is_empty())
        {
            return describe(engine, if input.lone { &input.label } else { name }, tensor);
        }
        let mut all = measure(engine, &input.entries)?;
        let rest = input.rest(engine)?;
        all.extend(measure(engine, &rest)?);
        input.entries.extend(rest);
        let measured = input.entries.iter().zip(all);
        if self.subject.json {
            let of_activation =
                |(name, own): &(String, Parameters)| Ok(json!({"name": name, "params": params_to_json(engine, own)?}));
            let activations: Vec<Value> = input.activations.iter().map(of_activation).collect::<Result<_>>()?;
            let of_model = (!activations.is_empty()).then(|| json!({"activations": activations}));
            let whole = is_gguf.then(|| keys::to_json(&input.metadata, &input.entries)).or(of_model);
            let failure = std::cell::OnceCell::new();
            let params = |entry: &Entry| {
                let parameters = entry.tensor.as_ref().ok().and_then(Parameters::of)?;
                params_to_json(engine, &parameters).map_err(|error| failure.set(error)).ok()
            };
            terminal::print_tensors_json(whole, measured.map(|(entry, found)| to_json(entry, found, params(entry))))?;
            return failure.into_inner().map_or(Ok(()), Err);
        }
        let of_activation = |(name, own): &(String, Parameters)| {
            let found = params_to_json(engine, own)?;
            let cell =
                |key: &str| found[key].as_array().map_or(found[key].to_string(), |all| format!("{} values", all.len()));
            Ok(vec![
                name.clone(),
                found["dtype"].as_str().unwrap_or_default().into(),
                cell("scale"),
                cell("zero_point"),
            ])
        };
        let activations: Vec<Vec<String>> = input.activations.iter().map(of_activation).collect::<Result<_>>()?;
        let measured = Vec::from_iter(measured);
        let folds = self.folding.fold(&measured, |(entry, _)| (&entry.name, (keys::type_name(entry), entry.kind())));
        let rows = Vec::from_iter(folds.into_iter().map(|Fold { name, items }| {
            row(name, items[0].0, items.iter().filter_map(|(_, found)| *found).reduce(Statistics::joined))
        }));
        terminal::print(|out| {
            if is_gguf {
                keys::print_metadata(out, &input.metadata)?;
            }
            self.folding.table(out, &["tensor", "type", "shape", "min", "max", "mean", "std", ""], 3..7, &rows)?;
            if !activations.is_empty() {
                writeln!(out)?;
                self.folding.table(out, &["activation", "type", "scale", "zero point"], 2..4, &activations)?;
            }
            if let Some(method) = &input.method {
                writeln!(out, "\nquantized with {}", plain(method))?;
            }
            if is_gguf || input.entries.iter().any(|entry| entry.is(Tensor::is_quantized)) {
                return keys::print_sizes(out, &input.entries);
            }
            let size = terminal::size(input.entries.iter().map(Entry::size).sum::<usize>());
            Ok(writeln!(out, "{} tensors, {size}", count(input.entries.len()))?)
        })
    }
}

/// The statistics of each entry whose type we compute on.
fn measure(engine: &Engine, entries: &[Entry]) -> Result<Vec<Option<Statistics>>> {
    let sizes: Vec<usize> = entries.iter().map(Entry::bytes).collect();
    engine.monitor.planned(sizes.iter().sum());
    engine.map_tensors(&sizes, |engine, index| {
        entries[index]
            .tensor
            .as_ref()
            .ok()
            .map(|tensor| Statistics::of(engine, tensor.numbers().open(engine)?))
            .transpose()
    })
}

/// The values are given if there is one per tensor or per index, but not for blocks, which have as many as codes.
fn params_to_json(engine: &Engine, parameters: &Parameters) -> Result<Value> {
    let (scheme, scale) = (parameters.scheme.context("parameters without a scheme")?, &parameters.scale);
    let values = |array: &Array| -> Result<Value> {
        let mut text = Vec::new();
        show::values(engine, &mut text, array, Detail::Json, 0)?;
        Ok(serde_json::from_slice(&text)?)
    };
    let shown = |array: Option<&Array>| array.filter(|_| scheme.grouping.block.is_none()).map(values).transpose();
    let (lo, hi) = match scheme.code.float {
        Some(float) => (json!(-float.largest()), json!(float.largest())),
        None => (json!(scheme.range().0), json!(scheme.range().1)),
    };
    Ok(json!({
        "dtype": scheme.code.to_string(), "lo": lo, "hi": hi,
        "axis": scheme.grouping.axis, "block": scheme.grouping.block, "block_rows": scheme.grouping.block_rows,
        "scale_dtype": scale.header.dtype.name(), "scale_shape": scale.header.shape(),
        "scale": shown(Some(scale))?, "zero_point": shown(parameters.zero_point.as_ref())?,
    }))
}

/// What `--json` says of one tensor.
#[derive(Serialize)]
struct TensorJson<'a> {
    name: &'a str,
    dtype: Option<&'a str>,
    shape: Option<&'a [usize]>,
    order: Option<&'a str>,
    count: Option<usize>,
    min: f64,
    max: f64,
    mean: f64,
    std: f64,
    nan: Option<u64>,
    inf: Option<u64>,
    zeros: Option<u64>,
    params: Option<Value>,
}

fn to_json(entry: &Entry, found: Option<Statistics>, params: Option<Value>) -> TensorJson<'_> {
    let ((dtype, shape), tensor) = (entry.kind().unzip(), entry.tensor.as_ref().ok());
    let [min, max, mean, std] = found.map_or([f64::NAN; 4], |found| found.summary());
    let [nan, inf, zeros] = found.map_or([None; 3], |found| found.counts().map(Some));
    let order = tensor.map(|tensor| if tensor.header.order() == Order::C { "C" } else { "F" });
    let count = tensor.map(|tensor| tensor.header.count());
    TensorJson { name: &entry.name, dtype, shape, order, count, min, max, mean, std, nan, inf, zeros, params }
}

fn row(name: String, entry: &Entry, found: Option<Statistics>) -> Vec<String> {
    let shape = entry.kind().map(|(_, shape)| bracketed(shape)).unwrap_or_default();
    let scheme = entry.tensor.as_ref().ok().and_then(|tensor| tensor.encoding.scheme());
    let [nan, inf, _] = found.map_or([0; 3], |found| found.counts());
    let notes = [(nan, "NaN"), (inf, "infinite")]
        .into_iter()
        .filter(|(n, _)| *n > 0)
        .map(|(n, what)| format!("{} {what}", count(n)));
    let notes =
        Vec::from_iter(scheme.map(|scheme| format!("codes {}", scheme.grouping)).into_iter().chain(notes)).join(", ");
    let mut row = vec![name, keys::type_name(entry), shape];
    row.extend(found.map_or([f64::NAN; 4], |found| found.summary()).map(number).into_iter().chain([notes]));
    row
}

fn describe(engine: &Engine, name: &str, tensor: &Tensor) -> Result<()> {
    let (data, header) = (tensor.numbers().open(engine)?, &tensor.header);
    let found = Statistics::of(engine, data.clone())?;
    let histogram = found.histogram(engine, &data)?;
    let ([min, max, mean, std], [nan, inf, zeros]) = (found.summary().map(number), found.counts().map(count));
    terminal::print(|out| {
        let order = if header.order() == Order::C { ", C order" } else { "" };
        let (kind, size) = (tensor.encoding.describe(header), terminal::size(tensor.elements().header.bytes()));
        writeln!(out, "{STRONG}{}{STRONG:#}: {kind}{order}, {size}", plain(name))?;
        writeln!(out, "  values      {}: {zeros} zero, {nan} NaN, {inf} infinite", count(header.count()))?;
        writeln!(out, "  range       {min} to {max}\n  mean, std   {mean}, {std}")?;
        show::params(engine, out, tensor, Detail::Abbreviated, "  ")?;
        histogram.map_or(Ok(()), |histogram| terminal::histogram(out, "near", &histogram))
    })
}
