//! Memory images with words of any width: Verilog's `$readmemb`, Xilinx's `.coe`, Intel's `.mif`, and wide hex.

use super::text::in_utf8;
use super::{Expected, Format, Margins, Part, Piece, Reader, Recovered, Sequence, WordForm, Writer};
use crate::encoding::unpack_words;
use crate::engine::{Engine, Region};
use crate::tensor::{WideWord, WordType};
use anyhow::{Context, Result, bail, ensure};
use fancy_regex::{Captures, Regex};
use std::io::Write;

const fn format(
    names: &'static [&'static str],
    name: &'static str,
    read: fn(&Engine, Region, Expected) -> Result<Recovered>,
    margins: fn(&Part, &str) -> Margins,
    spell: fn(Piece, &mut Vec<u8>),
) -> Format {
    let words = Some(WordForm::Digits { always: true });
    Format {
        name,
        extensions: names,
        keeps_order: false,
        holds_blocks: true,
        takes_small: |_| true,
        reader: Some(Reader::Headerless { read, is_decimal: false }),
        writer: Some(Writer::Sequence(Sequence {
            margins,
            spell: Some(spell),
            size: |_| None,
            words,
            ..Sequence::BARE
        })),
    }
}

pub(super) static BINARY: Format = format(
    &["memb"],
    "binary",
    |engine, text, expected| read_listed(engine, &text, expected, 2),
    |_, _| Margins::default(),
    |piece, out| spell(piece, 1, out, |_, _| {}, |_| "\n"),
);

pub(super) static COE: Format = format(
    &["coe"],
    "coe",
    read_coe,
    |_, _| Margins {
        before: b"memory_initialization_radix=16;\nmemory_initialization_vector=\n".into(),
        after: b";\n".into(),
    },
    |piece, out| spell(piece, 4, out, |_, _| {}, |is_last| if is_last { "" } else { ",\n" }),
);

pub(super) static MIF: Format = format(
    &["mif"],
    "mif",
    read_mif,
    |part, _| {
        let (width, depth) = (word_of(part).bits, part.header.count() / word_of(part).bytes());
        let before = format!("WIDTH={width};\nDEPTH={depth};\nADDRESS_RADIX=UNS;\nDATA_RADIX=HEX;\nCONTENT BEGIN\n");
        Margins { before: before.into(), after: b"END;\n".into() }
    },
    |piece, out| spell(piece, 4, out, |address, out| _ = write!(out, "{address} : "), |_| ";\n"),
);

/// The most bytes that one range of addresses may stand for.
const MAX_FILL: usize = 16 << 20;

fn word_of(part: &Part) -> WideWord {
    part.words.as_ref().expect("a plan gives these formats words").0
}

pub(super) fn spell_hex(piece: Piece, out: &mut Vec<u8>) {
    spell(piece, 4, out, |_, _| {}, |_| "\n");
}

/// Spells big-endian words in digits of `digit_bits`. A piece may start and end within a word.
fn spell(
    Piece { part, first, bytes }: Piece,
    digit_bits: u32,
    out: &mut Vec<u8>,
    begin: impl Fn(usize, &mut Vec<u8>),
    end: impl Fn(bool) -> &'static str,
) {
    let (wide, mut place) = (word_of(part), first % word_of(part).bytes());
    for (position, &byte) in (first..).zip(bytes) {
        if place == 0 {
            begin(position / wide.bytes(), out);
        }
        let bits = if place == 0 { (wide.bits - 1) % 8 + 1 } else { 8 };
        let digit =
            |index: u32| b"0123456789abcdef"[usize::from(byte >> (index * digit_bits)) & ((1 << digit_bits) - 1)];
        out.extend((0..bits.div_ceil(digit_bits)).rev().map(digit));
        place = if place + 1 == wide.bytes() { 0 } else { place + 1 };
        if place == 0 {
            out.extend(end(position + 1 == part.header.count()).bytes());
        }
    }
}

