//! The arrays that follow each other in a `.npy` file, and the parameters behind a lone one.

use super::ParamsFile;
use super::tensor::{Entry, Source, Tensor};
use crate::engine::{Engine, Region};
use crate::format::{Format, npy};
use anyhow::{Context, Result, bail};

/// They are numbered from `first`.
pub fn read(engine: &Engine, region: &Region, label: &str, first: usize) -> Result<Vec<Entry>> {
    let (mut entries, mut parser, mut offset) = (Vec::<Entry>::new(), npy::Parser::default(), 0);
    while offset < region.len() {
        let rest = region.slice(offset..region.len());
        match (Format::sniff(&rest.start(Format::MAGIC_LEN)?), &mut entries[..]) {
            (Ok(Format::Npy), _) => {}
            (Ok(Format::Npz), [Entry { tensor: Ok(codes), .. }]) if first == 0 && codes.header.dtype.is_integer() => {
                let archive = ParamsFile::read(engine, &rest, label);
                archive.and_then(|archive| archive.attach_to(codes)).context("the parameters behind the codes")?;
                break;
            }
            _ => bail!("{} bytes follow the array and are not another one; is other output mixed in?", rest.len()),
        }
        let head = npy::take_header(rest.clone())?;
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
