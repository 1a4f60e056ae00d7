//! NumPy's `.npy`: one array, or several in a row. npyz parses the header, behind a guard that bounds its work.

use super::{Contents, Entry, Format, Margins, Reader, Sequence, Writer};
use crate::engine::{Array, Data, Engine, Region, truncated};
use crate::tensor::{Class, DType, Header, Order, SmallFloat};
use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use npyz::{Endianness, NpyHeader, TypeChar};
use std::{collections::HashMap, fmt, io::Read};

pub(super) static FORMAT: Format = Format {
    name: "npy",
    extensions: &["npy"],
    keeps_order: true,
    holds_blocks: false,
    takes_small: |_| false,
    reader: Some(Reader::Arrays {
        recognizes: |start| start.starts_with(MAGIC),
        take_header: |stream| {
            let bytes = take_header(stream)?;
            Parser::default().parse(&bytes).map(|Parsed { header, big_endian }| (bytes, header, big_endian))
        },
        read,
    }),
    writer: Some(Writer::Sequence(Sequence {
        margins: |part, _| Margins { before: write_header(&part.header), after: Vec::new() },
        ..Sequence::BARE
    })),
};

const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER: usize = 1 << 20;
const MAX_DEPTH: usize = 6;
/// Room for 64 long dimensions, once the padding is gone.
const MAX_DICTIONARY: usize = 4096;

#[derive(Clone, Debug)]
pub struct Parsed {
    pub header: Header,
    pub big_endian: bool,
}

/// Parses headers. It remembers them, because the thousands of arrays in one file mostly share a few.
#[derive(Default)]
pub struct Parser(HashMap<Vec<u8>, Parsed>);

impl Parser {
    /// `bytes` is what [`take_header`] returned.
    pub fn parse(&mut self, bytes: &[u8]) -> Result<Parsed> {
        if let Some(parsed) = self.0.get(bytes) {
            return Ok(parsed.clone());
        }
        let parsed = parse_dictionary(&bytes[prefix_len(bytes[6])..])?;
        self.0.insert(bytes.to_vec(), parsed.clone());
        Ok(parsed)
    }
}

/// The arrays are numbered from `first`.
fn read(engine: &Engine, region: &Region, label: &str, first: usize) -> Result<Contents> {
    let (mut entries, mut parser, mut rest) = (Vec::new(), Parser::default(), region.clone());
    while rest.start(MAGIC.len())? == MAGIC {
        let Parsed { header, big_endian } = parser.parse(&take_header(&mut rest)?)?;
        if rest.len() < header.bytes() {
            return Err(truncated(&header, rest.len()));
        }
        rest.release(engine, 0..0)?;
        let (name, elements) = (format!("arr_{}", first + entries.len()), rest.slice(0..header.bytes()));
        let label = if first + entries.len() == 0 { label.to_owned() } else { format!("{label}: {name}") };
        rest = rest.slice(header.bytes()..rest.len());
        entries.push(Entry::new(name, Array::from(Data::new(header, label.into(), elements, big_endian))));
    }
    Ok(Contents { entries, trailer: Some(rest).filter(|rest| !rest.is_empty()), ..Contents::default() })
}

fn prefix_len(version: u8) -> usize {
    if version == 1 { 10 } else { 12 }
}

/// Reads all that comes before the data, and no more.
pub fn take_header(mut reader: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(128);
    let mut extend = |bytes: &mut Vec<u8>, len: usize| -> Result<()> {
        reader.by_ref().take((len - bytes.len()) as u64).read_to_end(bytes)?;
        ensure!(bytes.len() == len, "the .npy header is truncated: expected {len} bytes, found {}", bytes.len());
        Ok(())
    };
    extend(&mut bytes, 8)?;
    ensure!(bytes.starts_with(MAGIC), "this is not a .npy array");
    let version = bytes[6];
    ensure!((1..=3).contains(&version), ".npy version {version} is unknown; expected 1 to 3");
    extend(&mut bytes, prefix_len(version))?;
    let len = bytes[8..].iter().rev().fold(0, |len, &byte| len << 8 | usize::from(byte));
    ensure!(len <= MAX_HEADER, "the .npy header claims {len} bytes, over the limit of 1 MiB; the file is damaged");
    extend(&mut bytes, prefix_len(version) + len)?;
    Ok(bytes)
}

