//! The integer types that codes can have.

use super::{Class, DType};
use anyhow::{Context, Error, Result, ensure};
use std::{fmt, str::FromStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CodeType {
    bits: u32,
    signed: bool,
}

const EXPECTED: &str = "codes are int2 to int32, or uint2 to uint16";

impl CodeType {
    pub const INT8: Self = Self { bits: 8, signed: true };
    pub const UINT8: Self = Self { bits: 8, signed: false };

    pub fn new(bits: u32, signed: bool) -> Result<Self> {
        ensure!((2..=if signed { 32 } else { 16 }).contains(&bits), EXPECTED);
        Ok(Self { bits, signed })
    }

    /// The code type that fills `storage`, if there is one.
    pub fn filling(storage: DType) -> Option<Self> {
        Self::new(8 * storage.size() as u32, storage.class() == Class::Signed).ok().filter(|_| storage.is_integer())
    }

    pub fn bits(self) -> u32 {
        self.bits
    }

    pub fn is_signed(self) -> bool {
        self.signed
    }

    /// Wider codes always have a zero point of 0.
    pub fn has_zero_point(self) -> bool {
        self.bits <= 16
    }

    /// The least and the greatest code.
    pub fn range(self, narrow: bool) -> (i32, i32) {
        let hi = ((1_i64 << (self.bits - u32::from(self.signed))) - 1) as i32;
        (if self.signed { -hi - 1 } else { 0 } + i32::from(narrow), hi)
    }

    pub fn storage(self) -> DType {
        let class = if self.signed { Class::Signed } else { Class::Unsigned };
        DType::of(class, self.bits.div_ceil(8).next_power_of_two() as usize).expect("codes have at most 32 bits")
    }
}

impl FromStr for CodeType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.to_ascii_lowercase();
        let (kind, bits) = text.split_at(text.find(|c: char| c.is_ascii_digit()).context(EXPECTED)?);
        ensure!(["int", "i", "uint", "u"].contains(&kind), EXPECTED);
        Self::new(bits.parse().ok().context(EXPECTED)?, kind.starts_with('i'))
    }
}

impl fmt::Display for CodeType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}int{}", if self.signed { "" } else { "u" }, self.bits)
    }
}

/// The type of a word, which may use fewer bits than its storage has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WordType {
    pub storage: DType,
    pub bits: u32,
}

impl WordType {
    pub fn filling(storage: DType) -> Self {
        Self { storage, bits: if storage == DType::Bool { 1 } else { 8 * storage.size() as u32 } }
    }

    pub fn code_type(self) -> Option<CodeType> {
        CodeType::new(self.bits, CodeType::filling(self.storage)?.is_signed()).ok()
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
