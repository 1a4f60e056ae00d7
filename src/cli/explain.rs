//! `explain`.

use super::options::{self, GivenOptions, GroupOptions, InputOptions, LayerOptions, Opened, TensorName};
use super::terminal::{self, BAD, GOOD, STRONG, count};
use crate::encoding::Parameters;
use crate::engine::Engine;
use crate::report::{self, Explanation, Verdict, accumulators};
use crate::tensor::{CodeType, DType, Precision, bracketed};
use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use std::io::Write;
use std::path::PathBuf;

pub const EXAMPLES: &str = "Examples:
  quantool explain probe.npy dump.hex --input-dtype int8 --scale 0.0235 --zero-point 7";

/// How many candidates that match equally well are named.
const NAMED: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// The values, or the accumulators, that went in
    x: PathBuf,
    /// The codes that came out
    codes: PathBuf,
    /// The code type [default: that of the parameters, else of the codes]
    #[arg(long, value_name = "TYPE")]
    dtype: Option<CodeType>,
    /// The working type [default: single for floats of up to 32 bits, else double]
    #[arg(long, ignore_case = true, value_parser = options::precision())]
    precision: Option<Precision>,
    /// Write JSON, with every candidate
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    given: GivenOptions,
    #[command(flatten)]
    groups: GroupOptions,
    #[command(flatten)]
    layer: LayerOptions,
    #[command(flatten)]
    name: TensorName,
    #[command(flatten)]
    reader: InputOptions,
}

impl Args {
    pub fn run(self, engine: &Engine) -> Result<bool> {
        let (grouping, is_layer) = (self.groups.grouping(), self.layer.is_given());
        let layer = self.layer.requantizer(engine, &self.given, self.dtype, grouping)?;
        let given = if is_layer { None } else { self.given.load(engine)? };
        let stated = given
            .as_ref()
            .and_then(|given| given.scheme)
            .map(|scheme| scheme.code)
            .or(layer.as_ref().map(|it| it.code));
        let implied =
            [if is_layer { DType::I32 } else { DType::F32 }, self.dtype.or(stated).unwrap_or(CodeType::INT8).storage()];
        let inputs = self.reader.open_all(
            engine,
            &[&self.x, &self.codes],
            Opened { implied: implied.map(Some), ..self.name.opened() },
            true,
        )?;
        let (x, codes) = (inputs[0].only()?, inputs[1].only()?);
        if let Some(block) = codes.encoding.block() {
            bail!(
                "{}: {block} blocks have one arithmetic, so there is none to find; run `quantool compare`",
                codes.label()
            );
        }
        let explanation = if let Some(layer) = &layer {
            ensure!(
                self.precision.is_none(),
                "the rules of accumulators have their own precision; leave out --precision"
            );
            accumulators::explain(engine, x.elements(), codes.elements(), layer)?
        } else {
            let given = given.or(Parameters::of(codes)).with_context(|| {
                format!("{}: no parameters come with these codes; give them with --scale or --params", codes.label())
            })?;
            let of_words = self.reader.code_type(1).filter(|_| inputs[1].format.is_headerless());
            let of_codes = codes
                .encoding
                .scheme()
                .map(|scheme| scheme.code)
                .or(of_words)
                .or(CodeType::filling(codes.header.dtype));
            let scheme = given.scheme(self.dtype.or(of_codes.filter(|_| given.scheme.is_none())), false, grouping)?;
            report::explain(engine, x.plain()?, codes.elements(), &given, scheme, self.precision)?
        };
        if self.json {
            let each = explanation.verdicts.iter().map(|Verdict { story, mismatches, .. }| {
                json!({"flags": story.flags, "mismatches": mismatches, "runtimes": story.runtimes})
            });
            terminal::print_json(&json!({"count": explanation.count, "candidates": Vec::from_iter(each)}))?;
        } else {
            terminal::print(|out| describe(out, &explanation, is_layer, x.header.dtype.is_integer()))?;
        }
        Ok(explanation.verdicts[0].mismatches == 0)
    }
}

/// Breaks `text` into lines that fit 80 columns after an indent of two.
fn wrapped(text: &str) -> String {
    let mut lines = vec![String::new()];
    for word in text.split(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() < 77) {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(format!(" {word}")),
        }
    }
    format!(" {}", lines.join("\n "))
}

fn example(verdict: &Verdict) -> String {
    let Some((index, [x, ours, actual])) = &verdict.example else { return "An infinity cannot wrap.".into() };
    format!("At {} it turns {x} into {ours}, but the code is {actual}.", bracketed(index))
}

fn describe(out: &mut dyn Write, explanation: &Explanation, is_layer: bool, of_integers: bool) -> Result<()> {
    const POINTER: &str = "These values are integers. If they are a layer's accumulators, give --input-scale, --weight-scale \
        and --output-scale in place of --scale, to try the rules of `quantool requantize`.";
    describe_verdicts(
        out,
        explanation,
        if is_layer { "Kernels that agree" } else { "Runtimes that quantize floats so" },
    )?;
    if of_integers && !is_layer {
        writeln!(out, "{}", wrapped(POINTER))?;
    }
    Ok(())
}

fn describe_verdicts(out: &mut dyn Write, explanation: &Explanation, agreeing: &str) -> Result<()> {
    let (best, total) = (&explanation.verdicts[0], count(explanation.count));
    let flags = |verdict: &Verdict| verdict.story.flags.join(" ");
    if best.mismatches > 0 {
        writeln!(out, "{BAD}Nothing matches.{BAD:#} The closest is {STRONG}{}{STRONG:#}", flags(best))?;
        let advice = "Check the scale, the zero point, the code type and the order of the values.";
        return Ok(writeln!(
            out,
            "{}",
            wrapped(&format!("It misses {} of {total} codes. {} {advice}", count(best.mismatches), example(best)))
        )?);
    }
    let (exact, wrong) =
        explanation.verdicts.split_at(explanation.verdicts.partition_point(|verdict| verdict.mismatches == 0));
    writeln!(out, "{GOOD}All {total} codes match{GOOD:#} {STRONG}{}{STRONG:#}", flags(best))?;
    let runtimes = Vec::from_iter(exact.iter().flat_map(|verdict| verdict.story.runtimes.clone()));
    let agreeing = if runtimes.is_empty() {
        "No runtime that --like knows does this".into()
    } else {
        format!("{agreeing}: {}", runtimes.join(", "))
    };
    writeln!(out, "{}", wrapped(&format!("This {}. {agreeing}.", best.story.sentence)))?;
    let rivals: Vec<&Verdict> = exact[1..].iter().filter(|verdict| !verdict.redundant).collect();
    if !rivals.is_empty() {
        writeln!(
            out,
            "{BAD}This data cannot tell it apart{BAD:#} from {}:",
            if rivals.len() == 1 { "one other".into() } else { format!("{} others", rivals.len()) }
        )?;
        rivals.iter().take(NAMED).try_for_each(|rival| writeln!(out, "    {}", flags(rival)))?;
        let more = if rivals.len() > NAMED { "--json lists them all. " } else { "" };
        writeln!(out, "{}", wrapped(&format!("{more}The values of `quantool vectors` separate any that can differ.")))?;
    }
    if let Some(next) = wrong.first() {
        writeln!(out, "The runner-up is {}", flags(next))?;
        writeln!(out, "{}", wrapped(&format!("It misses {}. {}", count(next.mismatches), example(next))))?;
    }
    Ok(())
}