/// The error for a sound array of a type that we do not compute on.
#[derive(Debug)]
pub struct Unsupported(String);

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} arrays are not supported; save an array of floats, integers or bools", self.0)
    }
}

fn refused(kind: &str) -> Error {
    Error::msg(Unsupported(kind.into()))
}

fn parse_dictionary(text: &[u8]) -> Result<Parsed> {
    let mut dictionary = guard(text)?;
    // npyz knows fewer spellings of a type than NumPy: not `f4`, `=f4` or Python 2's `|O8`.
    let mut small = SmallFloat::Unnamed;
    if let Some(at) = descr_value(&dictionary).map(|quote| quote + 1) {
        match dictionary[at..] {
            // This is how ml_dtypes saves its one 8-bit float that has a name of its own.
            [b'<' | b'|', b'f', b'1', b'\'' | b'"', ..] => (small, dictionary[at + 1]) = (SmallFloat::E5M2, b'V'),
            [b'|', b'O', ..] => return Err(refused("object (pickled)")),
            [b'<' | b'>' | b'=', b'M' | b'm', b'8', ..] => return Err(refused("date and time")),
            [b'|' | b'=', ..] => dictionary[at] = b'<',
            [b'a'..=b'z' | b'A'..=b'Z', ..] => dictionary.insert(at, b'<'),
            _ => {}
        }
    }
    let framed = [MAGIC, &[1, 0], &(dictionary.len() as u16).to_le_bytes(), &dictionary].concat();
    let parsed = NpyHeader::from_reader(&framed[..]).map_err(|error| {
        // A type that npyz has never heard of is no damage.
        let descr =
            descr_value(&dictionary).and_then(|at| dictionary[at + 1..].split(|byte| b"'\"".contains(byte)).next());
        match descr.and_then(|descr| str::from_utf8(descr).ok()).filter(|descr| descr.parse::<npyz::TypeStr>().is_err())
        {
            Some(descr) if descr.starts_with(['<', '>']) => refused(&format!("'{descr}'")),
            _ => anyhow!("the .npy header is damaged: {}", error.to_string().lines().next().unwrap_or_default()),
        }
    })?;
    let npyz::DType::Plain(descr) = parsed.dtype() else { return Err(refused("record")) };
    let size = descr.size_field() as usize;
    let dtype = match descr.type_char() {
        TypeChar::Bool => DType::of(Class::Bool, size),
        TypeChar::Int => DType::of(Class::Signed, size),
        TypeChar::Uint => DType::of(Class::Unsigned, size),
        TypeChar::Float => DType::of(Class::Float, size),
        TypeChar::RawData if size == 1 => Some(DType::Small(small)),
        TypeChar::RawData => (size == 2).then_some(DType::BF16),
        TypeChar::Complex => return Err(refused("complex")),
        TypeChar::TimeDelta | TypeChar::DateTime => return Err(refused("date and time")),
        TypeChar::Object => return Err(refused("object (pickled)")),
        _ => return Err(refused("string")),
    };
    let dtype = dtype.ok_or_else(|| refused(&format!("'{descr}'")))?;
    let shape = parsed.shape().iter().map(|&len| usize::try_from(len)).collect::<Result<_, _>>();
    let order = if parsed.order() == npyz::Order::C { Order::C } else { Order::Fortran };
    let header = Header::new(dtype, shape.context("the shape is too large")?, order)?;
    Ok(Parsed { header, big_endian: descr.endianness() == Endianness::Big && size > 1 })
}

/// Where the value of `descr` starts in a dictionary without spaces.
fn descr_value(dictionary: &[u8]) -> Option<usize> {
    dictionary.windows(8).position(|text| text.starts_with(b"descr") && text[6] == b':').map(|key| key + 7)
}

