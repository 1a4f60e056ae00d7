//! Raw and hex input, whose type and shape the user supplies.

use super::tensor::{Source, Tensor};
use crate::engine::{Engine, Phase, Region, Space};
use crate::format::{Format, hex};
use crate::kernel::{self, pieces, with_word};
use crate::tensor::{CodeType, Header, Order};
use anyhow::{Result, bail, ensure};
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
        let tensor = Tensor::new(header, label, Source::Plain(region), false);
        if let Some(code) =
            self.word.code_type().filter(|code| format == Format::Raw && CodeType::filling(dtype) != Some(*code))
        {
            ensure_within(engine, &tensor, code)?;
        }
        Ok(tensor)
    }

    fn decode(&self, engine: &Engine, text: &Region) -> Result<Region> {
        let spool = Space::spool(text.len().div_ceil(2) as u64 * self.word.storage.size() as u64)?;
        let (mut decoder, mut words, mut written) = (hex::Decoder::new(self.word), Vec::new(), 0);
        let mark = if text.start(3)? == "\u{feff}".as_bytes() { 3 } else { 0 };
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

/// Refuses raw codes that use more bits of their storage than their type has.
fn ensure_within(engine: &Engine, tensor: &Tensor, code: CodeType) -> Result<()> {
    let (data, (lo, hi), storage) = (tensor.open(engine)?, code.range(false), code.storage());
    engine.run(data.pass(Phase::Verify), |chunk| {
        data.visit(engine, chunk.clone(), |bytes| {
            let outside = with_word!(storage.size(), Word => {
                kernel::first_outside(engine.isa, bytemuck::cast_slice(bytes), |word: Word| {
                    word.wrapping_sub(lo as Word) > hi.wrapping_sub(lo) as Word
                })
            });
            let Some(at) = outside else { return Ok(()) };
            bail!(
                "the value {} at position {} is not an {code} code ({lo} to {hi}); raw input has one code in each \
                 {storage}, and what --pack wrote cannot be read back",
                crate::format::text::to_string(storage, &bytes[at * storage.size()..][..storage.size()]),
                chunk.start + at
            )
        })
    })
}
