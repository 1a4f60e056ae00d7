//! `quantize`.

use super::job::Files;
use super::options::{ArithmeticOptions, ConversionOptions, DeriveOptions, GivenOptions, ParamsOutput, RecipeOptions};
use super::portion::{MODELS, Portion};
use crate::container::GGUF;
use crate::engine::Engine;
use crate::input::Folder;
use crate::model::gguf::{self, Preset};
use crate::model::{Conversion, WeightScheme};
use crate::quant::Request;
use anyhow::{Result, ensure};

pub const EXAMPLES: &str = "Examples:
  quantool quantize x.npy -o q.npy
  quantool quantize x.npy --scale 0.0235 --zero-point 7 --round away -o q.hex
  quantool quantize x.npy --dtype int4 --block 32 --calibrate mse -o q.npz
  quantool quantize x.npy --like torch --axis 0 -o weights.h
  quantool quantize model/ -o model-int8/
  quantool quantize x.npy --dtype Q8_0 -o blocks.gguf";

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
    #[command(flatten)]
    recipe: RecipeOptions,
    #[command(flatten)]
    conversion: ConversionOptions,
}

impl Args {
    /// Returns the lines of the summary.
    pub fn run(mut self, engine: &Engine) -> Result<Vec<String>> {
        let request = Request { given: self.given.load(engine)?, ..self.arithmetic.add_to(self.derive.request()?) };
        if let Some(preset) = self.derive.preset() {
            let fixed = "has its own groups, ranges and rounding, and takes no option about them";
            ensure!(request.is_empty() && self.activations.is_none(), "{} {fixed}", preset.name);
            self.files.io.writer.natural = Some(GGUF);
            return self.to_ggml(engine, preset);
        }
        let Files { input: path, io } = &self.files;
        let advice = "a --dtype of llama.cpp, such as Q4_K_M or Q8_0";
        ensure!(self.recipe.is_default(), "--imatrix, --pure, --dtype-for and --allow-requantize need {advice}");
        ensure!(!self.files.is_folder_to_gguf()?, "a model for llama.cpp needs {advice}");
        self.conversion.convert(engine, path, false)?;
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
        let (scheme, input) = (quantizer.scheme, self.files.open(engine)?);
        ensure!(
            !gguf::is_model(&input.metadata) || io.writer.format_for(&input)? != GGUF,
            "a model for llama.cpp needs {advice}"
        );
        let sizes = io.job(&self.params, &[path])?.run(engine, input, quantizer)?;
        Ok(Vec::from_iter(sizes.map(|sizes| format!("{scheme}: {sizes}"))))
    }

    fn to_ggml(&self, engine: &Engine, preset: Preset) -> Result<Vec<String>> {
        let Files { input: path, io } = &self.files;
        self.portion.is_model(&self.files)?;
        let recipe = self.recipe.recipe(engine, preset, io.choice.name.tensor.as_deref())?;
        let converted = self.conversion.convert(engine, path, self.files.is_folder_to_gguf()?)?;
        let (mut input, paths) = (converted.map_or_else(|| self.files.open(engine), Ok)?, [&**path]);
        let job = io.job(&self.params, &paths)?;
        let quantizer = recipe.apply(engine, &mut input, &job.selection)?;
        let name = if quantizer.is_model { preset.mixture() } else { preset.name };
        Ok(Vec::from_iter(job.run(engine, input, quantizer)?.map(|sizes| format!("{name}: {sizes}"))))
    }
}
