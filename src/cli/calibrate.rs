//! `calibrate`.

use super::options::{Choice, DeriveOptions, Reader};
use crate::engine::Engine;
use crate::files::{Place, STANDARD, Target};
use crate::format::Format;
use crate::quant::Calibration;
use anyhow::{Context, Result, ensure};
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

pub const EXAMPLES: &str = "Examples:
  quantool calibrate x.npy bias.npy --dtype uint8 --calibrate percentile:99.9 -o params.npz
  quantool quantize x.npy --params params.npz -o q.npy";

#[derive(clap::Args)]
pub struct Args {
    /// The samples, which count as one tensor; their shapes may differ except along --axis
    #[arg(value_name = "IN", default_value = STANDARD)]
    inputs: Vec<PathBuf>,
    /// The parameters archive to write
    #[arg(short, long, value_name = "PARAMS.npz", default_value = STANDARD)]
    output: PathBuf,
    #[command(flatten)]
    derive: DeriveOptions,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    reader: Reader,
}

impl Args {
    pub fn run(self, engine: &Engine) -> Result<()> {
        let (request, output) = (self.derive.request()?, &self.output);
        let searches = request.calibration == Some(Calibration::Mse);
        ensure!(
            request.mode.is_none() || searches,
            "parameters do not carry --round, which only matters to --calibrate mse"
        );
        let format = Format::of_output(output).with_context(|| output.display().to_string())?;
        ensure!(
            format.is_none_or(|format| format == Format::Npz),
            "{}: parameters are a .npz archive",
            output.display()
        );
        ensure!(output != Path::new(STANDARD) || !std::io::stdout().is_terminal(), "name the archive to write with -o");
        let quantizer = request.check()?;
        let paths: Vec<&Path> = self.inputs.iter().map(PathBuf::as_path).collect();
        let inputs = self.reader.open_all(engine, &paths, self.choice.name.opened(), false)?;
        let (selection, mut tensors) = (self.choice.checked(engine, &inputs)?, Vec::new());
        for input in inputs {
            let before = tensors.len();
            for entry in &input.entries {
                let counts = input.lone
                    || entry
                        .tensor
                        .as_ref()
                        .is_ok_and(|tensor| tensor.header.dtype.is_float() && !tensor.is_auxiliary());
                if selection.declines(&entry.name, (!counts).then_some("not floating")).is_none() {
                    tensors.push(entry.supported().with_context(|| input.label.clone())?.clone());
                }
            }
            ensure!(tensors.len() > before, "{}: no tensor is chosen; --include chooses by name", input.label);
        }
        let target = Place::new(output).create(engine, &[])?.for_container();
        quantizer.calibrate(engine, &tensors, &target)?;
        Target::commit(engine, [target], &[])
    }
}
