//! The formats that hold named tensors at known offsets: a file for each, which reads its entries and lays out
//! its frame.

mod npz;
mod safetensors;

pub use npz::Zipped;

use super::{Entry, Part, ensure_unique, params};
use crate::engine::{Engine, Region};
use crate::format::{Format, Metadata};
use anyhow::Result;
use std::borrow::Cow;

struct Container {
    read: fn(&Engine, &Region, &str) -> Result<Contents>,
    lay_out: fn(&[&Part], &Metadata) -> Result<Layout>,
}

fn container(format: Format) -> Container {
    match format {
        Format::Npz => Container { read: npz::read, lay_out: npz::lay_out },
        Format::Safetensors => Container { read: safetensors::read, lay_out: safetensors::lay_out },
        other => unreachable!("{other} is no container"),
    }
}

struct Contents {
    entries: Vec<Entry>,
    /// The name of each tensor of codes, with the note that gives its scheme.
    notes: Vec<(String, String)>,
    metadata: Metadata,
}

pub struct Layout {
    /// Where each part's data starts.
    pub offsets: Vec<u64>,
    pub frame: Box<dyn Frame>,
}

/// All of a container that is not data.
pub trait Frame: Sync {
    /// Sees each piece of a part's data.
    fn observe(&self, _part: usize, _offset: usize, _bytes: &[u8]) {}

    /// What stands just before a part's data. It is asked for once, when all of that has been seen.
    fn front(&self, _part: usize) -> Vec<u8> {
        Vec::new()
    }

    /// What is written last, and its offset. Without it the file does not open.
    fn directory(&self) -> (u64, Cow<'_, [u8]>);
}

/// The entries, with codes joined to their parameters, and the metadata.
pub fn read(engine: &Engine, format: Format, region: &Region, label: &str) -> Result<(Vec<Entry>, Metadata)> {
    let Contents { entries, notes, metadata } = (container(format).read)(engine, region, label)?;
    ensure_unique(&entries)?;
    Ok((params::join(entries, &notes)?, metadata))
}

pub fn lay_out(format: Format, parts: &[&Part], metadata: &Metadata) -> Result<Layout> {
    (container(format).lay_out)(parts, metadata)
}