/// Returns the dictionary in a form that is safe to give to npyz, which takes exponential time in bracket
/// depth, lets the shape's product overflow, and rejects Python 2's `3L` and `u''`.
fn guard(text: &[u8]) -> Result<Vec<u8>> {
    let mut clean = Vec::with_capacity(128);
    let (mut quote, mut depth, mut deepest) = (None, 0_usize, 0);
    // The product of the numbers so far, and the one being read. `None` once either overflows.
    let mut sizes = Some((1_u64, 0_u64));
    let mut stray = None;
    for (at, &byte) in text.iter().enumerate() {
        let previous = clean.last().copied().unwrap_or(b' ');
        if quote.is_none() && !byte.is_ascii_digit() {
            sizes = sizes.and_then(|(product, number)| Some((product.checked_mul(number.max(1))?, 0)));
        }
        match (quote, byte) {
            (Some(open), _) if byte == open => quote = None,
            (Some(_), b'\\') => stray = Some(byte),
            (Some(_), _) => {}
            (_, b'\'' | b'"') => quote = Some(byte),
            (_, b'{' | b'(' | b'[') => (depth, deepest) = (depth + 1, deepest.max(depth + 1)),
            (_, b'}' | b')' | b']') => depth = depth.saturating_sub(1),
            (_, b'0'..=b'9') => {
                let digit = u64::from(byte - b'0');
                sizes =
                    sizes.and_then(|(product, number)| Some((product, number.checked_mul(10)?.checked_add(digit)?)));
            }
            (_, b'L') if previous.is_ascii_digit() && !text.get(at + 1).is_some_and(u8::is_ascii_digit) => continue,
            (_, b'u') if matches!(text.get(at + 1), Some(b'\'' | b'"')) => continue,
            (_, b' ' | b'\t' | b'\r' | b'\n' | 0) => {
                clean.extend(previous.is_ascii_alphanumeric().then_some(b' '));
                continue;
            }
            _ if b",:TrueFals".contains(&byte) => {}
            _ => stray = Some(byte),
        }
        clean.push(byte);
    }
    if descr_value(&clean).is_some_and(|at| clean[at..].starts_with(b"[(")) {
        return Err(refused("record"));
    }
    ensure!(deepest <= MAX_DEPTH, "the .npy header nests brackets {deepest} deep, over the limit of {MAX_DEPTH}");
    if descr_value(&clean).is_some_and(|at| clean[at] == b'[') {
        return Err(refused("record"));
    }
    if let Some(byte) = stray {
        bail!("the .npy header is damaged: it has a stray '{}'", byte.escape_ascii());
    }
    ensure!(sizes.is_some(), "the shape in the .npy header is too large");
    ensure!(deepest <= 2 && clean.len() <= MAX_DICTIONARY, "the .npy header does not describe a plain array");
    Ok(clean)
}

/// The bytes that `np.save` writes before the data.
pub fn write_header(header: &Header) -> Vec<u8> {
    let kind = match header.dtype.as_bits().class() {
        _ if header.dtype == DType::BF16 => 'V',
        Class::Bool => 'b',
        Class::Signed => 'i',
        Class::Unsigned => 'u',
        Class::Float => 'f',
    };
    let size = header.dtype.size();
    let endian = if size == 1 { '|' } else { '<' };
    let fortran = if header.order() == Order::Fortran { "True" } else { "False" };
    let lens: Vec<String> = header.shape().iter().map(usize::to_string).collect();
    let shape = lens.join(", ") + if lens.len() == 1 { "," } else { "" };
    let text = format!("{{'descr': '{endian}{kind}{size}', 'fortran_order': {fortran}, 'shape': ({shape}), }}");
    // NumPy leaves room for the slowest axis to grow to 21 digits, and then pads by at least one space.
    let spare = header.disk_shape().first().map_or(0, |len| 21 - len.to_string().len());
    let total = (10 + text.len() + spare + 2).next_multiple_of(64);
    let mut bytes = [MAGIC, &[1, 0], &(total as u16 - 10).to_le_bytes(), text.as_bytes()].concat();
    bytes.resize(total - 1, b' ');
    bytes.push(b'\n');
    bytes
}
