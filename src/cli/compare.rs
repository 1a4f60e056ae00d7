//! `compare`.

use super::differences::{describe, tabulate, to_json};
use super::fold::Folding;
use super::keys;
use super::options::{Choice, GivenOptions, InputOptions, Opened};
use super::terminal;
use crate::encoding::{Parameters, Tensor};
use crate::engine::Engine;
use crate::input::{Folder, Input};
use crate::kernel::Tolerance;
use crate::model::gguf;
use crate::report::{self, Comparison, Criterion};
use crate::tensor::Grouping;
use anyhow::{Context, Result, ensure};
use serde_json::json;
use std::path::PathBuf;

pub const EXAMPLES: &str = "Examples:
  quantool quantize x.npy | quantool compare x.npy - --min-sqnr 30
  quantool quantize probe.npy --scale 0.0235 --zero-point 7 | quantool compare - dump.hex --input-dtype int8 --atol 1";

fn tolerance(text: &str) -> Result<f64> {
    text.parse()
        .ok()
        .filter(|value| *value >= 0.0 && f64::is_finite(*value))
        .context("expected a finite number of 0 or more")
}

fn decibels(text: &str) -> Result<f64> {
    text.parse().ok().filter(|value: &f64| !value.is_nan()).context("expected a number")
}

#[derive(clap::Args)]
pub struct Args {
    /// The reference
    a: PathBuf,
    /// What is judged; codes are dequantized when the other side is floating
    b: PathBuf,
    /// Pass where |a - b| <= atol + rtol * |a| [default: 0]
    #[arg(long, value_parser = tolerance, allow_negative_numbers = true)]
    atol: Option<f64>,
    /// The tolerance relative to the reference [default: 0]
    #[arg(long, value_parser = tolerance, allow_negative_numbers = true)]
    rtol: Option<f64>,
    /// Pass if the signal-to-noise ratio is at least this, in place of tolerances
    #[arg(long, value_name = "DB", value_parser = decibels, allow_hyphen_values = true)]
    #[arg(conflicts_with_all = ["atol", "rtol"])]
    min_sqnr: Option<f64>,
    /// Write JSON, where a number that is not finite is null
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    folding: Folding,
    /// Name the worst index of this axis, along which several given scales also lie
    #[arg(long, allow_negative_numbers = true)]
    axis: Option<i64>,
    #[command(flatten)]
    given: GivenOptions,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    reader: InputOptions,
}

impl Args {
    pub fn run(self, engine: &Engine) -> Result<bool> {
        let given = self.given.load(engine)?;
        let how = Opened { implied: [given.as_ref().map(Parameters::implied_codes); 2], ..self.choice.name.opened() };
        let mut inputs = self.reader.open_all(engine, &[&self.a, &self.b], how, true)?;
        given.iter().try_for_each(|given| self.attach(given, &mut inputs))?;
        for (own, path) in [&self.a, &self.b].into_iter().enumerate() {
            if path.is_dir() && gguf::is_model(&inputs[1 - own].metadata) {
                inputs[own].entries = gguf::tensors_of(Folder::open(engine, path)?)?;
            }
        }
        self.choice.retain(engine, &mut inputs)?;
        let tolerance = Tolerance { absolute: self.atol.unwrap_or(0.0), relative: self.rtol.unwrap_or(0.0) };
        let criterion = self.min_sqnr.map_or(Criterion::Tolerance(tolerance), Criterion::MinSqnr);
        let mut all = report::compare(engine, &inputs[0], &inputs[1], criterion, !self.json)?;
        ensure!(!all.is_empty() || self.choice.is_default(), "no tensor is chosen");
        let sqnr = |it: &Comparison| {
            it.errors.as_ref().map_or(if it.passed { f64::INFINITY } else { -f64::INFINITY }, |errors| errors.sqnr_db)
        };
        all.sort_by(|a, b| a.passed.cmp(&b.passed).then(sqnr(a).total_cmp(&sqnr(b))));
        let mut transpose = None;
        if let ([only], Ok(a), Ok(b)) = (&mut all[..], inputs[0].only(), inputs[1].only()) {
            if let (Some(axis), Some(errors)) = (self.axis, &mut only.errors) {
                errors.worst_row = report::worst_channel(engine, [a, b], axis, criterion)?.unwrap_or(errors.worst_row);
            }
            if !only.passed && only.errors.as_ref().is_none_or(|errors| errors.sqnr_db < 10.0) {
                transpose = report::fitting_transpose(engine, a, b, inputs[1].format.is_headerless());
            }
        } else {
            ensure!(self.axis.is_none(), "--axis is for one pair of tensors; pick it with --tensor");
        }
        // Codes are not expected to equal what they were made from, so without a limit that is no failure to show.
        let quantized = [0, 1].map(|side| inputs[side].entries.iter().any(|entry| entry.is(Tensor::is_quantized)));
        let unjudged = quantized[0] != quantized[1] && (self.atol, self.rtol, self.min_sqnr) == (None, None, None);
        let sizes = (quantized != [false; 2]).then(|| [0, 1].map(|side| keys::size_of_all(&inputs[side].entries)));
        match &all[..] {
            _ if self.json => terminal::print_tensors_json(
                transpose.map(|(axes, _)| json!({"transpose": axes})),
                all.iter().map(to_json),
            ),
            [only] => terminal::print(|out| {
                describe(out, only, self.min_sqnr, self.axis)?;
                let Some((axes, seen)) = transpose else { return Ok(()) };
                let (axes, gives) = (
                    Vec::from_iter(axes.iter().map(usize::to_string)).join(","),
                    if seen { "values" } else { "shape" },
                );
                Ok(writeln!(out, "The layouts may differ: `quantool transpose {axes}` of A has the {gives} of B.")?)
            }),
            _ => terminal::print(|out| tabulate(out, &all, self.folding, unjudged, sizes)),
        }?;
        Ok(all.iter().all(|comparison| comparison.passed))
    }

    /// Gives `given` to each side that is codes without parameters.
    fn attach(&self, given: &Parameters, inputs: &mut [Input]) -> Result<()> {
        let grouping =
            Grouping::along(self.axis.filter(|_| given.scale.header.count() > 1 && given.scheme.is_none()), None);
        let tensors = inputs.iter_mut().flat_map(|input| &mut input.entries).flat_map(|entry| &mut entry.tensor);
        let mut bare = tensors.filter(|tensor| tensor.header.dtype.can_be_codes() && !tensor.is_quantized()).peekable();
        ensure!(bare.peek().is_some(), "neither side is codes without parameters; leave out --scale and --params");
        bare.try_for_each(|tensor| {
            given.attach_given(tensor.elements(), grouping).context(tensor.label()).map(|codes| *tensor = codes)
        })
    }
}
