//! The floats of eight bits and fewer. Each takes a byte, and all that is done with one follows from its row here.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SmallFloat {
    E4M3,
    E5M2,
    E4M3Fnuz,
    E5M2Fnuz,
    E2M3,
    E3M2,
    E2M1,
    /// A power of two with no sign, which only scales have.
    E8M0,
    /// One of the above in a NumPy file, which does not say which. It never gets past the opening of an input.
    Unnamed,
}
use SmallFloat::*;

#[derive(Clone, Copy)]
pub struct Facts {
    pub name: &'static str,
    pub short_name: &'static str,
    pub bits: u32,
    pub mantissa_bits: u32,
    pub bias: i32,
    /// The bit pattern of the largest finite value.
    pub top: u8,
    /// The pattern that is written for NaN. If it is 0x80, that is the only NaN, and there is no negative zero.
    pub nan: Option<u8>,
}

impl SmallFloat {
    /// Those that values can be converted to.
    pub const ELEMENTS: [Self; 7] = [E4M3, E5M2, E4M3Fnuz, E5M2Fnuz, E2M3, E3M2, E2M1];

    pub const fn facts(self) -> Facts {
        let (name, short_name, bits, mantissa_bits, bias, top, nan) = match self {
            E4M3 => ("float8_e4m3fn", "e4m3", 8, 3, 7, 0x7e, Some(0x7f)),
            E5M2 => ("float8_e5m2", "e5m2", 8, 2, 15, 0x7b, Some(0x7e)),
            E4M3Fnuz => ("float8_e4m3fnuz", "e4m3fnuz", 8, 3, 8, 0x7f, Some(0x80)),
            E5M2Fnuz => ("float8_e5m2fnuz", "e5m2fnuz", 8, 2, 16, 0x7f, Some(0x80)),
            E2M3 => ("float6_e2m3fn", "e2m3", 6, 3, 1, 0x1f, None),
            E3M2 => ("float6_e3m2fn", "e3m2", 6, 2, 3, 0x1f, None),
            E2M1 => ("float4_e2m1fn", "e2m1", 4, 1, 1, 0x07, None),
            E8M0 => ("float8_e8m0fnu", "e8m0", 8, 0, 127, 0xfe, Some(0xff)),
            Unnamed => ("unnamed float8", "unnamed", 8, 3, 7, 0, None),
        };
        Facts { name, short_name, bits, mantissa_bits, bias, top, nan }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let text = match &*text {
            "fp8" | "float8_e4m3" | "e4m3fn" => "e4m3",
            "fp4" => "e2m1",
            other => other,
        };
        Self::ELEMENTS.into_iter().find(|float| [float.facts().name, float.facts().short_name].contains(&text))
    }

    /// Whether the pattern after the largest is an infinity.
    pub fn has_infinity(self) -> bool {
        self == E5M2
    }

    pub fn least_normal(self) -> f32 {
        f32::from_bits(((128 - self.facts().bias) as u32) << 23)
    }

    /// The least value above 0.
    pub fn least(self) -> f32 {
        self.least_normal() / (1 << self.facts().mantissa_bits) as f32
    }

    pub fn largest(self) -> f32 {
        let Facts { top, mantissa_bits, bias, .. } = self.facts();
        f32::from_bits((u32::from(top) << (23 - mantissa_bits)) + (((127 - bias) as u32) << 23))
    }
}
