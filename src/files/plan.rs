//! What a command will write, worked out from headers alone, before the first byte.

use super::params::{self, PARTS};
use super::tensor::Original;
use super::{Entry, Input, Selection, Tensor};
use crate::engine::{Engine, Phase, Sink};
use crate::format::Format;
use crate::tensor::{DType, Header, Scheme};
use anyhow::{Context, Result, ensure};

/// A command that turns each tensor into another.
pub trait Transform: Sync {
    /// Why a tensor among several is left alone, unless the user includes it.
    fn declines(&self, tensor: &Tensor) -> Option<&'static str>;
    fn plan(&self, tensor: &Tensor) -> Result<Work>;

    /// Whether it has done its job even where it chooses no tensor.
    fn only_copies(&self) -> bool {
        false
    }
}

/// Writes each of its outputs to the sink of the same index.
pub type Run = Box<dyn Fn(&Engine, &[&Sink]) -> Result<()> + Send + Sync>;

/// What becomes of one tensor. Its outputs are the result or, for codes, those, the scale and the zero point.
pub struct Work {
    /// For `--dry-run`.
    pub action: String,
    pub header: Header,
    pub codes: Option<Codes>,
    pub is_copy: bool,
    pub run: Run,
}

#[derive(Clone)]
pub struct Codes {
    pub scheme: Scheme,
    pub scale: Header,
    /// Whether the user supplied the parameters, so that not writing them loses nothing.
    pub given: bool,
}

impl Codes {
    pub fn zero_point(&self) -> Header {
        self.scale.with_dtype(self.scheme.code.storage())
    }
}

/// One tensor of an output file.
#[derive(Clone)]
pub struct Part {
    pub name: String,
    pub content: Content,
    pub note: Option<String>,
}

#[derive(Clone)]
pub enum Content {
    Tensor(Header),
    Verbatim(Original),
}

impl Part {
    pub fn tensor(name: String, header: Header) -> Self {
        Self { name, content: Content::Tensor(header), note: None }
    }

    pub fn bytes(&self) -> usize {
        match &self.content {
            Content::Tensor(header) => header.bytes(),
            Content::Verbatim(original) => original.size(),
        }
    }
}

pub struct Step {
    pub name: String,
    pub action: String,
    /// The size of the input.
    pub bytes: usize,
    pub parts: Vec<Part>,
    pub is_copy: bool,
    pub codes: Option<Codes>,
    pub run: Run,
}

impl Work {
    pub fn new(
        action: String,
        header: Header,
        run: impl Fn(&Engine, &Sink) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { action, header, codes: None, is_copy: false, run: Box::new(move |engine, sinks| run(engine, sinks[0])) }
    }

    /// Copies a tensor with its parameters.
    pub fn copy(tensor: &Tensor, action: String) -> Result<Self> {
        let (header, mut tensors) = (tensor.header.clone(), vec![tensor.clone()]);
        let codes = tensor.params.as_deref().map(|params| {
            let scale = params.scale.in_order(header.order());
            let codes = Codes { scheme: params.scheme, scale: scale.header.clone(), given: false };
            let zero_point = params.zero_points().in_order(header.order());
            ensure!(
                zero_point.header.dtype == header.dtype,
                "{}: the zero point is not {}",
                tensor.label,
                header.dtype
            );
            tensors.extend([scale, zero_point]);
            Ok(codes)
        });
        let run = move |engine: &Engine, sinks: &[&Sink]| {
            tensors
                .iter()
                .zip(sinks)
                .try_for_each(|(tensor, sink)| tensor.open(engine)?.copy(engine, Phase::Compute, sink))
        };
        Ok(Self { action, header, codes: codes.transpose()?, is_copy: true, run: Box::new(run) })
    }
}