/// The values in little-endian words.
pub(super) fn values(engine: &Engine, words: &Region, value: WordType, wide: WideWord) -> Result<Recovered> {
    Ok(Recovered { padding: wide.lanes(value)? - 1, ..unpack_words(engine, words, value, wide)?.into() })
}

/// An image's text without its comments, and the words that have been found in it.
struct Image {
    text: String,
    wide: WideWord,
    words: Vec<u8>,
}

impl Image {
    /// What `comments` matches is blanked, so that everything else keeps its line.
    fn new(text: &Region, expected: Expected, comments: &str) -> Result<Self> {
        let text = String::from_utf8_lossy(&in_utf8(text.clone())?.start(usize::MAX)?).to_ascii_lowercase();
        let blank = |found: &Captures<str>| found[0].replace(|c: char| c != '\n', " ");
        let wide = expected.wide.unwrap_or(WideWord { bits: expected.word.bits, high_first: false });
        Ok(Self { text: Regex::new(comments)?.try_replacen(&text, 0, blank)?.into(), wide, words: Vec::new() })
    }

    /// Names the line of `token`, which is a part of the text.
    fn at(text: &str, token: &str) -> String {
        format!("line {}", text[..token.as_ptr().addr() - text.as_ptr().addr()].matches('\n').count() + 1)
    }

    fn push(words: &mut Vec<u8>, wide: WideWord, token: &str, radix: u32) -> Result<()> {
        let (digits, start) = (token.strip_prefix('-').filter(|_| radix == 10), words.len());
        let (negative, digits) =
            (digits.is_some(), digits.or(token.strip_prefix("0x").filter(|_| radix == 16)).unwrap_or(token));
        ensure!(!digits.trim_matches('_').is_empty(), "'{token}' is no word");
        words.resize(start + wide.bytes(), 0);
        let (word, mut lost) = (&mut words[start..], 0);
        for digit in digits.chars().filter(|&digit| digit != '_') {
            let value = digit.to_digit(radix).with_context(|| format!("'{digit}' is no digit of base {radix}"))?;
            lost |= word.iter_mut().fold(value, |carry, byte| {
                let sum = u32::from(*byte) * radix + carry;
                *byte = sum as u8;
                sum >> 8
            });
        }
        let top = u8::MAX >> (8 * wide.bytes() as u32 - wide.bits);
        ensure!(
            lost == 0 && word[word.len() - 1] <= top,
            "the word {token} is wider than {} bits; check --input-word",
            wide.bits
        );
        if negative {
            word.iter_mut().fold(true, |carry, byte| {
                let overflow;
                (*byte, overflow) = (!*byte).overflowing_add(carry.into());
                overflow
            });
        }
        Ok(())
    }

    /// Reads the words from `start` on, which may have addresses between them, up to `end`.
    fn read_list(&mut self, start: usize, end: usize, radix: u32) -> Result<()> {
        let Self { text, wide, words } = self;
        for token in text[start..end].split(|c: char| c.is_whitespace() || c == ',').filter(|token| !token.is_empty()) {
            let next = words.len() / wide.bytes();
            match token.strip_prefix('@') {
                Some(address) if usize::from_str_radix(address, 16) == Ok(next) => {}
                Some(_) => bail!(
                    "{}: the address {token} is not the next one, @{next:x}; dump the whole memory",
                    Self::at(text, token)
                ),
                None => Self::push(words, *wide, token, radix).with_context(|| Self::at(text, token))?,
            }
        }
        Ok(())
    }

    /// What is assigned to the first key that ends with `key`.
    fn setting(&self, key: &str) -> Option<&str> {
        let mut statements = self.text.split(';').filter_map(|statement| statement.split_once('='));
        statements.find(|(name, _)| name.trim().ends_with(key)).map(|(_, value)| value.trim())
    }

    fn finish(self, engine: &Engine, expected: Expected) -> Result<Recovered> {
        values(engine, &self.words.into(), expected.word, self.wide)
    }
}

