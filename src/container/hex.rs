//! Hexadecimal words, as Verilog's `$readmemh` reads and `$writememh` writes them.

use super::{Format, Piece, Reader, Sequence, WordForm, Writer, image};
use crate::engine::{Engine, Phase, Region, Space};
use crate::kernel::{pieces, with_word};
use crate::tensor::WordType;
use anyhow::{Result, anyhow, bail, ensure};

pub(super) static FORMAT: Format = Format {
    name: "hex",
    extensions: &["hex", "mem", "vmem"],
    keeps_order: false,
    holds_blocks: true,
    takes_small: |_| true,
    reader: Some(Reader::Headerless {
        read: |engine, text, expected| match expected.wide {
            Some(_) => image::read_listed(engine, &text, expected, 16),
            None => engine.timed(Phase::Spool, || read(engine, &text, expected.word)).map(Into::into),
        },
        is_decimal: false,
    }),
    writer: Some(Writer::Sequence(Sequence {
        spell: Some(
            |piece, out| if piece.part.words.is_some() { image::spell_hex(piece, out) } else { spell(piece, out) },
        ),
        size: |part| part.header.count().checked_mul(part.word().digits() + 1).filter(|_| part.words.is_none()),
        words: Some(WordForm::Digits { always: false }),
        ..Sequence::BARE
    })),
};

fn read(engine: &Engine, text: &Region, word: WordType) -> Result<Region> {
    let text = &super::text::in_utf8(text.clone())?;
    let spool = Space::spool(text.len().div_ceil(2) as u64 * word.storage.size() as u64)?;
    let mut scanner = Scanner { word, state: State::Word, value: 0, digits: 0, lost: 0, line: 1, words: 0 };
    let (mut words, mut written) = (Vec::new(), 0);
    for piece in pieces(0..text.len(), 1 << 20) {
        text.visit(engine, piece, |text| scanner.feed(text, &mut words))?;
        spool.write(written, &words)?;
        written += words.len() as u64;
        words.clear();
    }
    scanner.feed(b"\n", &mut words)?;
    ensure!(scanner.state == State::Word, "line {}: a /* comment is never closed", scanner.line - 1);
    spool.write(written, &words)?;
    spool.into_region()
}

/// One line per element.
fn spell(Piece { part, bytes, .. }: Piece, out: &mut Vec<u8>) {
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
                *pair = PAIRS[usize::from(byte)];
            }
            text[line - 1] = b'\n';
        }
    });
    out.truncate(end);
}

const PAIRS: [[u8; 2]; 256] = {
    let (mut pairs, mut byte) = ([[0; 2]; 256], 0);
    while byte < 256 {
        pairs[byte] = [b"0123456789abcdef"[byte >> 4], b"0123456789abcdef"[byte & 15]];
        byte += 1;
    }
    pairs
};

/// The value of each digit, and 16 for any other byte.
const DIGITS: [u8; 256] = {
    let (mut digits, mut byte) = ([16; 256], 0);
    while byte < 256 {
        if let Some(digit) = (byte as u8 as char).to_digit(16) {
            digits[byte] = digit as u8;
        }
        byte += 1;
    }
    digits
};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Word,
    /// Just after `0x`.
    Prefixed,
    Address,
    Slash,
    LineComment,
    BlockComment,
    BlockCommentStar,
}

/// Reads text that arrives in pieces.
struct Scanner {
    word: WordType,
    state: State,
    value: u64,
    digits: usize,
    /// Not 0 if the word has more digits than `value` has room for.
    lost: u64,
    line: u64,
    words: u64,
}

impl Scanner {
    /// Appends the words that `text` completes to `out`.
    fn feed(&mut self, mut text: &[u8], out: &mut Vec<u8>) -> Result<()> {
        while let Some((&byte, rest)) = text.split_first() {
            text = rest;
            let digit = DIGITS[usize::from(byte)];
            if digit < 16 && self.state == State::Prefixed {
                self.state = State::Word;
            }
            if digit < 16 && matches!(self.state, State::Word | State::Address) {
                self.lost |= self.value >> 60;
                (self.value, self.digits) = (self.value << 4 | u64::from(digit), self.digits + 1);
            } else {
                self.punctuation(byte, out).map_err(|error| anyhow!("line {}: {error}", self.line))?;
                self.line += u64::from(byte == b'\n');
                // The fast path takes sixteen lines at a time. Text in another layout would fail it every time, so it
                // is only tried once in sixteen lines, starting after the first.
                if byte == b'\n' && self.state == State::Word && self.line % 16 == 2 {
                    let size = self.word.storage.size();
                    text = with_word!(size, Word => self.whole_lines::<{ size_of::<Word>() }>(text, out));
                }
            }
        }
        Ok(())
    }

