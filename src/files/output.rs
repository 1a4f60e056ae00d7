//! An output file, and where the parameters of its codes go.

use super::flat::Flat;
use super::{Archive, Codes, Input, ParamsFile, Place, Step, Target, c_header};
use crate::engine::{Checksum, Engine, Sink, os};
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
    /// The files that are being read, one of which `place` may be.
    pub inputs: Vec<PathBuf>,
}

/// Where the parameters archive of a lone tensor goes.
enum Archived {
    At(PathBuf),
    Behind,
}

impl Destination {
    /// Refuses what would lose something. `several` is whether the input has more than one tensor.
    pub fn check(&self, input: &Input, steps: &[Step], several: bool) -> Result<()> {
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
        codes.first().map(|codes| self.archived(codes)).transpose().map(drop)
    }

    fn archived(&self, codes: &Codes) -> Result<Option<Archived>> {
        Ok(match &self.params {
            ParamsTo::File(path) => Some(Archived::At(path.clone())),
            ParamsTo::Nowhere => None,
            _ if self.format.has_names() => None,
            _ if self.place.is_file() => Some(Archived::At(ParamsFile::path_beside(&self.place.path))),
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
}

impl<'a> Output<'a> {
    pub fn new(to: &'a Destination, target: Target) -> Self {
        let target = if to.format.is_container() { target.for_container() } else { target };
        Self { to, target, params: None, written: 0 }
    }

    /// The steps have passed [`Destination::check`]. A `.npy` output may be given more of them later.
    pub fn write(&mut self, engine: &Engine, input: &Input, mut steps: Vec<Step>) -> Result<()> {
        let (to, format) = (self.to, self.to.format);
        to.strip(&mut steps);
        if format.is_container() {
            let archive =
                Archive::new(format, steps.iter().flat_map(|step| &step.parts), &input.metadata, &self.target)?;
            if let (ParamsTo::File(_), [step]) = (&to.params, &steps[..]) {
                write_step(to, &self.target, &mut self.params, step, |[scales, zeros], checksum| {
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
            return c_header::write(engine, &self.target, &named.to_string_lossy(), &steps, input.lone);
        }
        for step in &steps {
            let header = step.header();
            let flat = to.flat(step, &header);
            write_step(to, &self.target, &mut self.params, step, |[scales, zeros], checksum| {
                flat.write(engine, &self.target, self.written, |engine, sink| {
                    step.write(engine, &[&both(checksum, sink), scales, zeros])
                })
            })?;
            self.written += flat.size().unwrap_or(0) as u64;
        }
        Ok(())
    }

    pub fn commit(self, engine: &Engine) -> Result<()> {
        let beside = ParamsFile::path_beside(&self.to.place.path);
        let (saved, params) = self.params.unzip();
        let rewritten = saved.is_some_and(|saved| saved == beside || os::is_same_file(&beside, &saved));
        let obsolete = Some(&*beside).filter(|_| self.to.place.is_file() && !rewritten);
        Target::commit(engine, params.into_iter().chain([self.target]), obsolete)
    }
}

fn both<'a>(first: &'a Sink, second: &'a Sink) -> impl Fn(usize, &[u8]) -> Result<()> + Sync + 'a {
    move |offset, bytes| first(offset, bytes).and_then(|()| second(offset, bytes))
}

/// Calls `write` with sinks for the step's scales and zero points, and one that must see its codes. If the
/// parameters get an archive, these fill it, and `opened` receives its file.
fn write_step(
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
            let target = Place::new(&path).create(&to.inputs).context("the parameters")?;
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
