//! From a group's range to its scale and zero point.

use super::{Real, bf16_to_f32, f16_to_f32, f32_to_bf16, f32_to_f16};

/// The type that a scale is rounded to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum ScaleType {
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
    pub stored: ScaleType,
    pub factor: Factor,
}

#[inline(always)]
fn map<T: Copy>(values: &mut [T], function: impl Fn(T) -> T) {
    values.iter_mut().for_each(|value| *value = function(*value));
}

#[inline(always)]
fn map_with<T: Copy>(values: &mut [T], others: &[T], function: impl Fn(T, T) -> T) {
    values.iter_mut().zip(others).for_each(|(value, &other)| *value = function(*value, other));
}

impl<T: Real> Recipe<T> {
    /// Derives groups whose values lie in `-below..=above`. In place, `above` becomes their factors and `below`
    /// their zero points. If symmetric, `above` is for both sides and `below` is not used.
    ///
    /// Each choice is a loop of its own, because one loop with all those branches does not become vector code.
    #[inline(always)]
    pub fn derive(&self, above: &mut [T], below: &mut [T], scales: &mut [T]) {
        let Self { steps, least_peak, least_scale, empty_scale, .. } = *self;
        let bounded =
            |range: T, scale: T| if range.equals(T::ZERO) { empty_scale } else { scale.at_least(least_scale) };
        if self.symmetric {
            map(above, |peak| peak.at_least(least_peak));
            map_with(scales, above, |_, peak| bounded(peak, peak / steps));
        } else {
            for ((scale, &above), &below) in scales.iter_mut().zip(&*above).zip(&*below) {
                let (range, apart) = (above + below, above / steps + below / steps);
                *scale = bounded(range, if range.is_finite() { range / steps } else { apart });
            }
        }
        if self.pow2 {
            map(scales, T::power_of_two_above);
        }
        let or_zero = |factor: T| factor.only_if(factor.is_finite());
        if self.factor == Factor::ExactReciprocal {
            map_with(above, scales, |_, scale| or_zero(T::ONE / scale));
        }
        match self.stored {
            ScaleType::Working => {}
            ScaleType::F16 => map(scales, |scale| T::of(f16_to_f32(f32_to_f16(scale.wide() as f32)).into())),
            ScaleType::BF16 => map(scales, |scale| T::of(bf16_to_f32(f32_to_bf16(scale.wide() as f32)).into())),
        }
        match self.factor {
            Factor::Scale => map_with(above, scales, |_, scale| scale),
            Factor::Reciprocal => map_with(above, scales, |_, scale| T::ONE / scale),
            Factor::ExactReciprocal => {}
            Factor::StepsOverPeak => {
                map(above, |peak| or_zero(steps / peak));
                map_with(scales, above, |scale, factor| if factor.equals(T::ZERO) { T::ONE } else { scale });
            }
        }
        if !self.symmetric {
            let (even, Self { lo, hi, round_before_offset, .. }) = (|small: T| small + T::SHIFT - T::SHIFT, *self);
            map_with(below, scales, |below, scale| {
                even(lo + if round_before_offset { even(below / scale) } else { below / scale }).at_most(hi)
            });
        }
    }
}
