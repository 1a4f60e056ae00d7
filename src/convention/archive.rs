//! The parameters archive, which stands beside or behind codes whose own format has no room for them, or alone.

use super::Step;
use super::own::{self, check_version, version_for};
use crate::container::{ARCHIVE, Entry, Format, Part, WordForm};
use crate::encoding::{Parameters, Role};
use crate::engine::{Engine, Region, os};
use crate::tensor::{CodeType, DType, Grouping, Header, Scheme};
use anyhow::{Context, Result, ensure};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

/// The name of a float code type, in ASCII.
const DTYPE: Role = Role::Extra("dtype");
const CHECKSUM: Role = Role::Extra("checksum");

pub struct Archive {
    /// They have no scheme in an archive of just `scale` and perhaps `zero_point`, as users make with `np.savez`.
    pub parameters: Parameters,
    /// That of the codes, which tells whether the archive is still theirs.
    pub checksum: Option<u32>,
}

impl Archive {
    /// Where parameters may stand: beside `codes`, and beside each name that its links lead to. They are written in
    /// the last place.
    pub fn places_beside(codes: &Path) -> impl Iterator<Item = PathBuf> {
        os::link_chain(codes).map(|name| {
            let mut name = name.into_os_string();
            name.push(".params.npz");
            name.into()
        })
    }

    pub fn read(engine: &Engine, region: &Region, label: &str) -> Result<Self> {
        Self::of_entries(engine, &own::read(engine, ARCHIVE, region, label)?.entries)
    }

    /// Also takes the parameters of a lone quantized tensor.
    pub fn of_entries(engine: &Engine, entries: &[Entry]) -> Result<Self> {
        if let [Entry { tensor: Ok(tensor), .. }] = entries
            && let Some(parameters) = Parameters::of(tensor)
        {
            return Ok(Self { parameters, checksum: None });
        }
        let find = |name: &str| {
            let entry = entries.iter().find(|entry| entry.name == name);
            entry.map(|entry| entry.supported().map(|tensor| tensor.elements().clone())).transpose()
        };
        let number = |name: &str| -> Result<Option<i64>> {
            let Some(array) = find(name)? else { return Ok(None) };
            ensure!(array.header == Header::scalar(DType::I64), "{name} is not one int64");
            array.open(engine)?.visit(engine, 0..1, |bytes| Ok(Some(bytemuck::pod_read_unaligned(bytes))))
        };
        let version = number("format_version")?;
        version.map(check_version).transpose()?;
        let (scale, zero_point) = (find("scale")?.context("there is no array named scale")?, find("zero_point")?);
        let scheme = version.map(|_| {
            let required = |name: &str| number(name)?.with_context(|| format!("{name} is missing"));
            let size = |name: &str| {
                number(name)?.map(|size| anyhow::Ok(NonZeroUsize::try_from(usize::try_from(size)?)?)).transpose()
            };
            let grouping = Grouping { axis: number("axis")?, block: size("block")?, block_rows: size("block_rows")? };
            let code = match find(DTYPE.name())? {
                Some(name) => {
                    let (name, len) = (name.open(engine)?, name.header.count().min(32));
                    name.visit(engine, 0..len, |name| str::from_utf8(name)?.parse()).context("its dtype")?
                }
                None => {
                    let storage = zero_point.as_ref().and_then(|array| CodeType::filling(array.header.dtype));
                    let signed = storage.context("zero_point is missing, or not of a code type")?.is_signed();
                    CodeType::new(required("bits")?.try_into()?, signed)?
                }
            };
            anyhow::Ok(Scheme { code, narrow: required("narrow")? != 0, grouping })
        });
        let checksum = number(CHECKSUM.name())?.map(|checksum| checksum as u32);
        let (scheme, whole) = (scheme.transpose()?, Parameters::find_whole(|role| find(role.name()))?);
        Ok(Self { parameters: Parameters { scheme, scale, zero_point, whole, stored: true }, checksum })
    }

    /// The checksum of codes in `format` whose bytes have the CRC `data`. A header before them counts too, because a
    /// transposed array has the same bytes.
    pub fn checksum_of(format: &Format, header: &Header, data: u32) -> u32 {
        let (mut hasher, codes) =
            (crc32fast::Hasher::new_with_initial(data), Part::plain(String::new(), header.clone()));
        // What stands before the words of a memory image tells no shape, and people edit it.
        let sequence = format.sequence().filter(|sequence| !matches!(sequence.words, Some(WordForm::Digits { .. })));
        sequence.inspect(|sequence| hasher.update(&(sequence.margins)(&codes, "").before));
        hasher.finalize()
    }

    /// Stores the parameters of `step` as the archive `file`, with `prefix` before their names. Its codes, if it has
    /// any, are stored in `format`.
    pub fn store(step: &mut Step, scheme: Scheme, file: usize, prefix: &str, format: Option<&'static Format>) {
        let size = |size: NonZeroUsize| size.get().min(i64::MAX as usize) as i64;
        let numbers = [
            ("format_version", Some(version_for(&scheme))),
            ("bits", Some(scheme.code.bits().into())),
            ("narrow", Some(scheme.narrow.into())),
            ("axis", scheme.grouping.axis),
            ("block", scheme.grouping.block.map(size)),
            ("block_rows", scheme.grouping.block_rows.map(size)),
        ];
        let mut roles = step.planned.parameters();
        if scheme.code.float.is_some() {
            let name = scheme.code.to_string();
            step.planned.add_constant(DTYPE, Header::flat(DType::U8, name.len()), name.as_bytes());
            roles.push(DTYPE);
        }
        for (name, value) in numbers.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            step.planned.add_constant(Role::Extra(name), Header::scalar(DType::I64), &[value]);
            roles.push(Role::Extra(name));
        }
        if let Some(format) = format {
            let header = step.planned.header.clone();
            step.planned.planes.set(CHECKSUM, Header::scalar(DType::I64));
            step.planned.checksum_elements(move |data, sinks| {
                sinks[CHECKSUM](0, &i64::from(Self::checksum_of(format, &header, data)).to_le_bytes())
            });
            roles.push(CHECKSUM);
        }
        roles.into_iter().for_each(|role| _ = step.store(file, role, &[prefix, role.name()]));
    }
}
