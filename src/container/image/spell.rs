//! Writing words as digits.

use crate::container::{Part, Piece};
use crate::kernel::with_word;
use crate::tensor::WideWord;

/// The digits of every byte, for digits of `8 / N` bits.
const fn digits_of_bytes<const N: usize>() -> [[u8; N]; 256] {
    let (mut all, mut index, bits) = ([[0; N]; 256], 0, 8 / N);
    while index < 256 * N {
        let (byte, place) = (index / N, index % N);
        all[byte][place] = b"0123456789abcdef"[byte >> (bits * (N - 1 - place)) & ((1 << bits) - 1)];
        index += 1;
    }
    all
}

static HEX: [[u8; 2]; 256] = digits_of_bytes();
static BINARY: [[u8; 8]; 256] = digits_of_bytes();

pub fn word_of(part: &Part) -> WideWord {
    part.words.as_ref().expect("a plan gives these formats words").0
}

/// One line of hex for each element.
pub fn elements(Piece { part, bytes, .. }: Piece, out: &mut Vec<u8>) {
    let word = part.word();
    let (start, line) = (out.len(), word.digits() + 1);
    let end = start + bytes.len() / word.storage.size() * line;
    // Each word is stored with all the digits that its storage has, and the next overwrites the surplus.
    out.resize(end + 16, 0);
    with_word!(word.storage.size(), Word => {
        const SIZE: usize = size_of::<Word>();
        for (index, &element) in bytes.as_chunks::<SIZE>().0.iter().enumerate() {
            let leading = (Word::from_le_bytes(element) & word.mask() as Word) << (4 * (2 * SIZE - word.digits()));
            let text = &mut out[start + index * line..][..2 * SIZE + 1];
            for (pair, byte) in text.as_chunks_mut().0.iter_mut().zip(leading.to_be_bytes()) {
                *pair = HEX[usize::from(byte)];
            }
            text[line - 1] = b'\n';
        }
    });
    out.truncate(end);
}

/// Spells big-endian words in digits of 1 or 4 `BITS`. A piece may start and end within a word. `begin` gets each word's
/// address, and `end` is told whether it was the last.
#[inline(always)]
pub fn words<const BITS: u32>(
    Piece { part, first, mut bytes }: Piece,
    out: &mut Vec<u8>,
    begin: impl Fn(usize, &mut Vec<u8>),
    end: impl Fn(bool) -> &'static str,
) {
    let digits = |byte: u8| -> &[u8] { if BITS == 4 { &HEX[usize::from(byte)] } else { &BINARY[usize::from(byte)] } };
    let (wide, size) = (word_of(part), word_of(part).bytes());
    let (mut address, mut place, last) = (first / size, first % size, (part.header.count() / size).saturating_sub(1));
    let unused_bits = 8 * size as u32 - wide.bits;
    while let Some((&leading, rest)) = bytes.split_first() {
        if place == 0 {
            begin(address, out);
        }
        // A word's first byte may have fewer digits. All are stored and then cut, which needs no loop.
        let surplus = if place == 0 { unused_bits / BITS } else { 0 };
        out.extend_from_slice(digits(leading << (surplus * BITS)));
        out.truncate(out.len() - surplus as usize);
        let own;
        (own, bytes) = rest.split_at(rest.len().min(size - place - 1));
        own.iter().for_each(|&byte| out.extend_from_slice(digits(byte)));
        if place + 1 + own.len() == size {
            out.extend_from_slice(end(address == last).as_bytes());
        }
        (address, place) = (address + 1, 0);
    }
}
