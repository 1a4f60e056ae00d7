//! The parameters archive, which stands beside or behind codes, or alone.

use super::params::{PARTS, Params, VERSION, check_version};
use super::{Archive, Entry, Part, Target, Tensor, containers};
use crate::engine::{Engine, Region, Sink, os};
use crate::format::{Format, Metadata};
use crate::tensor::{CodeType, DType, Grouping, Header, Scheme};
use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

/// A parameters archive that has been read.
pub struct ParamsFile {
    /// `None` in an archive that holds only `scale` and perhaps `zero_point`, as users make with `np.savez`.
    pub scheme: Option<Scheme>,
    pub scale: Tensor,
    pub zero_point: Option<Tensor>,
    pub(super) checksum: Option<u32>,
}

impl From<&Params> for ParamsFile {
    fn from(params: &Params) -> Self {
        let Params { scheme, scale, zero_point } = params.clone();
        Self { scheme: Some(scheme), scale, zero_point, checksum: None }
    }
}

impl ParamsFile {
    /// Where parameters may stand: beside `codes`, and beside each name that its links lead to. They are written in
    /// the last place.
    pub fn places_beside(codes: &Path) -> impl Iterator<Item = PathBuf> {
        os::link_chain(codes).map(|name| {
            let mut name = name.into_os_string();
            name.push(".params.npz");
            name.into()
        })
    }

    /// The checksum in the archive at `path`, if that is one.
    pub(super) fn checksum_at(engine: &Engine, path: &Path) -> Option<u32> {
        Self::read(engine, &Region::of_file(File::open(path).ok()?, "").ok()?, "").ok()?.checksum
    }

    pub(super) fn read(engine: &Engine, region: &Region, label: &str) -> Result<Self> {
        Self::of_entries(engine, &containers::read(engine, Format::Npz, region, label)?.0)
    }

    /// Also takes the parameters of a lone quantized tensor.
    pub fn of_entries(engine: &Engine, entries: &[Entry]) -> Result<Self> {
        if let [Entry { tensor: Ok(Tensor { params: Some(params), .. }), .. }] = entries {
            return Ok(Self::from(&**params));
        }
        let find = |name: &str| entries.iter().find(|entry| entry.name == name).map(Entry::supported).transpose();
        let number = |name: &str| -> Result<Option<i64>> {
            let Some(tensor) = find(name)? else { return Ok(None) };
            ensure!(tensor.header == Header::scalar(DType::I64), "{name} is not one int64");
            tensor.open(engine)?.visit(engine, 0..1, |bytes| Ok(Some(bytemuck::pod_read_unaligned(bytes))))
        };
        let version = number("format_version")?;
        version.map(check_version).transpose()?;
        let scale = find("scale")?.context("there is no array named scale")?.clone();
        let zero_point = find("zero_point")?.cloned();
        let scheme = version.map(|_| {
            let required = |name: &str| number(name)?.with_context(|| format!("{name} is missing"));
            let storage = zero_point.as_ref().and_then(|tensor| CodeType::filling(tensor.header.dtype));
            let signed = storage.context("zero_point is missing, or not of a code type")?.is_signed();
            let block = number("block")?.map(|size| NonZeroUsize::try_from(usize::try_from(size)?)).transpose()?;
            let grouping = Grouping { axis: number("axis")?, block };
            let code = CodeType::new(required("bits")?.try_into()?, signed)?;
            anyhow::Ok(Scheme { code, narrow: required("narrow")? != 0, grouping })
        });
        let checksum = number("checksum")?.map(|checksum| checksum as u32);
        Ok(Self { scheme: scheme.transpose()?, scale, zero_point, checksum })
    }

    pub(super) fn attach_to(self, codes: &mut Tensor) -> Result<()> {
        let scheme = self.scheme.context("the archive has no format_version")?;
        Params { scheme, scale: self.scale, zero_point: self.zero_point }.attach_to(codes)
    }

    /// The checksum of codes whose bytes have the CRC `data`. A `.npy` header counts too, because a
    /// transposed array has the same bytes.
    pub(super) fn checksum_of(format: Format, header: &Header, data: u32) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(data);
        hasher.update(&(format.spec().head)(header));
        hasher.finalize()
    }

    fn parts(scheme: &Scheme, headers: [&Header; 2], has_codes: bool) -> (Vec<Part>, Vec<i64>) {
        let numbers = [
            ("format_version", Some(VERSION)),
            ("bits", Some(scheme.code.bits().into())),
            ("narrow", Some(scheme.narrow.into())),
            ("axis", scheme.grouping.axis),
            ("block", scheme.grouping.block.map(|size| size.get().min(i64::MAX as usize) as i64)),
            ("checksum", has_codes.then_some(0)),
        ];
        let part = |name: &str, header: Header| Part::tensor(name.into(), header);
        let mut parts = vec![part(PARTS[1], headers[0].clone()), part(PARTS[2], headers[1].clone())];
        parts.extend(numbers.iter().filter_map(|(name, value)| value.map(|_| part(name, Header::scalar(DType::I64)))));
        (parts, numbers.iter().filter_map(|number| number.1).collect())
    }

    pub(super) fn size(scheme: &Scheme, headers: [&Header; 2]) -> Result<u64> {
        Archive::size(Format::Npz, &Self::parts(scheme, headers, true).0, &Metadata::new())
    }

    /// Writes an archive. `produce` writes the scale and the zero point, which have `headers`, and returns the
    /// checksum of the codes, if `has_codes`.
    pub fn write(
        target: &Target,
        (scheme, headers): (&Scheme, [&Header; 2]),
        has_codes: bool,
        produce: impl FnOnce([&Sink; 2]) -> Result<u32>,
    ) -> Result<()> {
        let (parts, mut numbers) = Self::parts(scheme, headers, has_codes);
        let archive = Archive::new(Format::Npz, &parts, &Metadata::new(), target)?;
        archive.write(0..parts.len(), |sinks| {
            let checksum = produce([sinks[0], sinks[1]])?;
            if let Some(last) = numbers.last_mut().filter(|_| has_codes) {
                *last = checksum.into();
            }
            numbers.iter().zip(&sinks[2..]).try_for_each(|(number, sink)| sink(0, &number.to_le_bytes()))
        })?;
        archive.finish()
    }
}
