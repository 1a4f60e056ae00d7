//! `cast`.

use super::{job::Files, options::ParamsOutput};
use crate::engine::Engine;
use crate::math::Cast;
use crate::tensor::DType;
use anyhow::{Result, ensure};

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
}

impl Args {
    pub fn run(self, engine: &Engine) -> Result<()> {
        let (Files { input: path, io }, cast) = (&self.files, Cast(self.dtype));
        ensure!(self.dtype.is_some() || io.choice.selection()?.is_default(), "--include and --exclude need --dtype");
        let input = io.reader.open(engine, path, io.opened()?)?;
        io.job(&self.params, &[path])?.run(engine, input, cast).map(drop)
    }
}
