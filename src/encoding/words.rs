//! Values side by side in the words of a memory.

use crate::engine::{Array, Buffer, Data, Engine, Pass, Phase, Region, Space};
use crate::kernel::with_word;
use crate::tensor::{Header, WideWord, WordType};
use anyhow::{Result, ensure};
use bytemuck::{Pod, cast_slice, cast_slice_mut, pod_read_unaligned};

/// Words are read and written this many bytes at a time, so their buffers have as many to spare.
const SLACK: usize = size_of::<u128>();

/// Where the values lie in little-endian words of `size` bytes.
#[derive(Clone, Copy)]
struct WordLayout {
    value: WordType,
    lanes: usize,
    size: usize,
    high_first: bool,
}

impl WordLayout {
    fn new(value: WordType, wide: WideWord, size: usize) -> Self {
        let lanes = (wide.bits / value.bits) as usize;
        Self { value, lanes, size, high_first: wide.high_first && lanes > 1 }
    }

    /// Whether the values follow each other without a gap, from one word to the next too.
    fn is_unbroken(self) -> bool {
        !self.high_first && self.lanes * self.value.bits as usize == 8 * self.size
    }

    /// Whether the words have the very bytes of the values.
    fn changes_nothing(self) -> bool {
        self.is_unbroken() && self.value.bits as usize == 8 * self.value.storage.size()
    }

    /// The same layout for `count` words, which count as one if they can, since that makes the loops long.
    fn joined(self, count: usize) -> Self {
        if self.is_unbroken() && count > 0 {
            Self { lanes: self.lanes * count, size: self.size * count, ..self }
        } else {
            self
        }
    }

    /// `values` fill whole words. What is stored beyond a word's end is overwritten by the next.
    fn pack<V: Pod + Into<u64>>(self, values: &[V], words: &mut [u8]) {
        let (Self { lanes, size, .. }, bits, mask) =
            (self.joined(values.len() / self.lanes), self.value.bits, self.value.mask());
        for (values, mut at) in values.chunks_exact(lanes).zip((0..).step_by(size)) {
            let (mut waiting, mut filled) = (0_u128, 0);
            for lane in 0..lanes {
                waiting |= u128::from(values[if self.high_first { lanes - 1 - lane } else { lane }].into() & mask)
                    << (filled % 64);
                filled += bits;
                if filled >= 64 {
                    words[at..][..8].copy_from_slice(&(waiting as u64).to_le_bytes());
                    (waiting, filled, at) = (waiting >> 64, filled - 64, at + 8);
                }
            }
            words[at..][..SLACK].copy_from_slice(&waiting.to_le_bytes());
        }
    }

    fn unpack<V: Pod>(self, words: &[u8], values: &mut [V]) {
        let (Self { lanes, size, value, .. }, mask) = (self.joined(values.len() / self.lanes), self.value.mask());
        for (values, start) in values.chunks_exact_mut(lanes).zip((0..).step_by(size)) {
            for (lane, out) in values.iter_mut().enumerate() {
                let offset = if self.high_first { lanes - 1 - lane } else { lane } * value.bits as usize;
                let (bytes, shift) = (&words[start + offset / 8..], offset % 8);
                let bits = match size_of::<V>() {
                    8 => (pod_read_unaligned::<u128>(&bytes[..SLACK]) >> shift) as u64,
                    _ => pod_read_unaligned::<u64>(&bytes[..8]) >> shift,
                };
                *out = pod_read_unaligned(&value.extend(bits & mask).to_le_bytes()[..size_of::<V>()]);
            }
        }
    }
}

/// `bytes`, and then zeros up to `len`.
fn padded(bytes: &[u8], len: usize) -> Buffer {
    let mut buffer: Buffer = Buffer::new(len);
    buffer[..bytes.len()].copy_from_slice(bytes);
    buffer[bytes.len()..].fill(0);
    buffer
}

/// `values` as the words of `header`, each of which takes `size` bytes. The last is filled up with zeros.
pub fn pack_words(
    values: &Array,
    value: WordType,
    wide: WideWord,
    header: Header,
    size: usize,
    big_endian: bool,
) -> Array {
    let (layout, unit, count) = (WordLayout::new(value, wide, size), header.dtype.size(), values.header.count());
    let (lanes, width) = (layout.lanes, value.storage.size());
    values.then(header.clone(), move |_, values| {
        Ok(Data::computed(header.clone(), &[&values.clone()], move |engine, range, out| {
            let (first, end) = (range.start * unit / size, (range.end * unit).div_ceil(size));
            let positions = first * lanes..(end * lanes).min(count);
            let mut words =
                values.visit(engine, positions, |bytes| Ok(padded(bytes, (end - first) * lanes * width)))?;
            if !layout.changes_nothing() {
                let values = std::mem::replace(&mut words, Buffer::zeroed((end - first) * size + SLACK));
                with_word!(width, Word => layout.pack::<Word>(cast_slice(&values), &mut words));
            }
            if big_endian && size > 1 {
                words.chunks_exact_mut(size).for_each(<[u8]>::reverse);
            }
            out.copy_from_slice(&words[range.start * unit - first * size..][..out.len()]);
            Ok(())
        }))
    })
}

/// The values in little-endian `words`.
pub fn unpack_words(engine: &Engine, words: &Region, value: WordType, wide: WideWord) -> Result<Region> {
    let (size, width) = (wide.bytes(), value.storage.size());
    let (unpacked_size, layout) = (wide.lanes(value)? * width, WordLayout::new(value, wide, size));
    ensure!(words.len().is_multiple_of(size), "its {} bytes are no whole number of words of {size}", words.len());
    if layout.changes_nothing() {
        return Ok(words.clone());
    }
    let (count, spool) = (words.len() / size, Space::reserved_spool((words.len() / size * unpacked_size) as u64)?);
    engine.run(Pass::new(Phase::Spool, count, size.max(unpacked_size)), |range| {
        let own = words
            .visit(engine, range.start * size..range.end * size, |bytes| Ok(padded(bytes, bytes.len() + SLACK)))?;
        let mut values: Buffer = Buffer::new(range.len() * unpacked_size);
        with_word!(width, Word => layout.unpack::<Word>(&own, cast_slice_mut(&mut values)));
        spool.write((range.start * unpacked_size) as u64, &values)
    })?;
    spool.into_region()
}