    /// Takes lines that are each one word of full width, as nearly all are, and returns what is left.
    fn whole_lines<'a, const SIZE: usize>(&mut self, mut text: &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
        const BATCH: usize = 16;
        let digits = self.word.digits();
        let line = digits + if text.get(digits) == Some(&b'\r') { 2 } else { 1 };
        while let Some((batch, rest)) = text.split_at_checked(BATCH * line) {
            let (mut words, mut all_digits, mut all_values, mut ended) = ([[0; SIZE]; BATCH], 0, 0, true);
            for (word, line) in words.iter_mut().zip(batch.chunks_exact(line)) {
                let mut value = 0;
                for &byte in line.iter().take(digits).take(2 * SIZE) {
                    value = value << 4 | u64::from(DIGITS[usize::from(byte)]);
                    all_digits |= DIGITS[usize::from(byte)];
                }
                ended &= (line[line.len() - 1] == b'\n') & (line[digits] == batch[digits]);
                all_values |= value;
                word.copy_from_slice(&self.word.extend(value).to_le_bytes()[..SIZE]);
            }
            if all_digits >= 16 || all_values > self.word.mask() || !ended {
                break;
            }
            out.extend_from_slice(words.as_flattened());
            (text, self.line, self.words) = (rest, self.line + BATCH as u64, self.words + BATCH as u64);
        }
        text
    }

    #[inline(always)]
    fn punctuation(&mut self, byte: u8, out: &mut Vec<u8>) -> Result<()> {
        self.state = match (self.state, byte) {
            (State::Word | State::Address, b'_') => self.state,
            (State::Word, b'x' | b'X') if (self.digits, self.value) == (1, 0) => {
                self.digits = 0;
                State::Prefixed
            }
            (State::Prefixed, _) => bail!("the digit 'x' has no value: the word is undriven"),
            (State::Word, b'#') => self.end_token(out).map(|()| State::LineComment)?,
            (State::Word | State::Address, b' ' | b'\t'..=b'\r' | b'/' | b',') => {
                self.end_token(out)?;
                if byte == b'/' { State::Slash } else { State::Word }
            }
            (State::Word, b'@') if self.digits == 0 => State::Address,
            (State::Word | State::Address, b'x' | b'X' | b'z' | b'Z') => {
                bail!("the digit '{}' has no value: the word is undriven", byte as char)
            }
            (State::Word, b'!') => bail!("the command that wrote it failed here, so it is incomplete"),
            (State::Word | State::Address, _) => bail!("'{}' is not a hexadecimal digit", byte.escape_ascii()),
            (State::Slash, b'/') => State::LineComment,
            (State::Slash, b'*') => State::BlockComment,
            (State::Slash, _) => bail!("a comment starts with // or /*"),
            (State::LineComment, b'\n' | b'\r') | (State::BlockCommentStar, b'/') => State::Word,
            (State::LineComment, _) => State::LineComment,
            (State::BlockComment | State::BlockCommentStar, b'*') => State::BlockCommentStar,
            (State::BlockComment | State::BlockCommentStar, _) => State::BlockComment,
        };
        Ok(())
    }

    #[inline(always)]
    fn end_token(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let (value, digits) = (std::mem::take(&mut self.value), std::mem::take(&mut self.digits));
        let WordType { storage, bits } = self.word;
        if self.state == State::Address {
            let consecutive = (1..=16).contains(&digits) && value == self.words;
            ensure!(
                consecutive,
                "the address @{value:x} is not the next one, @{:x}; dump the whole memory",
                self.words
            );
        } else if digits > 0 {
            // `printf` writes a negative value with ones up to the width of an int or a long.
            let extended = self.word.extend(value & self.word.mask());
            let is_extended =
                matches!(digits, 4 | 8 | 16) && value == extended & (u64::MAX >> (64 - 4 * digits.min(16)));
            let fits = std::mem::take(&mut self.lost) == 0 && (value <= self.word.mask() || is_extended);
            ensure!(
                fits,
                "the word {value:0width$x} is wider than {bits} bits; check --input-dtype",
                width = digits.min(16)
            );
            let len = out.len() + storage.size();
            out.extend(extended.to_le_bytes());
            out.truncate(len);
            self.words += 1;
        }
        Ok(())
    }
}
