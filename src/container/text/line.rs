//! One line of decimal text: its cells, and what stands between them.

use crate::kernel::scalar::to_f32_sticky;
use crate::tensor::{DType, WordType};

/// Why a line is no row of numbers.
#[derive(Clone, PartialEq)]
pub enum Fault {
    Word(String),
    Misfit(String),
    EmptyCell,
    /// It has a comma that may be a decimal point or group thousands, or may part two numbers.
    Comma,
    /// It has a number alone in parentheses, which is how accountants write a negative one.
    Parentheses,
}

#[derive(Clone, Copy, Default)]
pub struct LineCounts {
    pub cells: usize,
    /// Whether it starts or ends with a separator, and so may have an empty cell there.
    pub is_open: bool,
    pub has_point: bool,
    pub has_decimal_comma: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum ByteClass {
    Cell,
    Space,
    Tab,
    Bracket,
    Quote,
    Separator,
    Comment,
    End,
}

pub struct LineParser {
    classes: [ByteClass; 256],
    word: WordType,
    /// The least and the greatest value, of integers.
    limits: Option<(i128, i128)>,
    /// With semicolons between cells, a comma is a decimal point.
    semicolons: bool,
}

/// The integer of up to seven digits that `text` starts with, and its length. All its bytes are taken at once, because
/// a branch on the sign or on each digit would be mispredicted for most numbers.
#[inline(always)]
fn short_integer(text: &[u8]) -> Option<(i64, usize)> {
    const EACH_BYTE: u64 = u64::MAX / 255;
    let sign = usize::from(text[0] == b'-');
    let digits = u64::from_le_bytes(*text[sign..].first_chunk()?) ^ (EACH_BYTE * u64::from(b'0'));
    let above_nine = (digits.wrapping_add(EACH_BYTE * (128 - 10)) | digits) & (EACH_BYTE * 128);
    let count = above_nine.trailing_zeros() / 8;
    if !(1..8).contains(&count) || matches!(text[sign + count as usize], b'.' | b'e' | b'E') {
        return None;
    }
    // Neighbours are joined into numbers of two digits, of four, and of eight.
    let digits = digits << (64 - 8 * count);
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    let size = (fours as u32 * 10_000 + (fours >> 32) as u32) as i64;
    Some((size * (1 - 2 * sign as i64), sign + count as usize))
}

/// The integer that `text` starts with, in any notation, and its length. It is `None` for a number that is no integer.
fn any_integer(text: &[u8]) -> Option<(Option<i128>, usize)> {
    let sign = usize::from(matches!(text[0], b'-' | b'+'));
    let len = sign + text[sign..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    if len > sign && !matches!(text.get(len), Some(b'.' | b'e' | b'E')) {
        return Some((str::from_utf8(&text[..len]).ok()?.parse().ok(), len));
    }
    let (real, len): (f64, usize) = fast_float2::parse_partial(text).ok()?;
    Some(((real.fract() == 0.0 && real.abs() < 9e15).then_some(real as i128), len))
}

impl LineParser {
    pub fn new(word: WordType, semicolons: bool) -> Self {
        let classes = std::array::from_fn(|byte| match byte as u8 {
            b' ' | 0 | 0x0b | 0x0c | 0x1a => ByteClass::Space,
            b'\t' => ByteClass::Tab,
            b'[' | b']' | b'(' | b')' | b'{' | b'}' => ByteClass::Bracket,
            b'"' | b'\'' => ByteClass::Quote,
            b',' if semicolons => ByteClass::Cell,
            b',' | b';' => ByteClass::Separator,
            b'#' | b'/' => ByteClass::Comment,
            b'\n' | b'\r' => ByteClass::End,
            _ => ByteClass::Cell,
        });
        let of_code = word.code_type().map(|code| code.range(false)).map(|(lo, hi)| (lo.into(), hi.into()));
        let limits = (!word.storage.is_float()).then(|| of_code.unwrap_or_else(|| word.storage.limits()));
        Self { classes, word, limits, semicolons }
    }

    /// What [`LineParser::parse`] appends for each number. Floats that are narrower are made from these later.
    pub fn dtype(&self) -> DType {
        let storage = self.word.storage;
        if storage.is_float() && storage != DType::F64 { DType::F32 } else { storage }
    }

    fn cell<'a>(&self, text: &'a [u8]) -> &'a [u8] {
        &text[..text.iter().position(|&byte| self.classes[usize::from(byte)] != ByteClass::Cell).unwrap_or(text.len())]
    }

    /// Appends the number that `text` starts with, and returns its length and whether the type holds it.
    #[inline(always)]
    fn number(&self, text: &[u8], out: &mut Vec<u8>) -> Option<(usize, bool)> {
        let is_infinity = |len: usize| !text[len - 1].is_ascii_digit() && text[len - 1] != b'.';
        let Some((lo, hi)) = self.limits else {
            if self.word.storage == DType::F32 {
                let (value, len): (f32, usize) = fast_float2::parse_partial(text).ok()?;
                out.extend_from_slice(&value.to_le_bytes());
                return Some((len, value.is_finite() || is_infinity(len)));
            }
            let (value, len): (f64, usize) = fast_float2::parse_partial(text).ok()?;
            match self.word.storage {
                DType::F64 => out.extend_from_slice(&value.to_le_bytes()),
                _ => out.extend_from_slice(&to_f32_sticky(value).to_le_bytes()),
            }
            return Some((len, value.is_finite() || is_infinity(len)));
        };
        let (value, len) = match short_integer(text) {
            Some((value, len)) => (Some(value.into()), len),
            None => any_integer(text)?,
        };
        let end = out.len() + self.word.storage.size();
        out.extend_from_slice(&(value.unwrap_or(0) as u64).to_le_bytes());
        out.truncate(end);
        Some((len, value.is_some_and(|value| (lo..=hi).contains(&value))))
    }

