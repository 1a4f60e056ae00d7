//! From a group's range to its scale and zero point.

use super::{Real, bf16_to_f32, f16_to_f32, f32_to_bf16, f32_to_f16};

/// The type that a scale is rounded to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Stored {
    Working,
    F16,
    BF16,
}

/// What values are divided or multiplied by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Factor {
    Scale,
    Reciprocal,
    /// `steps / peak`. Where that is not finite, the scale is 1.
    StepsOverPeak,
    /// The reciprocal of the scale before it is rounded for storage, or 0 where that is not finite.
    ExactReciprocal,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Recipe<T> {
    /// How many scales the peak spans if symmetric, and otherwise the whole range.
    pub steps: T,
    pub lo: T,
    pub hi: T,
    /// The zero point if symmetric.
    pub middle: T,
    pub least_peak: T,
    pub least_scale: T,
    /// The scale of a group that is empty or all zero.
    pub empty_scale: T,
    pub symmetric: bool,
    pub pow2: bool,
    /// The zero point is `lo - even(min / scale)`, not `even(lo - min / scale)`.
    pub round_before_offset: bool,
    pub stored: Stored,
    pub factor: Factor,
}

#[derive(Clone, Copy, Debug)]
pub struct Group<T> {
    pub scale: T,
    pub zero: T,
    pub factor: T,
}

impl<T: Real> Recipe<T> {
    /// The group's values lie in `-below..=above`. If symmetric, `above` is its peak and `below` is 0.
    #[inline(always)]
    pub fn derive(&self, above: T, below: T) -> Group<T> {
        let range = (above + below).at_least(self.least_peak);
        let fits = self.symmetric || range.is_finite();
        let exact = if fits { range / self.steps } else { above / self.steps + below / self.steps };
        let exact = if range == T::ZERO { self.empty_scale } else { exact.at_least(self.least_scale) };
        let exact = if self.pow2 { exact.power_of_two_above() } else { exact };
        let mut scale = match self.stored {
            Stored::Working => exact,
            Stored::F16 => T::of(f16_to_f32(f32_to_f16(exact.wide() as f32)).into()),
            Stored::BF16 => T::of(bf16_to_f32(f32_to_bf16(exact.wide() as f32)).into()),
        };
        let over_peak = self.factor == Factor::StepsOverPeak;
        let divisor = if self.factor == Factor::Reciprocal { scale } else { exact };
        let inverse = (if over_peak { self.steps } else { T::ONE }) / (if over_peak { range } else { divisor });
        if over_peak && !inverse.is_finite() {
            scale = T::ONE;
        }
        let factor = if self.factor == Factor::Scale { scale } else { inverse.only_if(inverse.is_finite()) };
        Group { scale, zero: if self.symmetric { self.middle } else { self.zero_point(below / scale) }, factor }
    }

    #[inline(always)]
    fn zero_point(&self, steps_below: T) -> T {
        let even = |small: T| small + T::SHIFT - T::SHIFT;
        let steps_below = if self.round_before_offset { even(steps_below) } else { steps_below };
        even(self.lo + steps_below).at_most(self.hi)
    }
}
