//! The element types, and how NumPy promotes them.

use super::SmallFloat;
use anyhow::{Context, Error, Result};
use std::{fmt, str::FromStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
    Small(SmallFloat),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Bool,
    Signed,
    Unsigned,
    Float,
}

use DType::*;

impl DType {
    /// All but the small floats, in the order in which promotion tries them.
    pub const ALL: [Self; 13] = [Bool, I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64];

    /// Name, short name, class, size in bytes, and the bits of precision.
    const fn facts(self) -> (&'static str, &'static str, Class, usize, u32) {
        match self {
            Bool => ("bool", "bool", Class::Bool, 1, 1),
            I8 => ("int8", "i8", Class::Signed, 1, 7),
            I16 => ("int16", "i16", Class::Signed, 2, 15),
            I32 => ("int32", "i32", Class::Signed, 4, 31),
            I64 => ("int64", "i64", Class::Signed, 8, 63),
            U8 => ("uint8", "u8", Class::Unsigned, 1, 8),
            U16 => ("uint16", "u16", Class::Unsigned, 2, 16),
            U32 => ("uint32", "u32", Class::Unsigned, 4, 32),
            U64 => ("uint64", "u64", Class::Unsigned, 8, 64),
            F16 => ("float16", "f16", Class::Float, 2, 11),
            BF16 => ("bfloat16", "bf16", Class::Float, 2, 8),
            F32 => ("float32", "f32", Class::Float, 4, 24),
            F64 => ("float64", "f64", Class::Float, 8, 53),
            Small(float) => {
                (float.facts().name, float.facts().short_name, Class::Float, 1, float.facts().mantissa_bits + 1)
            }
        }
    }

    pub const fn name(self) -> &'static str {
        self.facts().0
    }

    pub const fn short_name(self) -> &'static str {
        self.facts().1
    }

    pub const fn class(self) -> Class {
        self.facts().2
    }

    pub const fn size(self) -> usize {
        self.facts().3
    }

    pub const fn precision(self) -> u32 {
        self.facts().4
    }

    pub fn is_float(self) -> bool {
        self.class() == Class::Float
    }

    pub fn small(self) -> Option<SmallFloat> {
        if let Small(float) = self { Some(float) } else { None }
    }

    /// Whether it is a float that models compute in, and not one that only stores codes.
    pub fn is_wide_float(self) -> bool {
        self.is_float() && self.small().is_none()
    }

    pub fn can_be_codes(self) -> bool {
        self.is_integer() || self.small().is_some()
    }

    /// Itself, or uint8 for the bit patterns of a small float in a format that lacks it.
    pub fn as_bits(self) -> Self {
        self.small().map_or(self, |_| U8)
    }

    pub fn is_integer(self) -> bool {
        matches!(self.class(), Class::Signed | Class::Unsigned)
    }

    pub fn of(class: Class, size: usize) -> Option<Self> {
        Self::ALL.into_iter().find(|dtype| dtype.class() == class && dtype.size() == size)
    }

    /// The least and the greatest value of a type that is not a float.
    pub fn limits(self) -> (i128, i128) {
        let end = 1 << self.precision();
        (if self.class() == Class::Signed { -end } else { 0 }, end - 1)
    }

    /// Whether every value of `other` is also a value of this type.
    pub fn holds(self, other: Self) -> bool {
        let precise = self.precision() >= other.precision();
        match other.class() {
            Class::Float => self == other || (self.is_float() && self.size() > other.size()),
            Class::Signed => precise && self.class() != Class::Unsigned,
            Class::Unsigned | Class::Bool => precise,
        }
    }

    /// NumPy's `result_type`.
    pub fn promote(self, other: Self) -> Self {
        Self::ALL.into_iter().find(|dtype| dtype.holds(self) && dtype.holds(other)).unwrap_or(F64)
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = |dtype: &Self| [dtype.name(), dtype.short_name()].iter().any(|n| n.eq_ignore_ascii_case(text));
        let all = Self::ALL.into_iter().chain(SmallFloat::ELEMENTS.map(Small));
        let expected = || format!("expected one of {}", Vec::from_iter(all.map(Self::name)).join(", "));
        Self::ALL.into_iter().find(named).or(SmallFloat::parse(text).map(Small)).with_context(expected)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The working type as a user asks for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    Single,
    Double,
}

impl Precision {
    /// Whether this build works in float64 unless it is told otherwise.
    pub const DOUBLE_BY_DEFAULT: bool = cfg!(feature = "double");

    /// The working type for values of `dtype`.
    pub fn working(asked: Option<Self>, dtype: DType) -> DType {
        let double = Self::DOUBLE_BY_DEFAULT || !F32.holds(dtype) || !dtype.is_float();
        if asked.map_or(double, |asked| asked == Self::Double) { F64 } else { F32 }
    }
}
