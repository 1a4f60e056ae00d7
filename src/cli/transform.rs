//! What every command that writes tensors does: open, plan, and then write, show or just list.

use super::options::{Choice, Opened, ParamsOutput, Reader, Writer};
use super::{show, terminal};
use crate::engine::{Engine, Region, temporary_file};
use crate::files::{Destination, Input, Output, Plan, STANDARD, Selection, Step, Target, Transform};
use crate::format::Format;
use anyhow::{Result, ensure};
use std::io::{IsTerminal, Seek};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Files {
    /// A .npy, .npz or .safetensors file, or a model folder
    #[arg(value_name = "IN", default_value = STANDARD, help_heading = None)]
    pub input: PathBuf,
    #[command(flatten)]
    pub io: Io,
}

#[derive(clap::Args)]
pub struct Io {
    #[command(flatten)]
    pub writer: Writer,
    #[command(flatten)]
    pub choice: Choice,
    #[command(flatten)]
    pub reader: Reader,
}

/// What was written, for the summary.
#[derive(Default)]
pub struct Totals {
    pub read: usize,
    pub written: usize,
    /// A line for each file of a model that the new folder lacks.
    pub left_out: Vec<String>,
}

impl Totals {
    pub fn of<'a>(steps: impl IntoIterator<Item = &'a Step>) -> Self {
        let add = |Self { read, written, left_out }, step: &Step| Self {
            left_out,
            read: read + step.bytes,
            written: written + step.parts.iter().map(|part| part.bytes()).sum::<usize>(),
        };
        steps.into_iter().fold(Self::default(), add)
    }

    pub fn summary(mut self, action: &str) -> Vec<String> {
        let sizes = format!("{action}: {} to {}", terminal::size(self.read), terminal::size(self.written));
        self.left_out.push(sizes);
        self.left_out
    }
}

impl Io {
    /// An array can stay in its pipe if the output need not know what follows it.
    pub fn opened(&self) -> Result<Opened<'_>> {
        let Writer { dry_run, .. } = self.writer;
        let streaming = !dry_run && self.choice.is_default() && !self.writer.asked()?.is_some_and(Format::has_names);
        Ok(Opened { streaming, ..self.choice.name.opened() })
    }

    pub fn apply(&self, engine: &Engine, path: &Path, transform: impl Transform) -> Result<()> {
        let input = self.reader.open(engine, path, self.opened()?)?;
        self.job(&ParamsOutput::default(), &[path])?.run(engine, input, transform).map(drop)
    }

    pub fn job<'a>(&'a self, params: &'a ParamsOutput, paths: &'a [&'a Path]) -> Result<Job<'a>> {
        Ok(Job { writer: &self.writer, params, selection: self.choice.selection()?, paths, operands: Vec::new() })
    }
}

pub struct Job<'a> {
    pub writer: &'a Writer,
    pub params: &'a ParamsOutput,
    pub selection: Selection,
    /// The files that are being read.
    pub paths: &'a [&'a Path],
    /// Inputs that must turn out to hold no more than one array each.
    pub operands: Vec<Input>,
}

impl Job<'_> {
    /// Returns `None` if nothing was to be written.
    pub fn run(self, engine: &Engine, input: Input, transform: impl Transform) -> Result<Option<Totals>> {
        let mut to = self.writer.destination(&input, self.params, self.paths)?;
        to.replaces_inputs &= self.operands.iter().all(|operand| operand.whole);
        self.selection.check(engine, input.entries.iter().map(|entry| &*entry.name))?;
        let folder = self.paths.iter().any(|path| path.is_dir()) && !input.lone;
        let named = self.writer.output.is_none() || self.writer.asked()?.is_some();
        ensure!(
            named || !folder,
            "only quantize and dequantize write model folders; give -o the extension .safetensors or .npz"
        );
        let plan = Plan { transform: &transform, selection: &self.selection, format: to.format };
        let mut steps = plan.steps(engine, &input)?;
        to.check(engine, &input, &steps, steps.len() > 1)?;
        if self.writer.dry_run {
            let size = to.size(&input, &mut steps)?;
            return list(&steps, &[], size).and_then(|()| plan.ensure_any_chosen(&input)).map(|()| None);
        }
        plan.ensure_any_chosen(&input)?;
        let shown = self.writer.is_shown().then(temporary_file).transpose()?;
        let target = match &shown {
            Some((spool, label)) => Target::of_stream(spool.try_clone()?, label.clone()),
            None => to.place.create(engine, to.replaceable())?,
        };
        if shown.is_none() && to.place.is_standard() && std::io::stdout().is_terminal() {
            terminal::hide_progress();
        }
        let (totals, mut output) = (Totals::of(&steps), Output::new(&to, target));
        output.write(engine, &input, steps)?;
        if input.is_streamed() {
            output.write(engine, &input, later_steps(engine, &input, &plan, &to)?)?;
        }
        for operand in self.operands {
            ensure!(operand.rest(engine)?.is_empty(), "{}: expected one array, found several", operand.label);
        }
        // Windows cannot replace a file that is still open.
        drop((input, transform));
        output.commit(engine)?;
        if let Some((mut spool, _)) = shown {
            spool.rewind()?;
            show::result(
                engine,
                &Input::of_region(engine, Region::of_file(spool, "the result")?, "the result", None)?,
            )?;
        }
        Ok(Some(totals))
    }
}

/// The steps for any arrays that turn out to follow a streamed one, which was taken for a lone one.
fn later_steps(engine: &Engine, input: &Input, plan: &Plan, to: &Destination) -> Result<Vec<Step>> {
    let rest = input.rest(engine)?;
    if rest.is_empty() {
        return Ok(Vec::new());
    }
    let first = &input.entries[0];
    let mut steps: Vec<Step> =
        [first].into_iter().chain(&rest).map(|entry| plan.step(input, entry, false)).collect::<Result<_>>()?;
    to.check(engine, input, &steps, true)?;
    let unchanged = plan.step(input, first, true)?.header() == steps[0].header() && !steps[0].header().dtype.is_float();
    let advice = "more arrays follow the first, which was taken for a lone one; choose among them with --include";
    ensure!(plan.declines(first, false).is_none() || unchanged, "{}: {advice}", input.label);
    Ok(steps.split_off(1))
}

/// The listing of `--dry-run`.
pub fn list<'a>(steps: impl IntoIterator<Item = &'a Step>, notes: &[String], size: Option<u64>) -> Result<()> {
    let row = |step: &Step| vec![step.name.clone(), step.describe_output(), step.action.clone()];
    let rows: Vec<Vec<String>> = steps.into_iter().map(row).collect();
    terminal::print(|out| {
        terminal::table(out, &["tensor", "output", "action"], 0..0, &rows)?;
        notes.iter().try_for_each(|note| writeln!(out, "{}", terminal::plain(note)))?;
        let size =
            size.map_or("depends on the values".into(), |size| format!("{size} bytes ({})", terminal::size(size)));
        Ok(writeln!(out, "output size: {size}")?)
    })
}
