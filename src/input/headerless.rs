//! Input whose type and shape the user supplies.

use crate::container::{self, Format, Reader};
use crate::engine::{Array, Data, Engine, Region};
use crate::tensor::{Header, Order, WordType};
use anyhow::{Result, bail, ensure};
use std::path::Path;

#[derive(Clone)]
pub struct Headerless {
    pub word: WordType,
    pub format: Option<&'static Format>,
    /// `None` is flat.
    pub shape: Option<Vec<usize>>,
}

impl Headerless {
    /// The format of `path` if these options apply to it.
    pub fn format_of(&self, path: &Path) -> Option<&'static Format> {
        match container::of_extension(path).filter(|format| format.reader.is_some()) {
            Some(format) if !format.is_headerless() => None,
            by_name => self.format.or(by_name),
        }
    }

    pub(super) fn read(&self, engine: &Engine, format: &Format, region: Region, label: &str) -> Result<Array> {
        let Some(Reader::Headerless(read)) = format.reader else { bail!("{format} describes itself") };
        let region = read(engine, region, self.word)?;
        let (dtype, found) = (self.word.storage, region.len());
        ensure!(found > 0 || self.shape.is_some(), "it holds no values; if that is right, say so with --shape 0");
        let header = Header::new(dtype, self.shape.clone().unwrap_or(vec![found.div_ceil(dtype.size())]), Order::C)?;
        let (unit, size) = if format.is_text() { ("words", dtype.size()) } else { ("bytes", 1) };
        let (expected, found) = (header.bytes() / size, found / size);
        ensure!(
            expected == found,
            "expected {expected} {unit} for {header}, found {found}; check --input-dtype and --shape"
        );
        Ok(Data::new(header, label.into(), region, false).into())
    }
}
