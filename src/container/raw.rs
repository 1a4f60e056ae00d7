//! The little-endian elements of one tensor in C order, and nothing else.

use super::{Expected, Format, Reader, Recovered, Sequence, WordForm, Writer};
use crate::engine::{Data, Engine, Phase, Region};
use crate::kernel::{self, decimal, with_word};
use crate::tensor::{CodeType, Header, WordType};
use anyhow::{Result, bail};

pub(super) static FORMAT: Format = Format {
    name: "raw",
    extensions: &["bin", "raw"],
    keeps_order: false,
    holds_blocks: true,
    takes_small: |_| true,
    reader: Some(Reader::Headerless { read, is_decimal: false }),
    writer: Some(Writer::Sequence(Sequence { packs: true, words: Some(WordForm::Bytes), ..Sequence::BARE })),
};

fn read(engine: &Engine, region: Region, expected: Expected) -> Result<Recovered> {
    let words = if expected.wide.is_some() { region } else { checked(engine, region, expected.word)? };
    Recovered::of_words(engine, words, expected)
}

/// Refuses codes that use more bits of their storage than their type has.
fn checked(engine: &Engine, region: Region, word: WordType) -> Result<Region> {
    let (storage, size) = (word.storage, word.storage.size());
    // The bit patterns of a small float are checked as unsigned codes are.
    let Some(code) = WordType { storage: storage.as_bits(), ..word }
        .code_type()
        .filter(|&code| CodeType::filling(storage.as_bits()) != Some(code))
    else {
        return Ok(region);
    };
    let (header, (lo, hi)) = (Header::flat(storage, region.len() / size), code.range(false));
    let data = Data::new(header.clone(), "".into(), region.slice(0..header.bytes()), false);
    engine.run(data.pass(Phase::Verify), |chunk| {
        data.visit(engine, chunk.clone(), |bytes| {
            let outside = with_word!(size, Word => {
                let is_outside = |word: Word| word.wrapping_sub(lo as Word) > hi.wrapping_sub(lo) as Word;
                kernel::first_outside(engine.isa, bytemuck::cast_slice(bytes), is_outside)
            });
            let Some(at) = outside else { return Ok(()) };
            let (value, position) =
                (decimal::to_string(storage.as_bits(), &bytes[at * size..][..size]), chunk.start + at);
            bail!(
                "the value {value} at position {position} is not an {code} code ({lo} to {hi}); raw input has one code \
                 in each {storage}, and what --pack wrote needs --input-word 8"
            )
        })
    })?;
    Ok(region)
}
