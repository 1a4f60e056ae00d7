//! `vectors`.

use super::job::Job;
use super::options::{GivenOptions, OutputOptions, ParamsOutput};
use crate::engine::Engine;
use crate::input::Input;
use crate::math::Cast;
use crate::plan::Selection;
use crate::report;
use crate::tensor::{CodeType, Grouping};
use anyhow::{Context, Result, ensure};

pub const EXAMPLES: &str = "Examples:
  quantool vectors --scale 0.0235 --zero-point 7 -o probe.npy
  quantool vectors --frac-bits 4 --dtype int12 -o probe.hex";

#[derive(clap::Args)]
pub struct Args {
    /// The device's code type, of up to 16 bits [default: int8]
    #[arg(long, value_name = "TYPE")]
    dtype: Option<CodeType>,
    #[command(flatten)]
    given: GivenOptions,
    #[command(flatten)]
    writer: OutputOptions,
}

impl Args {
    pub fn run(self, engine: &Engine) -> Result<()> {
        let given =
            self.given.load(engine)?.context("give the device's parameters with --scale, --frac-bits or --params")?;
        let scheme = given.scheme(self.dtype, false, Grouping::default())?;
        ensure!(
            scheme.grouping.is_per_tensor(),
            "vectors are for one scale, but the parameters are {}",
            scheme.grouping
        );
        let input = Input::of_tensor(report::vectors(engine, &given, scheme.code)?);
        let (params, selection) = (&ParamsOutput::default(), Selection::default());
        Job { writer: &self.writer, params, selection, paths: &[], operands: Vec::new() }
            .run(engine, input, Cast(None))
            .map(drop)
    }
}
