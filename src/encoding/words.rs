//! Values side by side in the words of a memory.

use crate::engine::{Array, Data, Engine, Pass, Phase, Region, Space};
use crate::kernel::pieces;
use crate::tensor::{Header, WideWord, WordType};
use anyhow::{Result, ensure};

/// `values` as the words of `header`, each of which takes `size` bytes. The last is filled up with zeros.
pub fn pack_words(
    values: &Array,
    value: WordType,
    wide: WideWord,
    header: Header,
    size: usize,
    big_endian: bool,
) -> Array {
    let (lanes, unit, count) = ((wide.bits / value.bits) as usize, header.dtype.size(), values.header.count());
    values.then(header.clone(), move |_, values| {
        Ok(Data::computed(header.clone(), &[&values.clone()], move |engine, range, out| {
            let (bytes, mut word) = (range.start * unit..range.end * unit, vec![0; size + 16]);
            let (first, width) = (bytes.start / size, value.storage.size());
            values.visit(engine, first * lanes..(bytes.end.div_ceil(size) * lanes).min(count), |elements| {
                for (place, elements) in pieces(first * size..bytes.end, size).zip(elements.chunks(lanes * width)) {
                    word.fill(0);
                    for (lane, element) in elements.chunks(width).enumerate() {
                        let bits = element.iter().rev().fold(0, |all, &byte| all << 8 | u64::from(byte)) & value.mask();
                        let offset = wide.offset(value, lane, lanes);
                        let shifted = (u128::from(bits) << (offset % 8)).to_le_bytes();
                        word[offset / 8..].iter_mut().zip(&shifted[..=width]).for_each(|(byte, own)| *byte |= own);
                    }
                    word[..if big_endian { size } else { 0 }].reverse();
                    let start = place.start.max(bytes.start);
                    out[start - bytes.start..place.end - bytes.start]
                        .copy_from_slice(&word[start - place.start..place.len()]);
                }
                Ok(())
            })
        }))
    })
}

/// The values in little-endian `words`.
pub fn unpack_words(engine: &Engine, words: &Region, value: WordType, wide: WideWord) -> Result<Region> {
    let (lanes, size, width) = (wide.lanes(value)?, wide.bytes(), value.storage.size());
    ensure!(words.len().is_multiple_of(size), "its {} bytes are no whole number of words of {size}", words.len());
    let (count, spool) = (words.len() / size, Space::reserved_spool((words.len() / size * lanes * width) as u64)?);
    engine.run(Pass::new(Phase::Spool, count, size.max(lanes * width)), |range| {
        let mut out = Vec::with_capacity(range.len() * lanes * width);
        words.visit(engine, range.start * size..range.end * size, |words| {
            for (word, lane) in words.chunks(size).flat_map(|word| (0..lanes).map(move |lane| (word, lane))) {
                let offset = wide.offset(value, lane, lanes);
                let bits =
                    word[offset / 8..].iter().take(width + 1).rev().fold(0, |all, &byte| all << 8 | u128::from(byte));
                out.extend_from_slice(
                    &value.extend((bits >> (offset % 8)) as u64 & value.mask()).to_le_bytes()[..width],
                );
            }
            Ok(())
        })?;
        spool.write((range.start * lanes * width) as u64, &out)
    })?;
    spool.into_region()
}
