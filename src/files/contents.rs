//! The entries of a file whose bytes are at hand.

use super::params;
use super::tensor::{Entry, Original, Source, Tensor};
use crate::engine::{Engine, Region};
use crate::format::{Format, Metadata, npy, npz, safetensors};
use crate::tensor::{Header, Order};
use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::DeflateDecoder;
use std::collections::HashSet;

/// The arrays that follow each other in a `.npy` stream, numbered from `first`.
pub fn read_npy(engine: &Engine, region: &Region, label: &str, first: usize) -> Result<Vec<Entry>> {
    let (mut entries, mut parser, mut offset) = (Vec::<Entry>::new(), npy::Parser::default(), 0);
    while offset < region.len() {
        let rest = region.slice(offset..region.len());
        match (Format::sniff(rest.bytes()), &mut entries[..]) {
            (Ok(Format::Npy), _) => {}
            (Ok(Format::Npz), [Entry { tensor: Ok(codes), .. }]) if first == 0 && codes.header.dtype.is_integer() => {
                let archive = params::ParamsFile::read(engine, &rest, label);
                archive.and_then(|archive| archive.attach_to(codes)).context("the parameters behind the codes")?;
                break;
            }
            _ => bail!("{} bytes follow the array and are not another one; is other output mixed in?", rest.len()),
        }
        let head = npy::take_header(rest.bytes())?;
        let npy::Parsed { header, big_endian } = parser.parse(&head)?;
        let (start, name) = (head.len(), format!("arr_{}", first + entries.len()));
        if rest.len() - start < header.bytes() {
            return Err(npy::truncated(&header, rest.len() - start));
        }
        region.release(engine, offset..offset + start)?;
        offset += start + header.bytes();
        let label = if first + entries.len() == 0 { label.to_owned() } else { format!("{label}: {name}") };
        let source = Source::Plain(rest.slice(start..start + header.bytes()));
        entries.push(Entry::new(name, Tensor::new(header, &label, source, big_endian)));
    }
    Ok(entries)
}

pub fn read_npz(engine: &Engine, region: &Region, label: &str) -> Result<(Vec<Entry>, Metadata)> {
    let (mut entries, mut parser, mut notes) = (Vec::new(), npy::Parser::default(), Vec::new());
    let metadata = npz::read(region.bytes(), |member| {
        let name = member.name.strip_suffix(".npy").unwrap_or(&member.name).to_owned();
        let stored = region.slice(member.stored.clone());
        let head = match member.deflated {
            true => npy::take_header(DeflateDecoder::new(stored.bytes())),
            false => npy::take_header(stored.bytes()),
        };
        stored.release(engine, 0..0)?;
        let tensor = match head.and_then(|head| Ok((member.size.saturating_sub(head.len()), parser.parse(&head)?))) {
            Ok((found, npy::Parsed { header, big_endian })) => {
                let expected = header.bytes();
                ensure!(found == expected, "{name} is damaged: expected {expected} bytes for {header}, found {found}");
                let source = Source::Zipped(member.clone(), stored.clone());
                Ok(Tensor::new(header, &format!("{label}: {name}"), source, big_endian))
            }
            // Passing over an array that we cannot read would leave it silently unchanged.
            Err(error) if member.name.ends_with(".npy") && !error.is::<npy::Unsupported>() => {
                return Err(error.context(name));
            }
            Err(error) => Err(error.to_string()),
        };
        notes.extend(member.comment.strip_prefix(params::NOTE).map(|note| (name.clone(), note.to_owned())));
        entries.push(Entry { name, tensor, original: Some(Original::Zip(member, stored)) });
        Ok(())
    })?;
    ensure_unique(&entries)?;
    Ok((params::join(entries, notes)?, metadata))
}

pub fn read_safetensors(engine: &Engine, region: &Region, label: &str) -> Result<(Vec<Entry>, Metadata)> {
    let safetensors::Contents { records, mut metadata } = safetensors::read(region.bytes())?;
    region.release(engine, 0..records.first().map_or(0, |(_, record)| record.data_offsets[0] as usize))?;
    let mut entries = Vec::with_capacity(records.len());
    for (name, record) in records {
        let stored = region.slice(record.data_offsets[0] as usize..record.data_offsets[1] as usize);
        let entry = match record.known_dtype() {
            Some(dtype) => {
                let header = Header::new(dtype, record.shape, Order::C).with_context(|| name.clone())?;
                let tensor = Tensor::new(header, &format!("{label}: {name}"), Source::Plain(stored), false);
                Entry::new(name, tensor)
            }
            None => {
                let tensor = Err(format!("the type {} is not supported", record.dtype));
                Entry { name, tensor, original: Some(Original::Safetensors(record, stored)) }
            }
        };
        entries.push(entry);
    }
    ensure_unique(&entries)?;
    let note = |(key, note): (&String, &String)| Some((key.strip_prefix(params::NOTE)?.to_owned(), note.clone()));
    let notes = metadata.iter().filter_map(note).collect();
    metadata.retain(|key, _| !key.starts_with(params::NOTE));
    Ok((params::join(entries, notes)?, metadata))
}

pub fn ensure_unique(entries: &[Entry]) -> Result<()> {
    let mut names = HashSet::with_capacity(entries.len());
    match entries.iter().find(|entry| !names.insert(&entry.name)) {
        Some(entry) => bail!("the name {} occurs twice", entry.name),
        None => Ok(()),
    }
}
