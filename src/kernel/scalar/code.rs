//! From a value to its code, and back:
//!
//! ```text
//! code  = clamp(round(x / scale) + zero_point, lo, hi)
//! value = (code - zero_point) * scale
//! ```

use super::{Real, Rounder, Rounding};

/// The arithmetic of a quantizer.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Arithmetic {
    pub lo: i32,
    pub hi: i32,
    pub mode: Rounding,
    /// The factor is the scale's reciprocal, not the scale.
    pub multiply: bool,
    pub zero_point_first: bool,
    pub wrap: bool,
    /// NaN gets the zero point, and is not refused.
    pub admit_nan: bool,
}

impl Arithmetic {
    /// Whether [`Arithmetic::shifted_code`] applies to float32.
    #[inline(always)]
    fn is_small(&self) -> bool {
        !self.wrap && self.hi <= 0xffff
    }

    /// Whether the code of any quotient but NaN is just its [`Arithmetic::shifted_code`], once it is rounded.
    #[inline(always)]
    pub fn is_common(&self) -> bool {
        self.is_small() && !self.zero_point_first && self.mode != Rounding::Stochastic
    }

    #[inline(always)]
    pub fn quotient<T: Real>(&self, x: T, factor: T) -> T {
        if self.multiply { x * factor } else { x / factor }
    }

    /// The number to round, which is never NaN, and whether `x` has no code.
    #[inline(always)]
    pub fn unrounded<T: Real>(&self, x: T, factor: T, zero: T) -> (T, bool) {
        // A reciprocal may be 0 or infinite, and then the product is NaN where `x` is the other.
        let quotient = if x.is_finite() { self.quotient(x, factor) } else { x };
        let quotient = quotient.only_if(!quotient.is_nan());
        let refused = (x.is_nan() & !self.admit_nan) | (self.wrap & !quotient.is_finite());
        (quotient + zero.only_if(self.zero_point_first), refused)
    }

    /// The code for an integer that [`Arithmetic::unrounded`] led to.
    #[inline(always)]
    pub fn code<T: Real>(&self, rounded: T, zero: T, native: bool) -> i32 {
        let zero = zero.only_if(!self.zero_point_first);
        if self.is_small() {
            return self.small_code(rounded, zero);
        }
        if !self.wrap {
            // float64 holds every 32-bit integer, with room for the shift.
            return self.small_code(rounded.wide(), zero.wide());
        }
        const MODULUS: f64 = (1_u64 << 32) as f64;
        let turns = Rounder { mode: Rounding::Even, native }.round(rounded.wide() / MODULUS, 0.0);
        let low_bits = (rounded.wide() - turns * MODULUS + zero.wide() + f64::SHIFT).to_bits() as i32;
        (low_bits.wrapping_sub(self.lo) & self.hi.wrapping_sub(self.lo)).wrapping_add(self.lo)
    }

    /// The code plus [`Real::SHIFT`], which makes the conversion free. The sum is exact for a code in range, and
    /// any other stays out of range. A NaN stays one.
    #[inline(always)]
    pub fn shifted_code<T: Real>(&self, rounded: T, zero: T) -> T {
        let shifted = |end: i32| T::of(f64::from(end)) + T::SHIFT;
        shifted(self.hi).at_most(shifted(self.lo).at_least(rounded + (zero + T::SHIFT)))
    }

    #[inline(always)]
    fn small_code<T: Real>(&self, rounded: T, zero: T) -> i32 {
        (self.shifted_code(rounded, zero).bits() as i32).wrapping_sub(T::SHIFT.bits() as i32)
    }
}

/// A product that overflows stays finite, because the value that was quantized was.
#[inline(always)]
pub fn value<T: Real>(code: T, scale: T, zero: T) -> T {
    ((code - zero) * scale).at_least(-T::MAX).at_most(T::MAX)
}
