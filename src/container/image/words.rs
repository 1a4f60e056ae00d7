//! From the digits of words, in any base and of any width, to the values in them.

use super::tokens::Tokens;
use crate::container::{Expected, Recovered};
use crate::engine::{CHUNK, Engine, Space};
use crate::kernel::with_word;
use anyhow::{Error, Result, anyhow, ensure};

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

/// The words that have been read so far.
pub struct Words {
    expected: Expected,
    pub bits: u32,
    /// The bytes that a word takes in the spool. One with a single value is stored as that value.
    pub size: usize,
    pub count: u64,
    /// The word at hand, 64 bits at a time from its low end.
    limbs: Vec<u64>,
    waiting: Vec<u8>,
    spool: Space,
}

fn no_digit(byte: u8, radix: u8) -> Error {
    match byte.to_ascii_lowercase() {
        b'x' | b'z' => anyhow!("the digit '{}' has no value: the word is undriven", byte as char),
        b'!' => anyhow!("the command that wrote it failed here, so it is incomplete"),
        _ => anyhow!("'{}' is not a digit of base {radix}", byte.escape_ascii()),
    }
}

impl Words {
    /// For no more words than `most`.
    pub fn new(expected: Expected, most: u64) -> Result<Self> {
        let Expected { word, wide } = expected;
        let (bits, size) = wide.map_or((word.bits, word.storage.size()), |wide| (wide.bits, wide.bytes()));
        let (limbs, spool) = (vec![0; bits.div_ceil(64) as usize], Space::spool(most.saturating_mul(size as u64))?);
        Ok(Self { expected, bits, size, count: 0, limbs, waiting: Vec::new(), spool })
    }

    /// Puts the number into the limbs. Returns how many digits it has, unless they have no room for it.
    #[inline]
    fn parse(&mut self, digits: &[u8], radix: u8) -> Result<Option<usize>> {
        let (mut count, mut lost) = (0, 0);
        self.limbs.fill(0);
        // Fifteen digits of any base fit a limb.
        for group in digits.chunks(15) {
            let (mut value, mut factor) = (0_u64, 1_u64);
            for &byte in group.iter().filter(|&&byte| byte != b'_') {
                let digit = Some(DIGITS[usize::from(byte)]).filter(|&digit| digit < radix);
                value = value * u64::from(radix) + u64::from(digit.ok_or_else(|| no_digit(byte, radix))?);
                (factor, count) = (factor * u64::from(radix), count + 1);
            }
            lost |= self.limbs.iter_mut().fold(value, |carry, limb| {
                let sum = u128::from(*limb) * u128::from(factor) + u128::from(carry);
                *limb = sum as u64;
                (sum >> 64) as u64
            });
        }
        Ok((lost == 0).then_some(count))
    }

    #[inline]
    pub fn push(&mut self, token: &[u8], radix: u8) -> Result<()> {
        let (is_negative, digits) = match token {
            [b'-', digits @ ..] if radix == 10 => (true, digits),
            [b'0', b'x' | b'X', digits @ ..] if radix == 16 && !digits.is_empty() => (false, digits),
            _ => (false, token),
        };
        let count = self.parse(digits, radix)?;
        ensure!(count != Some(0), "'{}' is no word", token.escape_ascii());
        let is_negative = is_negative && self.limbs.iter().any(|&limb| limb != 0);
        self.limbs.iter_mut().take_while(|_| is_negative).fold(true, |carry, limb| {
            let overflow;
            (*limb, overflow) = (!*limb).overflowing_add(carry.into());
            overflow
        });
        let (Expected { word, wide }, last) = (self.expected, self.limbs.len() - 1);
        let (top, mask) = (self.limbs[last], u64::MAX >> (self.bits.wrapping_neg() % 64));
        self.limbs[last] = if wide.is_some() { top & mask } else { word.extend(top & mask) };
        let fits = match count {
            None => false,
            Some(_) if is_negative => top | mask >> 1 == u64::MAX,
            // `printf` writes a negative value with ones up to the width of a short, an int or a long.
            Some(count @ (4 | 8 | 16)) if top > mask && radix == 16 => {
                top == self.limbs[last] & u64::MAX >> (64 - 4 * count)
            }
            Some(_) => top <= mask,
        };
        let option = if wide.is_some() { "--input-word" } else { "--input-dtype" };
        ensure!(
            fits,
            "the word {:.80} is wider than {} bits; check {option}",
            token.escape_ascii().to_string(),
            self.bits
        );
        let end = self.waiting.len() + self.size;
        self.limbs.iter().for_each(|limb| self.waiting.extend_from_slice(&limb.to_le_bytes()));
        self.waiting.truncate(end);
        self.count += 1;
        if end >= CHUNK / 4 { self.flush() } else { Ok(()) }
    }

    /// Takes the lines ahead that are each one value in hex of full width, as nearly all are. It is several times as
    /// fast as [`Words::push`], and leaves anything doubtful to that.
    pub fn take_plain_lines(&mut self, tokens: &mut Tokens) -> Result<()> {
        while self.expected.wide.is_none() {
            let text = tokens.ahead()?;
            let (len, lines) = with_word!(self.size, Word => self.plain_lines::<{ size_of::<Word>() }>(text));
            if lines == 0 {
                break;
            }
            tokens.pass(len, lines);
            self.count += lines as u64;
            self.flush()?;
        }
        Ok(())
    }

    /// `text` starts at the end of a line. Returns how many bytes and how many lines were taken.
    fn plain_lines<const SIZE: usize>(&mut self, text: &[u8]) -> (usize, usize) {
        const BATCH: usize = 16;
        let Some(ending) = [&b"\n"[..], b"\r\n"].into_iter().find(|ending| text.starts_with(ending)) else {
            return (0, 0);
        };
        let (word, mut lines) = (self.expected.word, 0);
        let line_len = ending.len() + word.digits();
        for batch in text[ending.len()..].chunks_exact(BATCH * line_len) {
            let (mut values, mut all_digits, mut all_values, mut ended) = ([[0; SIZE]; BATCH], 0, 0, true);
            for (out, line) in values.iter_mut().zip(batch.chunks_exact(line_len)) {
                let mut value = 0;
                for &byte in line.iter().take(word.digits()).take(2 * SIZE) {
                    value = value << 4 | u64::from(DIGITS[usize::from(byte)]);
                    all_digits |= DIGITS[usize::from(byte)];
                }
                ended &= (line[line_len - 1] == b'\n') & (line[word.digits()] == ending[0]);
                all_values |= value;
                out.copy_from_slice(&word.extend(value).to_le_bytes()[..SIZE]);
            }
            if all_digits >= 16 || all_values > word.mask() || !ended {
                break;
            }
            self.waiting.extend_from_slice(values.as_flattened());
            lines += BATCH;
        }
        (lines * line_len, lines)
    }

    fn flush(&mut self) -> Result<()> {
        self.spool.write(self.count * self.size as u64 - self.waiting.len() as u64, &self.waiting)?;
        self.waiting.clear();
        Ok(())
    }

    pub fn into_values(mut self, engine: &Engine) -> Result<Recovered> {
        self.flush()?;
        Recovered::of_words(engine, self.spool.into_region()?, self.expected)
    }
}
