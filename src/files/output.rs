//! An output file, and where the parameters of its codes go.

use super::flat::Flat;
use super::{Archive, Codes, Input, ParamsFile, Place, Step, Target, c_header};
use crate::engine::{Checksum, Engine, Found, Sink};
use crate::format::Format;
use crate::tensor::Header;
use anyhow::{Context, Result, bail, ensure};
use std::path::PathBuf;

#[derive(Clone, Default, PartialEq)]
pub enum ParamsTo {
    /// Inside, beside or behind the codes, as the output allows.
    #[default]
    Codes,
    File(PathBuf),
    Nowhere,
}

/// What the user asked for.
#[derive(Clone)]
pub struct Destination {
    pub place: Place,
    pub format: Format,
    pub params: ParamsTo,
    pub pack: bool,
    /// What the identifiers of a C header start with, in place of the file's name.
    pub name: Option<String>,
    /// The inputs that the user named as such, and whether the output is a new version of all that they hold.
    pub inputs: Vec<PathBuf>,
    pub replaces_inputs: bool,
}

/// Where the parameters archive of a lone tensor goes.
enum Archived {
    At(PathBuf),
    Behind,
}

impl Destination {
    /// Refuses what would lose something. `several` is whether the input has more than one tensor.
    pub fn check(&self, engine: &Engine, input: &Input, steps: &[Step], several: bool) -> Result<()> {
        let (format, label) = (self.format, &input.label);
        let codes: Vec<&Codes> = steps.iter().filter_map(|step| step.codes.as_ref()).collect();
        if (several || steps.is_empty()) && !format.has_names() {
            let advice = "write .npz or .safetensors, or pick one with --tensor";
            ensure!(
                (input.format, format) == (Format::Npy, Format::Npy),
                "{label}: {format} holds one tensor; {advice}"
            );
            ensure!(
                codes.is_empty() || self.params == ParamsTo::Nowhere,
                "{label}: several tensors' parameters need a container; {advice}"
            );
        }
        if let ParamsTo::File(path) = &self.params {
            ensure!(codes.len() == 1 && !several, "{label}: --save-params needs one quantized tensor");
            ensure!(format != Format::C, "a C header holds its parameters itself; leave out --save-params");
            ensure!(!self.place.is_same(&Place::new(path)), "--save-params names the output itself");
            let archive = Format::of_output(path)?.is_none_or(|format| format == Format::Npz);
            ensure!(archive, "--save-params writes a .npz archive; give {} that extension", path.display());
        }
        ensure!(self.params != ParamsTo::Nowhere || !codes.is_empty(), "{label}: --bare needs quantized input");
        let packable =
            format == Format::Raw && matches!(codes[..], [codes] if matches!(codes.scheme.code.bits(), 2 | 4));
        ensure!(!self.pack || packable, "--pack needs raw output and codes of 2 or 4 bits");
        ensure!(self.name.is_none() || format == Format::C, "--name is for a C header; write .h, or leave it out");
        self.place.ensure_expendable(engine, self.replaceable())?;
        if let Some(Some(Archived::At(path))) = codes.first().map(|codes| self.archived(codes)).transpose()? {
            Place::new(&path).ensure_expendable(engine, &self.replaceable_params())?;
        }
        Ok(())
    }

    pub fn replaceable(&self) -> &[PathBuf] {
        if self.replaces_inputs { &self.inputs } else { &[] }
    }

    /// The old parameters of this output, unless they are what is being transformed.
    fn replaceable_params(&self) -> Vec<PathBuf> {
        let places = ParamsFile::places_beside(&self.place.path).filter(|_| self.place.is_file());
        places.filter(|path| !Place::new(path).is_among(&self.inputs)).collect()
    }

    fn archived(&self, codes: &Codes) -> Result<Option<Archived>> {
        Ok(match &self.params {
            ParamsTo::File(path) => Some(Archived::At(path.clone())),
            ParamsTo::Nowhere => None,
            _ if self.format.has_names() => None,
            _ if self.place.is_file() => ParamsFile::places_beside(&self.place.path).last().map(Archived::At),
            _ if self.format == Format::Npy => Some(Archived::Behind),
            _ if codes.given => None,
            _ => bail!(
                "a {} stream has no room for the scale; add --save-params FILE, or --bare to drop it",
                self.format
            ),
        })
    }

    fn flat<'a>(&self, step: &Step, header: &'a Header) -> Flat<'a> {
        let flat = Flat { pack: self.pack, ..Flat::new(self.format, header) };
        Flat { bits: step.codes.as_ref().map_or(flat.bits, |codes| codes.scheme.code.bits()), ..flat }
    }

    fn strip(&self, steps: &mut [Step]) {
        steps.iter_mut().filter(|_| self.params == ParamsTo::Nowhere).for_each(Step::strip_params);
    }

    /// The size of the output, where headers determine it.
    pub fn size(&self, input: &Input, steps: &mut [Step]) -> Result<Option<u64>> {
        self.strip(steps);
        if self.format.is_container() {
            return Archive::size(self.format, steps.iter().flat_map(|step| &step.parts), &input.metadata).map(Some);
        }
        let size = |step: &Step| {
            let behind = step.codes.as_ref().filter(|codes| matches!(self.archived(codes), Ok(Some(Archived::Behind))));
            let behind =
                behind.map_or(Ok(0), |codes| ParamsFile::size(&codes.scheme, [&codes.scale, &codes.zero_point()]));
            Some(self.flat(step, &step.header()).size()? as u64 + behind.ok()?)
        };
        Ok(steps.iter().map(size).sum())
    }
}

