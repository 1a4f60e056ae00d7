//! `calibrate`.

use super::options::{Choice, DeriveOptions, InputOptions};
use crate::container::Entry;
use crate::container::{self, ARCHIVE};
use crate::engine::{Engine, Output, Place, STANDARD};
use crate::quant::Calibration;
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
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
    /// Give each tensor's name its own parameters, for use as OUT:NAME
    #[arg(long, help_heading = None)]
    each: bool,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    reader: InputOptions,
}

impl Args {
    pub fn run(self, engine: &Engine) -> Result<()> {
        let (request, output) = (self.derive.request()?, &self.output);
        if let Some(preset) = self.derive.preset() {
            bail!("{} keeps its scales in its blocks, and has none to calibrate; run `quantool quantize`", preset.name);
        }
        let searches = request.calibration == Some(Calibration::Mse);
        ensure!(
            request.mode.is_none() || searches,
            "parameters do not carry --round, which only matters to --calibrate mse"
        );
        let format = container::of_output(output).with_context(|| output.display().to_string())?;
        ensure!(format.is_none_or(|format| format == ARCHIVE), "{}: parameters are a .npz archive", output.display());
        ensure!(output != Path::new(STANDARD) || !std::io::stdout().is_terminal(), "name the archive to write with -o");
        let quantizer = request.check()?;
        let paths: Vec<&Path> = self.inputs.iter().map(PathBuf::as_path).collect();
        let inputs = self.reader.open_all(engine, &paths, self.choice.name.opened(), false)?;
        let (selection, mut sets): (_, BTreeMap<String, Vec<_>>) =
            (self.choice.checked(engine, &inputs)?, BTreeMap::new());
        for input in inputs {
            let counts =
                |entry: &Entry| input.lone || (entry.is_wide_float() && entry.is(|tensor| tensor.auxiliary.is_none()));
            let mut chosen =
                input.entries.iter().filter(|entry| selection.chooses(&entry.name, counts(entry))).peekable();
            ensure!(chosen.peek().is_some(), "{}: no tensor is chosen; --include chooses by name", input.label);
            for entry in chosen {
                let prefix = if self.each { format!("{}.", entry.name) } else { String::new() };
                sets.entry(prefix).or_default().push(entry.supported().with_context(|| input.label.clone())?.clone());
            }
        }
        let plan = quantizer.calibration(&sets, output)?;
        let (finished, outputs) = plan.write(engine, |_, file| Place::new(&file.path).create(engine, &[]))?;
        Output::commit(engine, finished, outputs, &[])
    }
}
