//! Tensors in a `.safetensors` file.

use super::{Contents, Frame, Layout};
use crate::engine::{Engine, Region};
use crate::files::params::NOTE;
use crate::files::tensor::Source;
use crate::files::{Content, Entry, Original, Part, Tensor};
use crate::format::Metadata;
use crate::format::safetensors::{self, Planned};
use crate::tensor::{Header, Order};
use anyhow::{Context, Result};
use std::borrow::Cow;

pub(super) fn read(engine: &Engine, region: &Region, label: &str) -> Result<Contents> {
    let safetensors::Contents { records, metadata } = safetensors::read(region.clone(), region.len())?;
    region.release(engine, 0..records.first().map_or(0, |(_, record)| record.data_offsets[0] as usize))?;
    let mut entries = Vec::with_capacity(records.len());
    for (name, record) in records {
        let stored = region.slice(record.data_offsets[0] as usize..record.data_offsets[1] as usize);
        entries.push(match record.known_dtype() {
            Some(dtype) => {
                let header = Header::new(dtype, record.shape, Order::C).with_context(|| name.clone())?;
                let tensor = Tensor::new(header, &format!("{label}: {name}"), Source::Plain(stored), false);
                Entry::new(name, tensor)
            }
            None => {
                let tensor = Err(format!("the type {} is not supported", record.dtype));
                Entry { name, tensor, original: Some(Original::Safetensors(record.into(), stored)) }
            }
        });
    }
    let (notes, metadata): (Vec<_>, _) = metadata.into_iter().partition(|(key, _)| key.starts_with(NOTE));
    let notes = notes.into_iter().map(|(key, note)| (key[NOTE.len()..].to_owned(), note)).collect();
    Ok(Contents { entries, notes, metadata: Metadata::from_iter(metadata) })
}

struct JsonHeader(Vec<u8>);

impl Frame for JsonHeader {
    fn directory(&self) -> (u64, Cow<'_, [u8]>) {
        (0, Cow::Borrowed(&self.0))
    }
}

pub(super) fn lay_out(parts: &[&Part], metadata: &Metadata) -> Result<Layout> {
    let notes = parts.iter().filter_map(|part| part.note.clone().map(|note| ([NOTE, &part.name].concat(), note)));
    let planned = parts.iter().map(|part| {
        let (dtype, shape) = match &part.content {
            Content::Tensor(header) => (safetensors::dtype_name(header.dtype), header.shape()),
            Content::Verbatim(Original::Safetensors(record, _)) => (&*record.dtype, &*record.shape),
            Content::Verbatim(_) => unreachable!("an entry is only copied verbatim into its own format"),
        };
        Planned { name: &part.name, dtype, shape, size: part.bytes() as u64 }
    });
    let metadata = metadata.clone().into_iter().chain(notes).collect();
    let (header, offsets) = safetensors::write_header(&Vec::from_iter(planned), &metadata)?;
    Ok(Layout { offsets, frame: Box::new(JsonHeader(header)) })
}
