//! Opening an input: a file or a pipe, of any format, with the parameters that come with it.

use super::params::LONE;
use super::tensor::{Entry, Source, Tensor};
use super::{Headerless, ParamsFile, arrays, containers, foreign};
use crate::engine::{Engine, Found, Phase, Pipe, Region, STANDARD, os};
use crate::format::{Format, Metadata, npy};
use anyhow::{Context, Result, bail, ensure};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

#[derive(Clone, Copy, Default)]
pub struct Reading<'a> {
    pub headerless: Option<&'a Headerless>,
    /// Whether an array may stay in its pipe until it is read. Then [`Input::rest`] must be called after that.
    pub streaming: bool,
    /// Whether parameters beside the codes are left unread, because others are given.
    pub without_params: bool,
}

pub struct Input {
    pub label: String,
    pub format: Format,
    pub entries: Vec<Entry>,
    pub metadata: Metadata,
    /// Whether it is one tensor, not a collection that may happen to have one.
    pub lone: bool,
    /// Whether it still has every tensor of its file, so that a new version of it may replace that.
    pub whole: bool,
    /// Why the parameters beside it were not used.
    pub stale_params: Option<String>,
    /// The parameters beside it and their name, until [`Input::attach_params`].
    beside: Option<(String, ParamsFile)>,
    pipe: Option<Arc<Pipe>>,
}

impl Input {
    pub fn new(label: String, format: Format, entries: Vec<Entry>, metadata: Metadata) -> Self {
        let is_quantized =
            |entry: &Entry| entry.name == LONE && entry.tensor.as_ref().is_ok_and(|t| t.params.is_some());
        let lone = entries.len() == 1 && (!format.is_container() || is_quantized(&entries[0]));
        Self { label, format, entries, metadata, lone, whole: true, stale_params: None, beside: None, pipe: None }
    }

    pub fn of_tensor(format: Format, tensor: Tensor) -> Self {
        Self::new(tensor.label.to_string(), format, vec![Entry::new(LONE.into(), tensor)], Metadata::new())
    }