/// A destination that is being written. Dropping it leaves every file as it was.
pub struct Output<'a> {
    to: &'a Destination,
    target: Target,
    params: Option<(PathBuf, Target)>,
    written: u64,
    /// The checksum of an output that is a copy of integers, and has no parameters of its own beside it.
    copied: Option<u32>,
}

impl<'a> Output<'a> {
    pub fn new(to: &'a Destination, target: Target) -> Self {
        let mut target = if to.format.is_container() { target.for_container() } else { target };
        target.ordered.is_text = to.format.is_text();
        Self { to, target, params: None, written: 0, copied: None }
    }

    /// The steps have passed [`Destination::check`]. A `.npy` output may be given more of them later.
    pub fn write(&mut self, engine: &Engine, input: &Input, mut steps: Vec<Step>) -> Result<()> {
        let (to, format) = (self.to, self.to.format);
        to.strip(&mut steps);
        if format.is_container() {
            let archive =
                Archive::new(format, steps.iter().flat_map(|step| &step.parts), &input.metadata, &self.target)?;
            if let (ParamsTo::File(_), [step]) = (&to.params, &steps[..]) {
                write_step(engine, to, &self.target, &mut self.params, step, |[scales, zeros], checksum| {
                    archive.write(0..step.parts.len(), |own| {
                        step.write(engine, &[&both(own[0], checksum), &both(own[1], scales), &both(own[2], zeros)])
                    })
                })?;
            } else {
                Archive::fill(engine, &[(&archive, &steps)])?;
            }
            return archive.finish();
        }
        engine.monitor.planned(steps.iter().map(|step| step.bytes).sum());
        if format == Format::C {
            let named = to.place.path.file_stem().filter(|_| !to.place.is_standard()).unwrap_or_default();
            let name = to.name.clone().unwrap_or(named.to_string_lossy().into());
            return c_header::write(engine, &self.target, &name, &steps, input.lone);
        }
        for step in &steps {
            let header = step.header();
            let flat = to.flat(step, &header);
            let may_keep_params = step.is_copy && !to.replaceable_params().iter().all(|path| !path.is_file());
            let copied = may_keep_params.then(|| Checksum::new(header.bytes()));
            let observe = |offset: usize, bytes: &[u8]| {
                copied.iter().for_each(|checksum| checksum.add(offset, bytes));
                Ok(())
            };
            write_step(engine, to, &self.target, &mut self.params, step, |[scales, zeros], checksum| {
                flat.write(engine, &self.target, self.written, |engine, sink| {
                    step.write(engine, &[&both(&both(checksum, &observe), sink), scales, zeros])
                })
            })?;
            self.copied = copied.map(|checksum| ParamsFile::checksum_of(format, &header, checksum.value()));
            self.written += flat.size().unwrap_or(0) as u64;
        }
        Ok(())
    }

    pub fn commit(self, engine: &Engine) -> Result<()> {
        let (saved, params) = self.params.unzip();
        let saved = saved.map(|path| Place::new(&path));
        // Old parameters go, unless they may be the only copy of a scale that is still in use.
        let is_obsolete = |path: &PathBuf| {
            path.is_file()
                && !saved.as_ref().is_some_and(|saved| saved.is_same(&Place::new(path)))
                && engine.files_read.found(path) != Some(Found::Named)
                && (saved.is_some() || self.copied.is_none() || self.copied != ParamsFile::checksum_at(engine, path))
        };
        let obsolete = Vec::from_iter(self.to.replaceable_params().into_iter().filter(is_obsolete));
        Target::commit(engine, params.into_iter().chain([self.target]), &obsolete)
    }
}

fn both<'a>(first: &'a Sink, second: &'a Sink) -> impl Fn(usize, &[u8]) -> Result<()> + Sync + 'a {
    move |offset, bytes| first(offset, bytes).and_then(|()| second(offset, bytes))
}

/// Calls `write` with sinks for the step's scales and zero points, and one that must see its codes. If the
/// parameters get an archive, these fill it, and `opened` receives its file.
fn write_step(
    engine: &Engine,
    to: &Destination,
    main: &Target,
    opened: &mut Option<(PathBuf, Target)>,
    step: &Step,
    write: impl FnOnce([&Sink; 2], &Sink) -> Result<()>,
) -> Result<()> {
    let dropped: &Sink = &|_, _| Ok(());
    let Some(codes) = &step.codes else { return write([dropped; 2], dropped) };
    let target = match to.archived(codes)? {
        None => return write([dropped; 2], dropped),
        Some(Archived::Behind) => main,
        Some(Archived::At(path)) => {
            let target = Place::new(&path).create(engine, &to.replaceable_params()).context("the parameters")?;
            &opened.insert((path, target)).1
        }
    };
    let header = step.header();
    let checksum = Checksum::new(header.bytes());
    ParamsFile::write(target, (&codes.scheme, [&codes.scale, &codes.zero_point()]), true, |sinks| {
        write(sinks, &|offset, bytes| {
            checksum.add(offset, bytes);
            Ok(())
        })?;
        Ok(ParamsFile::checksum_of(to.format, &header, checksum.value()))
    })
}