/// What `$readmemh` or `$readmemb` takes.
pub(super) fn read_listed(engine: &Engine, text: &Region, expected: Expected, radix: u32) -> Result<Recovered> {
    let mut image = Image::new(text, expected, r"(//|#)[^\r\n]*|/\*(?s:.)*?\*/")?;
    image.read_list(0, image.text.len(), radix)?;
    image.finish(engine, expected)
}

fn read_coe(engine: &Engine, text: Region, expected: Expected) -> Result<Recovered> {
    // A semicolon ends a statement, and the rest of its line is a comment.
    let mut image = Image::new(&text, expected, r"(?<=;)[^\r\n=]*(?=[\r\n]|$)|(?m:^)[ \t]*;[^\r\n]*[a-z][^\r\n]*")?;
    let radix = image.setting("radix").and_then(|radix| radix.parse().ok()).filter(|radix| [2, 10, 16].contains(radix));
    let list =
        image.setting("_vector").or(image.setting("coefdata")).context("memory_initialization_vector is missing")?;
    let start = list.as_ptr().addr() - image.text.as_ptr().addr();
    let end = start + list.len();
    ensure!(image.text[end..].contains(';'), "its list of words does not end with a semicolon, so it may be truncated");
    image.read_list(start, end, radix.context("memory_initialization_radix must be 2, 10 or 16")?)?;
    image.finish(engine, expected)
}

fn read_mif(engine: &Engine, text: Region, expected: Expected) -> Result<Recovered> {
    let mut image = Image::new(&text, expected, r"--[^\r\n]*|%[^%]*%")?;
    let number = |key: &str| {
        image
            .setting(key)
            .and_then(|value| value.parse::<usize>().ok())
            .with_context(|| format!("its {key} is missing"))
    };
    let radix = |key: &str| {
        let known = [("bin", 2), ("oct", 8), ("dec", 10), ("uns", 10), ("hex", 16)];
        known
            .iter()
            .find(|(name, _)| *name == image.setting(key).unwrap_or("hex"))
            .map(|known| known.1)
            .with_context(|| format!("its {key} is unknown"))
    };
    let (width, depth, address_radix, data_radix) =
        (number("width")?, number("depth")?, radix("address_radix")?, radix("data_radix")?);
    ensure!(
        width == image.wide.bits as usize,
        "its words have {width} bits, and not {}; check --input-word",
        image.wide.bits
    );
    let Image { text, wide, words } = &mut image;
    let content = text
        .split_once("begin")
        .and_then(|(_, rest)| rest.rsplit_once("end"))
        .context("it has no CONTENT BEGIN with an END")?
        .0;
    for statement in content.split(';').map(str::trim).filter(|statement| !statement.is_empty()) {
        let mut read = || {
            let (addresses, data) = statement.split_once(':').context("expected ADDRESS : WORD")?;
            let (first, last) = addresses
                .trim_matches(['[', ']', ' ', '\t'])
                .split_once("..")
                .map_or((addresses, None), |(first, last)| (first, Some(last)));
            let (start, address) = (words.len(), |text: &str| usize::from_str_radix(text.trim(), address_radix));
            ensure!(
                address(first)? == start / wide.bytes(),
                "the address {} is not the next one; list the words in order",
                first.trim()
            );
            data.split_whitespace().try_for_each(|token| Image::push(words, *wide, token, data_radix))?;
            let (given, end) = (
                words.len(),
                last.map(address).transpose()?.map(|last| last.saturating_add(1).saturating_mul(wide.bytes())),
            );
            ensure!(
                end.is_none_or(|end| given > start && (given..=start + MAX_FILL).contains(&end)),
                "the range is empty, or over 16 MiB"
            );
            (given..end.unwrap_or(given)).for_each(|at| words.push(words[at - (given - start)]));
            Ok(())
        };
        read().with_context(|| Image::at(text, statement))?;
    }
    ensure!(words.len() / wide.bytes() == depth, "it has {} words, but a DEPTH of {depth}", words.len() / wide.bytes());
    image.finish(engine, expected)
}