    pub fn open(engine: &Engine, path: &Path, reading: Reading) -> Result<Self> {
        let standard = path == Path::new(STANDARD);
        let label = if standard { "standard input".into() } else { path.display().to_string() };
        let open = || {
            let file = engine.files_read.open(path, Found::Named).context("cannot open it")?;
            let headerless = reading.headerless.and_then(|options| Some((options, options.format_of(path)?)));
            // Files such as those of /proc claim a size of 0, and are read like pipes.
            if !file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0) {
                return Self::of_stream(engine, file, &label, headerless, reading);
            }
            let mut input = Self::of_region(engine, Region::of_file(file, &label)?, &label, headerless)?;
            if !standard && !reading.without_params {
                input.look_beside(engine, path);
            }
            Ok(input)
        };
        engine.timed(Phase::Open, open).with_context(|| label.clone())
    }

    pub fn of_region(
        engine: &Engine,
        region: Region,
        label: &str,
        headerless: Option<(&Headerless, Format)>,
    ) -> Result<Self> {
        let start = region.start(Format::MAGIC_LEN)?;
        if let Some((options, format)) = headerless.filter(|_| !start.starts_with(npy::MAGIC)) {
            return Ok(Self::of_tensor(format, options.read(engine, format, region, label)?));
        }
        let format = Format::sniff(&start)?;
        let (mut entries, metadata) = match format.is_container() {
            true => containers::read(engine, format, &region, label)?,
            false => (arrays::read(engine, &region, label, 0)?, Metadata::new()),
        };
        foreign::mark(label, &mut entries);
        Ok(Self::new(label.into(), format, entries, metadata))
    }

    fn of_stream(
        engine: &Engine,
        file: File,
        label: &str,
        headerless: Option<(&Headerless, Format)>,
        reading: Reading,
    ) -> Result<Self> {
        os::widen_pipe(&file);
        let mut start = Vec::new();
        (&file).take(Format::MAGIC_LEN as u64).read_to_end(&mut start)?;
        if headerless.is_none() && Format::sniff(&start)? == Format::Npy {
            start = npy::take_header(start.chain(&file))?;
            let npy::Parsed { header, big_endian } = npy::Parser::default().parse(&start)?;
            // Integers may be codes, which only what follows them can tell.
            if reading.streaming && (reading.without_params || !header.dtype.is_integer()) {
                let pipe = Arc::new(Pipe::new(file));
                let tensor = Tensor::new(header, label, Source::Pipe(pipe.clone()), big_endian);
                return Ok(Self { pipe: Some(pipe), ..Self::of_tensor(Format::Npy, tensor) });
            }
        }
        Self::of_region(engine, Region::of_stream(start, &file, u64::MAX)?, label, headerless)
    }

    fn look_beside(&mut self, engine: &Engine, path: &Path) {
        let [Entry { tensor: Ok(codes), .. }] = &mut self.entries[..] else { return };
        if self.format.is_container() || codes.params.is_some() || !codes.header.dtype.is_integer() {
            return;
        }
        // They are written beside the real file, but may stand beside a link to it. Of two that fit, the later is right.
        let mut places = Vec::from_iter(ParamsFile::places_beside(path).filter(|beside| beside.is_file()));
        places.sort_by_cached_key(|beside| std::cmp::Reverse(beside.metadata().and_then(|it| it.modified()).ok()));
        for beside in places {
            let label = beside.display().to_string();
            let read = || {
                let file = engine.files_read.open(&beside, Found::Beside)?;
                let archive = ParamsFile::read(engine, &Region::of_file(file, &label)?, &label)?;
                let checksum =
                    ParamsFile::checksum_of(self.format, &codes.header, codes.open(engine)?.checksum(engine)?);
                ensure!(archive.checksum == Some(checksum), "their checksum is that of other codes");
                Ok(archive)
            };
            match read() {
                Ok(archive) => {
                    (self.beside, self.stale_params) = (Some((label, archive)), None);
                    return;
                }
                Err(error) => self.stale_params = Some(format!("the parameters in {label} do not fit: {error:#}")),
            }
        }
    }

    /// Why some of its tensors are codes that cannot be decoded, if any are.
    pub fn undecoded(&self) -> Option<&str> {
        self.entries.iter().find_map(|entry| entry.tensor.as_ref().ok()?.undecoded())
    }

    /// Gives a flat raw or hex input the shape of `other`, if that has as many elements.
    pub fn take_shape_of(&mut self, other: &Self) -> Result<()> {
        if let ([Entry { tensor: Ok(own), .. }], Ok(other)) = (&mut self.entries[..], other.only())
            && self.format.is_headerless()
            && own.header.count() == other.header.count()
        {
            *own = own.reshaped(other.header.shape())?;
        }
        Ok(())
    }

    /// Joins the parameters from beside the codes to them, once their shape is settled.
    pub fn attach_params(&mut self) {
        let (Some((label, archive)), [Entry { tensor: Ok(codes), .. }]) = (self.beside.take(), &mut self.entries[..])
        else {
            return;
        };
        if let Err(error) = archive.attach_to(codes) {
            let advice = if self.format == Format::Npy { "" } else { " (check --shape)" };
            self.stale_params = Some(format!("the parameters in {label} do not fit{advice}: {error:#}"));
        }
    }

    /// The arrays that follow a streamed one, which has been read by now.
    pub fn rest(&self, engine: &Engine) -> Result<Vec<Entry>> {
        let Some(pipe) = &self.pipe else { return Ok(Vec::new()) };
        let read = || {
            let mut start = Vec::new();
            (&pipe.file).take(npy::MAGIC.len() as u64).read_to_end(&mut start)?;
            let format = Format::sniff(&start).ok();
            // Of anything unknown, a little is enough to complain about.
            let rest = Region::of_stream(start, &pipe.file, if format.is_some() { u64::MAX } else { 1 << 20 })?;
            if format == Some(Format::Npz) && self.only()?.header.dtype.is_integer() {
                // Codes are only streamed when other parameters are given.
                return ParamsFile::read(engine, &rest, &self.label).map(|_| Vec::new());
            }
            arrays::read(engine, &rest, &self.label, 1)
        };
        read().with_context(|| self.label.clone())
    }

    pub fn is_streamed(&self) -> bool {
        self.pipe.is_some()
    }

    /// Keeps one tensor, as a lone one.
    pub fn pick(&mut self, name: &str) -> Result<()> {
        let Some(index) = self.entries.iter().position(|entry| entry.name == name) else {
            bail!("{}: there is no tensor named {name}; `quantool info` lists them", self.label);
        };
        let tensor = self.entries[index].supported().with_context(|| self.label.clone())?.clone();
        *self = Self {
            stale_params: self.stale_params.take(),
            beside: self.beside.take(),
            whole: self.entries.len() == 1,
            ..Self::of_tensor(Format::Npy, tensor)
        };
        Ok(())
    }

    /// The tensor of an input that must have just one.
    pub fn only(&self) -> Result<&Tensor> {
        match &self.entries[..] {
            [entry] => entry.supported().with_context(|| self.label.clone()),
            entries => bail!("{}: expected one tensor, found {}; pick one with --tensor", self.label, entries.len()),
        }
    }
}
