//! How inputs are read, and which of their tensors count.

use super::names::one_format;
use crate::container::{Entry, Format};
use crate::engine::{Engine, STANDARD};
use crate::input::{Folder, Headerless, Input, Reading};
use crate::plan::Selection;
use crate::tensor::{CodeType, DType, WordType};
use anyhow::{Context, Result, bail, ensure};
use std::fmt;
use std::io::IsTerminal;
use std::path::Path;

/// The error for reading from a terminal, which usage goes with.
#[derive(Debug)]
pub struct NoInput;

impl fmt::Display for NoInput {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("name an input file, or pipe one in; --help has examples")
    }
}

#[derive(Clone)]
struct Shape(Vec<usize>);

fn shape(text: &str) -> Result<Shape> {
    let lens = text.trim_matches(['[', ']', '(', ')']).split_terminator([',', 'x']).map(|len| len.trim().parse());
    Ok(Shape(lens.collect::<Result<_, _>>().ok().context("expected lengths such as 3,4")?))
}

fn word_type(text: &str) -> Result<WordType> {
    let code = text.parse().map(|code: CodeType| WordType { storage: code.storage(), bits: code.bits() });
    code.or_else(|_| text.parse::<DType>().map(WordType::filling))
}

#[derive(clap::Args)]
#[command(next_help_heading = "Raw and hex input")]
pub struct InputOptions {
    /// The format, where the extension (.bin .raw .hex .mem) does not tell it
    #[arg(long, value_name = "FORMAT", ignore_case = true, requires = "input_dtype")]
    #[arg(value_parser = one_format(Format::is_headerless))]
    input_format: Option<&'static Format>,
    /// The type of each value or word, such as float32, int12 or e4m3; also the small float in a .npy of bytes
    #[arg(long, value_name = "TYPE", value_parser = word_type)]
    input_dtype: Option<WordType>,
    /// The shape, such as 3,4 [default: flat, or that of the other input]
    #[arg(long, requires = "input_dtype", value_parser = shape)]
    shape: Option<Shape>,
}

#[derive(clap::Args)]
pub struct TensorName {
    /// Take just this tensor, as a lone one
    #[arg(long, value_name = "NAME", help_heading = "Files with many tensors")]
    pub tensor: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Files with many tensors")]
pub struct Choice {
    #[command(flatten)]
    pub name: TensorName,
    /// Act on the tensors whose names match, in place of the default choice
    #[arg(long, value_name = "GLOB", conflicts_with = "tensor")]
    include: Vec<String>,
    /// Leave the tensors whose names match alone
    #[arg(long, value_name = "GLOB", conflicts_with = "tensor")]
    exclude: Vec<String>,
}

impl Choice {
    pub fn selection(&self) -> Result<Selection> {
        Selection::new(&self.include, &self.exclude)
    }

    pub fn is_default(&self) -> bool {
        self.name.tensor.is_none() && self.include.is_empty() && self.exclude.is_empty()
    }

    /// The selection, once each of its patterns is known to be of use in `inputs`.
    pub fn checked<'a>(&self, engine: &Engine, inputs: impl IntoIterator<Item = &'a Input>) -> Result<Selection> {
        let (selection, entries) = (self.selection()?, inputs.into_iter().flat_map(|input| &input.entries));
        selection.check(engine, entries.map(|entry| &*entry.name)).map(|()| selection)
    }

    /// Drops the tensors that are not chosen, for commands that write none.
    pub fn retain(&self, engine: &Engine, inputs: &mut [Input]) -> Result<()> {
        let selection = self.checked(engine, &*inputs)?;
        inputs.iter_mut().for_each(|input| input.entries.retain(|entry| selection.chooses(&entry.name, true)));
        Ok(())
    }
}

/// How a command wants its inputs.
#[derive(Clone, Copy, Default)]
pub struct Opened<'a> {
    pub tensor: Option<&'a str>,
    pub streaming: bool,
    pub without_params: bool,
    /// Whether parameters that do not fit are an error, and not just a warning.
    pub needs_params: bool,
}

impl TensorName {
    pub fn opened(&self) -> Opened<'_> {
        Opened { tensor: self.tensor.as_deref(), ..Opened::default() }
    }
}

impl InputOptions {
    pub fn is_default(&self) -> bool {
        self.input_dtype.is_none()
    }

    /// The code type that `--input-dtype` names, if it does.
    pub fn code_type(&self) -> Option<CodeType> {
        self.input_dtype?.code_type()
    }

    pub fn open(&self, engine: &Engine, path: &Path, how: Opened) -> Result<Input> {
        Ok(self.open_all(engine, &[path], how, false)?.remove(0))
    }

    /// With `same_shape`, a raw or hex input takes the shape of another input unless `--shape` is given.
    pub fn open_all(&self, engine: &Engine, paths: &[&Path], how: Opened, same_shape: bool) -> Result<Vec<Input>> {
        let standard = paths.iter().filter(|&&path| path == Path::new(STANDARD)).count();
        ensure!(standard < 2, "only one input can be standard input");
        ensure!(standard == 0 || !std::io::stdin().is_terminal(), NoInput);
        let shape = self.shape.clone().map(|shape| shape.0);
        let headerless = self.input_dtype.map(|word| Headerless { word, format: self.input_format, shape });
        let (small, Opened { streaming, without_params, .. }) =
            (self.input_dtype.and_then(|word| word.storage.small()), how);
        let reading = Reading { headerless: headerless.as_ref(), streaming, without_params, small };
        let (mut inputs, mut any_headerless) = (Vec::new(), false);
        for path in paths {
            let mut input =
                if path.is_dir() { Folder::open(engine, path)?.input } else { Input::open(engine, path, reading)? };
            let is_named = |entry: &Entry| small.is_some() && entry.is(|tensor| tensor.header.dtype.small() == small);
            any_headerless |= input.format.is_headerless() || input.entries.iter().any(is_named);
            // Among several inputs, the name is for those that have names.
            if let Some(name) = how.tensor.filter(|_| !input.lone || paths.len() == 1) {
                input.pick(name)?;
            }
            inputs.push(input);
        }
        ensure!(
            any_headerless || headerless.is_none(),
            "--input-dtype is for raw and hex input; if this is such, add --input-format"
        );
        if let [a, b] = &mut inputs[..]
            && same_shape
            && self.shape.is_none()
        {
            a.take_shape_of(b)?;
            b.take_shape_of(a)?;
        }
        for input in &mut inputs {
            input.attach_params();
            match &input.stale_params {
                Some(why) if how.needs_params => bail!("{}: {why}; --params uses them anyway", input.label),
                Some(why) => engine.monitor.warn(format!("{}: {why}; reading plain integers", input.label)),
                None => {}
            }
        }
        Ok(inputs)
    }
}
