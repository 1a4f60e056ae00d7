//! The types that codes can have: integers, small floats, and small floats in blocks under a small scale.

use super::SmallFloat::{self, *};
use super::{Class, DType};
use anyhow::{Context, Error, Result, ensure};
use std::{fmt, num::NonZeroUsize, str::FromStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CodeType {
    bits: u32,
    signed: bool,
    pub float: Option<SmallFloat>,
    /// The type of the scales of a block format.
    pub scale: Option<SmallFloat>,
}

const EXPECTED: &str = "codes are int2 to int32, uint2 to uint16, fp8, e4m3, e5m2, e4m3fnuz, e5m2fnuz, e2m3, e3m2, fp4, \
    mxfp4, mxfp6, mxfp8 or nvfp4";

/// Each with the type of its elements, and that of its scales.
const BLOCK_FORMATS: [(&str, SmallFloat, SmallFloat); 6] = [
    ("mxfp4", E2M1, E8M0),
    ("mxfp6", E2M3, E8M0),
    ("mxfp6_e3m2", E3M2, E8M0),
    ("mxfp8", E4M3, E8M0),
    ("mxfp8_e5m2", E5M2, E8M0),
    ("nvfp4", E2M1, E4M3),
];

impl CodeType {
    pub const INT8: Self = Self { bits: 8, signed: true, float: None, scale: None };
    pub const UINT8: Self = Self { signed: false, ..Self::INT8 };
    pub const INT4: Self = Self { bits: 4, ..Self::INT8 };
    pub const FP8: Self = Self::of_float(E4M3, None);
    pub const MXFP4: Self = Self::of_float(E2M1, Some(E8M0));
    pub const NVFP4: Self = Self::of_float(E2M1, Some(E4M3));

    pub const fn of_float(float: SmallFloat, scale: Option<SmallFloat>) -> Self {
        Self { bits: float.facts().bits, signed: true, float: Some(float), scale }
    }

    /// The values that share a scale, in a block format.
    pub fn block(self) -> Option<NonZeroUsize> {
        NonZeroUsize::new(if self.scale? == E8M0 { 32 } else { 16 })
    }

    pub fn new(bits: u32, signed: bool) -> Result<Self> {
        ensure!((2..=if signed { 32 } else { 16 }).contains(&bits), EXPECTED);
        Ok(Self { bits, signed, ..Self::INT8 })
    }

    /// The code type that fills `storage`, if there is one.
    pub fn filling(storage: DType) -> Option<Self> {
        let integer = Self::new(8 * storage.size() as u32, storage.class() == Class::Signed).ok();
        integer.filter(|_| storage.is_integer()).or(storage.small().map(|float| Self::of_float(float, None)))
    }

    pub fn bits(self) -> u32 {
        self.bits
    }

    pub fn is_signed(self) -> bool {
        self.signed
    }

    /// Floats and wider integers always have a zero point of 0.
    pub fn has_zero_point(self) -> bool {
        self.bits <= 16 && self.float.is_none()
    }

    /// The least and the greatest code, of an integer type.
    pub fn range(self, narrow: bool) -> (i32, i32) {
        let hi = ((1_i64 << (self.bits - u32::from(self.signed))) - 1) as i32;
        (if self.signed { -hi - 1 } else { 0 } + i32::from(narrow), hi)
    }

    pub fn storage(self) -> DType {
        if let Some(float) = self.float {
            return DType::Small(float);
        }
        let class = if self.signed { Class::Signed } else { Class::Unsigned };
        DType::of(class, self.bits.div_ceil(8).next_power_of_two() as usize).expect("codes have at most 32 bits")
    }
}

impl FromStr for CodeType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.to_ascii_lowercase();
        let format =
            BLOCK_FORMATS.iter().find(|format| format.0 == text).map(|&(_, float, scale)| (float, Some(scale)));
        if let Some((float, scale)) = format.or(SmallFloat::parse(&text).map(|float| (float, None))) {
            return Ok(Self::of_float(float, scale));
        }
        let (kind, bits) = text.split_at(text.find(|c: char| c.is_ascii_digit()).context(EXPECTED)?);
        ensure!(["int", "i", "uint", "u"].contains(&kind), EXPECTED);
        Self::new(bits.parse().ok().context(EXPECTED)?, kind.starts_with('i'))
    }
}

impl fmt::Display for CodeType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let format = BLOCK_FORMATS.iter().find(|format| (Some(format.1), Some(format.2)) == (self.float, self.scale));
        match format.map(|format| format.0).or(self.float.map(|float| float.facts().name)) {
            Some(name) => f.write_str(name),
            None => write!(f, "{}int{}", if self.signed { "" } else { "u" }, self.bits),
        }
    }
}

/// The type of a word, which may use fewer bits than its storage has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WordType {
    pub storage: DType,
    pub bits: u32,
}

/// A memory's word, which holds as many values in a row as fit. Any bits that are left over are the highest, and 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WideWord {
    pub bits: u32,
    /// Whether the first value has the highest bits, and not the lowest.
    pub high_first: bool,
}

impl WideWord {
    pub fn bytes(self) -> usize {
        self.bits.div_ceil(8) as usize
    }

    pub fn lanes(self, value: WordType) -> Result<usize> {
        ensure!(self.bits >= value.bits, "a word of {} bits has no room for a value of {}", self.bits, value.bits);
        Ok((self.bits / value.bits) as usize)
    }
}

impl From<CodeType> for WordType {
    fn from(code: CodeType) -> Self {
        Self { storage: code.storage(), bits: code.bits() }
    }
}

impl WordType {
    pub fn filling(storage: DType) -> Self {
        let bits = match storage {
            DType::Bool => 1,
            DType::Small(float) => float.facts().bits,
            _ => 8 * storage.size() as u32,
        };
        Self { storage, bits }
    }

    pub fn code_type(self) -> Option<CodeType> {
        CodeType::filling(self.storage).and_then(|code| match code.float {
            Some(_) => Some(code),
            None => CodeType::new(self.bits, code.is_signed()).ok(),
        })
    }

    pub fn digits(self) -> usize {
        self.bits.div_ceil(4) as usize
    }

    /// Copies a signed word's top bit upwards.
    #[inline(always)]
    pub fn extend(self, value: u64) -> u64 {
        let sign = u64::from(self.storage.class() == Class::Signed) << (self.bits - 1);
        (value ^ sign).wrapping_sub(sign)
    }

    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }
}
