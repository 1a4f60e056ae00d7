//! Raw and hex input, whose type and shape the user supplies.

use super::tensor::{Source, Tensor};
use crate::engine::{Engine, Phase, Region, Space};
use crate::format::{Format, hex};
use crate::kernel::pieces;
use crate::tensor::{Header, Order};
use anyhow::{Result, ensure};
use std::path::Path;

#[derive(Clone)]
pub struct Headerless {
    pub word: hex::WordType,
    pub format: Option<Format>,
    /// `None` is flat.
    pub shape: Option<Vec<usize>>,
}

impl Headerless {
    /// The format of `path` if these options apply to it.
    pub fn format_of(&self, path: &Path) -> Option<Format> {
        match Format::of_extension(path) {
            Some(format) if format == Format::Npy || format.is_container() => None,
            by_name => self.format.or(by_name.filter(|format| format.is_headerless())),
        }
    }

    pub(super) fn read(&self, engine: &Engine, format: Format, mut region: Region, label: &str) -> Result<Tensor> {
        if format == Format::Hex {
            region = engine.timed(Phase::Spool, || self.decode(engine, &region))?;
        }
        let (dtype, found) = (self.word.storage, region.len());
        ensure!(found > 0 || self.shape.is_some(), "it holds no values; if that is right, say so with --shape 0");
        let shape = self.shape.clone().unwrap_or(vec![found.div_ceil(dtype.size())]);
        let header = Header::new(dtype, shape, Order::C)?;
        let (unit, size) = if format == Format::Hex { ("words", dtype.size()) } else { ("bytes", 1) };
        let (expected, found) = (header.bytes() / size, found / size);
        ensure!(
            expected == found,
            "expected {expected} {unit} for {header}, found {found}; check --input-dtype and --shape"
        );
        Ok(Tensor::new(header, label, Source::Plain(region), false))
    }

    fn decode(&self, engine: &Engine, text: &Region) -> Result<Region> {
        let spool = Space::spool(text.len().div_ceil(2) as u64 * self.word.storage.size() as u64)?;
        let (mut decoder, mut words, mut written) = (hex::Decoder::new(self.word), Vec::new(), 0);
        let mark = if text.bytes().starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        for piece in pieces(mark..text.len(), 1 << 20) {
            text.visit(engine, piece, |text| decoder.feed(text, &mut words))?;
            spool.write(written, &words)?;
            written += words.len() as u64;
            words.clear();
        }
        decoder.finish(&mut words)?;
        spool.write(written, &words)?;
        spool.into_region()
    }
}
