//! `quantize`.

use super::options::{ArithmeticOptions, DeriveOptions, GivenOptions, ParamsOutput};
use super::transform::{self, Files, Totals};
use crate::engine::Engine;
use crate::format::Format;
use crate::model::{Conversion, Folder, Layout};
use crate::quant::Request;
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

pub const EXAMPLES: &str = "Examples:
  quantool quantize x.npy -o q.npy
  quantool quantize x.npy --scale 0.0235 --zero-point 7 --round away -o q.hex
  quantool quantize x.npy --dtype int4 --block 32 --calibrate mse -o q.npz
  quantool quantize x.npy --like torch --axis 0 -o weights.h
  quantool quantize model/ -o model-int8/";

const MODELS: &str = "Model folders";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    derive: DeriveOptions,
    #[command(flatten)]
    given: GivenOptions,
    #[command(flatten)]
    arithmetic: ArithmeticOptions,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    params: ParamsOutput,
    /// Have the runtime quantize activations too, per token
    #[arg(long, value_name = "TYPE", ignore_case = true, value_parser = ["int8", "i8"], help_heading = MODELS)]
    activations: Option<String>,
    #[command(flatten)]
    portion: Portion,
}

// For spreading a model over several runs.
#[derive(clap::Args)]
#[command(next_help_heading = MODELS)]
pub struct Portion {
    /// Write only this shard of the model, to the file OUT
    #[arg(long, value_name = "NAME")]
    shard: Option<PathBuf>,
    /// Write the folder without its shards, for runs with --shard to fill
    #[arg(long, conflicts_with = "shard")]
    no_shards: bool,
}

impl Args {
    /// Returns the lines of the summary.
    pub fn run(self, engine: &Engine) -> Result<Vec<String>> {
        let Files { input: path, io } = &self.files;
        let request = Request { given: self.given.load(engine)?, ..self.arithmetic.add_to(self.derive.request()?) };
        let (action, totals) = if self.portion.is_model(&self.files)? {
            ensure!(self.params.is_default(), "a model folder takes no --save-params, --bare or --pack");
            let (layout, folder) = (Layout::new(request, self.activations.is_some())?, Folder::open(engine, path)?);
            let conversion = Conversion::quantize(&folder, &layout, &io.choice.checked(engine, [&folder.input])?)?;
            (layout.to_string(), self.portion.write(engine, &self.files, &folder, &conversion)?)
        } else {
            ensure!(self.activations.is_none(), "--activations is for a model folder that is written to a folder");
            let quantizer = request.check()?;
            let input = io.reader.open(engine, path, io.opened()?)?;
            (quantizer.scheme.to_string(), io.job(&self.params, &[path])?.run(engine, input, quantizer)?)
        };
        Ok(totals.map(|totals| totals.summary(&action)).unwrap_or_default())
    }
}

impl Portion {
    /// Whether a model folder is to become one. Otherwise it is just a list of tensors.
    pub fn is_model(&self, Files { input, io }: &Files) -> Result<bool> {
        let named_file = |path: &Path| Format::of_extension(path).is_some() && self.shard.is_none();
        let to_file = io.writer.format.is_some() || io.writer.output.as_deref().is_some_and(named_file);
        let is_model = input.is_dir() && io.choice.name.tensor.is_none() && !to_file;
        ensure!(
            is_model || (self.shard.is_none() && !self.no_shards),
            "--shard and --no-shards need a model folder as IN, and no --format"
        );
        ensure!(!is_model || io.reader.is_default(), "--input-dtype is for raw and hex input");
        ensure!(!is_model || io.writer.name.is_none(), "--name is for a C header; write .h, or leave it out");
        Ok(is_model)
    }

    pub fn write(
        &self,
        engine: &Engine,
        files: &Files,
        folder: &Folder,
        conversion: &Conversion,
    ) -> Result<Option<Totals>> {
        let extras = if self.shard.is_some() { Default::default() } else { folder.extras(engine)? };
        let left_out = Vec::from_iter(extras.left_out.iter().map(|(name, why)| format!("left out: {name} ({why})")));
        if files.io.writer.dry_run {
            ensure!(
                self.shard.is_none() && !self.no_shards,
                "--dry-run lists the whole model; leave out --shard and --no-shards"
            );
            return transform::list(conversion.steps(), &left_out, Some(conversion.size()?)).map(|()| None);
        }
        let path = files.io.writer.output.as_deref().filter(|&path| path != Path::new("-") || self.shard.is_some());
        let path = path.context("a model is written to a folder; name it with -o")?;
        let steps = match &self.shard {
            Some(shard) => conversion.write_shard(engine, shard, path)?.iter().collect(),
            None => {
                Format::of_output(path).with_context(|| path.display().to_string())?;
                conversion.write_folder(engine, path, &extras, !self.no_shards)?;
                Vec::from_iter(conversion.steps())
            }
        };
        Ok(Some(Totals { left_out, ..if self.no_shards { Totals::default() } else { Totals::of(steps) } }))
    }
}