impl Step {
    pub fn new(name: &str, lone: bool, bytes: usize, work: Work) -> Self {
        let Work { action, header, codes, is_copy, run } = work;
        let parts = match &codes {
            None => vec![Part::tensor(name.into(), header)],
            Some(codes) => {
                let [first, second, third] =
                    PARTS.map(|part| if lone { part.into() } else { [name, ".", part].concat() });
                let noted = Part { note: Some(params::note(&codes.scheme)), ..Part::tensor(first, header) };
                vec![noted, Part::tensor(second, codes.scale.clone()), Part::tensor(third, codes.zero_point())]
            }
        };
        Self { name: name.into(), action, bytes, parts, is_copy, codes, run }
    }

    /// Carries an entry that was not chosen into a file of `format`.
    pub fn copy(entry: &Entry, file: &str, format: Format, reason: &str) -> Result<Self> {
        let action = format!("copy ({reason})");
        let Some(original) = entry.original.clone().filter(|original| original.format() == format) else {
            let advice = || format!("{file}: cannot write {} as {format}; keep the input's format", entry.name);
            let tensor = entry.supported().with_context(advice)?.for_format(format);
            return Ok(Self::new(&entry.name, false, entry.bytes(), Work::copy(&tensor, action)?));
        };
        let parts = vec![Part { name: entry.name.clone(), content: Content::Verbatim(original.clone()), note: None }];
        let label = format!("{file}: {}", entry.name).into();
        let run = move |engine: &Engine, sinks: &[&Sink]| {
            original.open(engine, &label)?.copy(engine, Phase::Compute, sinks[0])
        };
        Ok(Self {
            name: entry.name.clone(),
            action,
            bytes: entry.bytes(),
            parts,
            is_copy: true,
            codes: None,
            run: Box::new(run),
        })
    }

    /// The header of the first part, which is a tensor in every format but the containers.
    pub fn header(&self) -> Header {
        match &self.parts[0].content {
            Content::Tensor(header) => header.clone(),
            Content::Verbatim(original) => Header::flat(DType::U8, original.size()),
        }
    }

    pub fn describe_output(&self) -> String {
        match &self.parts[0].content {
            Content::Tensor(header) => header.to_string(),
            Content::Verbatim(original) => format!("{} bytes", original.size()),
        }
    }

    /// Leaves the parameters out of the output.
    pub(super) fn strip_params(&mut self) {
        self.parts.truncate(1);
        self.parts[0].note = None;
    }

    /// Outputs beyond `sinks` are dropped.
    pub fn write(&self, engine: &Engine, sinks: &[&Sink]) -> Result<()> {
        let dropped: &Sink = &|_, _| Ok(());
        (self.run)(engine, &[sinks, &[dropped; 3]].concat())
    }
}

pub struct Plan<'a> {
    pub transform: &'a dyn Transform,
    pub selection: &'a Selection,
    pub format: Format,
}

impl Plan<'_> {
    pub fn declines(&self, entry: &Entry, lone: bool) -> Option<&'static str> {
        let by_default =
            entry.tensor.as_ref().map_or(Some("unsupported type"), |tensor| self.transform.declines(tensor));
        self.selection.declines(&entry.name, by_default.filter(|_| !lone))
    }

    pub fn step(&self, input: &Input, entry: &Entry, lone: bool) -> Result<Step> {
        if let Some(reason) = self.declines(entry, lone) {
            return Step::copy(entry, &input.label, self.format, reason);
        }
        let tensor = entry.supported().with_context(|| input.label.clone())?;
        Ok(Step::new(&entry.name, lone, entry.bytes(), self.transform.plan(&tensor.for_format(self.format))?))
    }

    pub fn steps(&self, engine: &Engine, input: &Input) -> Result<Vec<Step>> {
        engine
            .map_tensors(&vec![0; input.entries.len()], |_, index| self.step(input, &input.entries[index], input.lone))
    }

    pub fn ensure_any_chosen(&self, input: &Input) -> Result<()> {
        let any = input.entries.iter().any(|entry| self.declines(entry, input.lone).is_none());
        ensure!(
            any || self.transform.only_copies(),
            "{}: no tensor is chosen; --dry-run says why, and --include chooses by name",
            input.label
        );
        Ok(())
    }
}
