//! `cast`.

use super::job::Files;
use super::options::{ConversionOptions, ParamsOutput};
use crate::container::GGUF;
use crate::engine::Engine;
use crate::math::Cast;
use crate::model::gguf::{self, Preset, Recipe};
use crate::tensor::DType;
use anyhow::{Context, Result, ensure};

pub const EXAMPLES: &str = "Examples:
  quantool cast x.npy --dtype bfloat16 -o y.npy
  quantool cast weights.npz -o weights.safetensors
  quantool cast dump.hex --input-dtype int8 -o dump.npy";

#[derive(clap::Args)]
pub struct Args {
    /// The type to convert to; a value that it cannot hold is an error [default: only change the format]
    #[arg(long, value_name = "TYPE", conflicts_with_all = ["save_params", "bare", "pack"])]
    dtype: Option<DType>,
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    params: ParamsOutput,
    #[command(flatten)]
    conversion: ConversionOptions,
}

impl Args {
    pub fn run(self, engine: &Engine) -> Result<()> {
        let (Files { input: path, io }, paths) = (&self.files, [&*self.files.input]);
        let job = io.job(&self.params, &paths)?;
        ensure!(self.dtype.is_some() || job.selection.is_default(), "--include and --exclude need --dtype");
        let converted = self.conversion.convert(engine, path, self.files.is_folder_to_gguf()?)?;
        let mut input = converted.map_or_else(|| self.files.open(engine), Ok)?;
        match self.dtype {
            // llama.cpp needs a model's norms in float32, and its presets see to that.
            Some(dtype) if gguf::is_model(&input.metadata) && io.writer.format_for(&input)? == GGUF => {
                let preset = Preset::of_float(dtype).context("llama.cpp takes float32, float16 or bfloat16")?;
                let chosen = input.entries.iter().filter(|entry| job.selection.chooses(&entry.name, true));
                chosen.flat_map(|entry| &entry.tensor).try_for_each(|tensor| tensor.plain().map(drop))?;
                let converter = Recipe::new(preset).apply(engine, &mut input, &job.selection)?;
                job.run(engine, input, converter).map(drop)
            }
            dtype => job.run(engine, input, Cast(dtype)).map(drop),
        }
    }
}
