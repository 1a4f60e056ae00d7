//! `explain`.

use super::options::{self, GivenOptions, GroupOptions, InputOptions, TensorName};
use super::terminal::{self, BAD, GOOD, STRONG, count};
use crate::encoding::Parameters;
use crate::engine::Engine;
use crate::report::{self, Candidate, Ends, Explanation, Verdict};
use crate::tensor::{CodeType, Precision, bracketed};
use anyhow::{Context, Result};
use serde_json::json;
use std::io::Write;
use std::path::PathBuf;

pub const EXAMPLES: &str = "Examples:
  quantool explain probe.npy dump.hex --input-dtype int8 --scale 0.0235 --zero-point 7";

/// How many candidates that match equally well are named.
const NAMED: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// The values that went in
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
    name: TensorName,
    #[command(flatten)]
    reader: InputOptions,
}

impl Args {
    pub fn run(self, engine: &Engine) -> Result<bool> {
        let inputs = self.reader.open_all(engine, &[&self.x, &self.codes], self.name.opened(), true)?;
        let (x, codes) = (inputs[0].only()?, inputs[1].only()?);
        if let Some(block) = codes.encoding.block() {
            anyhow::bail!(
                "{}: {block} blocks have one arithmetic, so there is none to find; run `quantool compare`",
                codes.label()
            );
        }
        let given = self.given.load(engine)?.or(Parameters::of(codes));
        let given = given.with_context(|| {
            format!("{}: no parameters come with these codes; give them with --scale or --params", codes.label())
        })?;
        let of_words = self.reader.code_type().filter(|_| inputs[1].format.is_headerless());
        let of_codes =
            codes.encoding.scheme().map(|scheme| scheme.code).or(of_words).or(CodeType::filling(codes.header.dtype));
        let code = self.dtype.or(of_codes.filter(|_| given.scheme.is_none()));
        let scheme = given.scheme(code, false, self.groups.grouping())?;
        let explanation = report::explain(engine, x.plain()?, codes.elements(), &given, scheme, self.precision)?;
        if self.json {
            let each = explanation.verdicts.iter().map(|Verdict { candidate, mismatches, .. }| {
                let runtimes: Vec<&str> = candidate.runtimes(explanation.code).map(|runtime| runtime.name).collect();
                json!({"flags": candidate.flags(), "mismatches": mismatches, "runtimes": runtimes})
            });
            terminal::print_json(&json!({"count": explanation.count, "candidates": Vec::from_iter(each)}))?;
        } else {
            terminal::print(|out| describe(out, &explanation))?;
        }
        Ok(explanation.verdicts[0].mismatches == 0)
    }
}

fn sentence(candidate: Candidate) -> String {
    let scaling = if candidate.reciprocal { "multiplies by 1/scale" } else { "divides by the scale" };
    let offset = if candidate.zero_point_first { "adds the zero point, " } else { "" };
    let ends = match candidate.ends {
        Ends::Full => "saturates",
        Ends::Narrow => "saturates, sparing the lowest code",
        Ends::Wrap => "wraps around",
    };
    format!("{scaling}, {offset}rounds {}, and {ends}", candidate.mode.meaning())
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

fn describe(out: &mut dyn Write, explanation: &Explanation) -> Result<()> {
    let (best, total) = (&explanation.verdicts[0], count(explanation.count));
    let flags = |verdict: &Verdict| verdict.candidate.flags().join(" ");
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
    let runtimes = Vec::from_iter(
        exact.iter().flat_map(|verdict| verdict.candidate.runtimes(explanation.code)).map(|runtime| runtime.name),
    );
    let agreeing = if runtimes.is_empty() {
        "No runtime that --like knows does this".into()
    } else {
        format!("Runtimes that agree: {}", runtimes.join(", "))
    };
    writeln!(out, "{}", wrapped(&format!("This {}. {agreeing}.", sentence(best.candidate))))?;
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