    /// Appends the cell that `text` starts with, and returns its length.
    #[inline(always)]
    fn take_cell(&self, text: &[u8], row: &mut LineCounts, out: &mut Vec<u8>) -> Result<usize, Fault> {
        let shown = || String::from_utf8_lossy(self.cell(text)).chars().take(40).collect();
        let found = if self.semicolons {
            let cell = self.cell(text);
            (row.has_point, row.has_decimal_comma) =
                (row.has_point | cell.contains(&b'.'), row.has_decimal_comma | cell.contains(&b','));
            self.number(&Vec::from_iter(cell.iter().map(|&byte| if byte == b',' { b'.' } else { byte })), out)
        } else {
            self.number(text, out)
        };
        let (len, fits) = found.ok_or_else(|| Fault::Word(shown()))?;
        match self.cell(&text[len..]) {
            // C writes a float with an f.
            rest @ ([] | [b'f']) if fits => Ok(len + rest.len()),
            [] => Err(Fault::Misfit(shown())),
            _ => Err(Fault::Word(shown())),
        }
    }

    /// Appends the numbers of the line that `text` starts with, and returns how long it is without its end. A line that
    /// is `continued` began in an earlier piece.
    pub fn parse(&self, text: &[u8], continued: bool, out: &mut Vec<u8>) -> Result<(LineCounts, usize), Fault> {
        let (mut row, mut at) = (LineCounts::default(), 0);
        // What has come since the last cell, and what has parted cells so far.
        let (mut separators, mut tabs, mut bracket, mut quoted) = (0, 0, false, false);
        let (mut by_space, mut by_tight_comma) = (false, false);
        while let Some(&byte) = text.get(at) {
            match self.classes[usize::from(byte)] {
                ByteClass::Cell => {
                    let allowed = usize::from(row.cells > 0 || continued || bracket);
                    if separators > allowed || (tabs > 1 && row.cells > 0) {
                        return Err(Fault::EmptyCell);
                    }
                    if row.cells > 0 {
                        by_space |= separators == 0 && !bracket;
                        by_tight_comma |= text[at - 1] == b',';
                    }
                    row.is_open |= row.cells == 0 && tabs > 0;
                    let may_be_negated = bracket && text[at - 1] == b'(' && byte != b'-';
                    at += self.take_cell(&text[at..], &mut row, out)?;
                    if may_be_negated && text.get(at) == Some(&b')') {
                        return Err(Fault::Parentheses);
                    }
                    (row.cells, separators, tabs, bracket) = (row.cells + 1, 0, 0, false);
                    continue;
                }
                ByteClass::Separator if quoted && byte == b',' && row.cells > 0 => return Err(Fault::Comma),
                // A statement of C ends with a semicolon, and a row of a nested list with a bracket and a comma.
                ByteClass::Separator => separators = if bracket { 1 } else { separators + 1 },
                ByteClass::Tab => tabs += 1,
                ByteClass::Bracket => bracket = true,
                ByteClass::Quote => quoted = !quoted,
                ByteClass::Space => {}
                ByteClass::Comment if byte == b'/' && text.get(at + 1) != Some(&b'/') => {
                    return Err(Fault::Word("/".into()));
                }
                // A spreadsheet writes its errors so, as in #N/A.
                ByteClass::Comment if byte == b'#' && text.get(at + 1).is_some_and(u8::is_ascii_uppercase) => {
                    return Err(Fault::Word(format!("#{}", String::from_utf8_lossy(self.cell(&text[at + 1..])))));
                }
                ByteClass::Comment => at += line_len(&text[at..]) - 1,
                ByteClass::End => break,
            }
            at += 1;
        }
        row.is_open |= separators + tabs > 0 && !bracket;
        match () {
            () if separators > 1 && row.cells > 0 => Err(Fault::EmptyCell),
            () if by_space && by_tight_comma => Err(Fault::Comma),
            () => Ok((row, at)),
        }
    }

    /// How many of a line's cells are numbers, and how many are words.
    pub fn census(&self, line: &[u8]) -> (usize, usize) {
        let cells =
            line.split(|&byte| self.classes[usize::from(byte)] != ByteClass::Cell).filter(|cell| !cell.is_empty());
        let (numbers, words): (Vec<_>, Vec<_>) = cells.partition(|cell| {
            !matches!(self.take_cell(cell, &mut LineCounts::default(), &mut Vec::new()), Err(Fault::Word(_)))
        });
        (numbers.len(), words.len())
    }

    /// How many of the fields between a line's separators or tabs are one number, and how many are other text.
    pub fn field_census(&self, line: &[u8]) -> (usize, usize) {
        let fields =
            line.split(|&byte| matches!(self.classes[usize::from(byte)], ByteClass::Separator | ByteClass::Tab));
        let (numbers, others): (Vec<_>, Vec<_>) =
            fields.filter(|field| !field.trim_ascii().is_empty()).partition(|field| self.census(field) == (1, 0));
        (numbers.len(), others.len())
    }
}

pub fn line_len(text: &[u8]) -> usize {
    text.iter().position(|byte| matches!(byte, b'\n' | b'\r')).unwrap_or(text.len())
}
