//! `quantize`.

use super::job::Files;
use super::options::{ArithmeticOptions, DeriveOptions, GivenOptions, ParamsOutput};
use super::portion::{MODELS, Portion};
use crate::engine::Engine;
use crate::input::Folder;
use crate::model::{Conversion, WeightScheme};
use crate::quant::Request;
use anyhow::{Result, ensure};

pub const EXAMPLES: &str = "Examples:
  quantool quantize x.npy -o q.npy
  quantool quantize x.npy --scale 0.0235 --zero-point 7 --round away -o q.hex
  quantool quantize x.npy --dtype int4 --block 32 --calibrate mse -o q.npz
  quantool quantize x.npy --like torch --axis 0 -o weights.h
  quantool quantize model/ -o model-int8/";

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

impl Args {
    /// Returns the lines of the summary.
    pub fn run(self, engine: &Engine) -> Result<Vec<String>> {
        let Files { input: path, io } = &self.files;
        let request = Request { given: self.given.load(engine)?, ..self.arithmetic.add_to(self.derive.request()?) };
        if self.portion.is_model(&self.files)? {
            ensure!(self.params.is_default(), "a model folder takes no --save-params, --bare or --pack");
            let (scheme, folder) =
                (WeightScheme::new(request, self.activations.is_some())?, Folder::open(engine, path)?);
            let conversion =
                Conversion::quantize(engine, &folder, &scheme, &io.choice.checked(engine, [&folder.input])?)?;
            return self.portion.write(engine, &self.files, &folder, conversion, &scheme.to_string());
        }
        ensure!(self.activations.is_none(), "--activations is for a model folder that is written to a folder");
        let quantizer = request.check()?;
        let (scheme, input) = (quantizer.scheme, io.reader.open(engine, path, io.opened()?)?);
        let sizes = io.job(&self.params, &[path])?.run(engine, input, quantizer)?;
        Ok(Vec::from_iter(sizes.map(|sizes| format!("{scheme}: {sizes}"))))
    }
}
