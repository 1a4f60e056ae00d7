//! Scaling an int32 accumulator down to a code, as the kernels of runtimes and devices do.

use super::scalar::{Real, Rounder, Rounding};
use super::{Isa, Operand, isa::vectorized, operand::with_form, pieces, with_word};
use bytemuck::{Pod, Zeroable, cast_slice_mut};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScalingRule {
    Double,
    DoubleUp,
    Single,
    Float32,
    Float64,
}

impl ScalingRule {
    pub const ALL: [(Self, &str, &str); 5] = [
        (Self::Double, "double", "rounds the product's high half, and then rounds the shift, ties away from zero"),
        (Self::DoubleUp, "double-up", "rounds the product's high half, and then rounds the shift, ties up"),
        (Self::Single, "single", "rounds the 64-bit product once, ties up"),
        (Self::Float32, "float32", "multiplies in float32, ties to even"),
        (Self::Float64, "float64", "multiplies in float64, ties away from zero"),
    ];

    pub fn is_fixed_point(self) -> bool {
        !matches!(self, Self::Float32 | Self::Float64)
    }
}

/// What one channel is scaled by, in the form that its rule takes: the bits of a float64, or a multiplier in the low
/// half and a shift in the high one. One word lets it be spread over a tensor like any scale.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Gain(u64);

impl Gain {
    pub fn of_ratio(ratio: f64) -> Self {
        Self(ratio.to_bits())
    }

    /// `multiplier * 2^(shift - 31)`, with a multiplier of at least 0 and a shift from -31 to 30.
    pub fn of_fixed_point(multiplier: i32, shift: i32) -> Self {
        Self(u64::from(multiplier as u32) | u64::from(shift as u32) << 32)
    }
}

#[derive(Clone, Copy)]
pub struct Requantization {
    pub rule: ScalingRule,
    pub zero_point: i32,
    pub lo: i32,
    pub hi: i32,
}

/// A right shift that rounds, ties up.
#[inline(always)]
fn shift_rounding(value: i64, bits: i64) -> i64 {
    (value + ((1 << (bits & 63)) >> 1)) >> (bits & 63)
}

impl Requantization {
    #[inline(always)]
    fn code_by(self, rule: ScalingRule, native: bool, accumulator: i32, Gain(gain): Gain) -> i32 {
        let (least, most) =
            (i64::from(self.lo) - i64::from(self.zero_point), i64::from(self.hi) - i64::from(self.zero_point));
        let (multiplier, shift, ratio) = (i64::from(gain as i32), gain as i64 >> 32, f64::from_bits(gain));
        let (left, right) = ((shift as i32).max(0), (-shift as i32).max(0));
        // This fits 32 bits, and saying so lets a vector hold twice as many for the steps that follow.
        let high = || shift_rounding(i64::from(accumulator << (left & 31)) * multiplier, 31) as i32;
        // Half of the last step is added after the shift, where it cannot overflow.
        let shifted = |high: i32| i64::from((high >> (right & 31)) + ((high as u32) << 1 >> (right & 31) & 1) as i32);
        let whole = |x: f64| {
            (x.at_least(least as f64).at_most(most as f64) + f64::SHIFT).to_bits() as i64 - f64::SHIFT.to_bits() as i64
        };
        let scaled = match rule {
            // Taking one from a negative value first turns its ties downward, away from zero.
            ScalingRule::Double => shifted(high() - i32::from((high() < 0) & (right > 0))),
            ScalingRule::DoubleUp => shifted(high()),
            ScalingRule::Single => shift_rounding(i64::from(accumulator) * multiplier, 31 - shift),
            ScalingRule::Float32 => whole((accumulator as f32 * ratio as f32).into()),
            ScalingRule::Float64 => {
                whole(Rounder { mode: Rounding::Away, native }.round(f64::from(accumulator) * ratio, 0.0))
            }
        };
        (scaled.max(least).min(most) + i64::from(self.zero_point)) as i32
    }

    pub fn code(self, accumulator: i32, gain: Gain) -> i32 {
        self.code_by(self.rule, false, accumulator, gain)
    }

    /// Writes the codes, each as wide as `out` has room for.
    pub fn apply(self, isa: Isa, accumulators: &[i32], gains: Operand<Gain>, out: &mut [u8]) {
        const STAGE: usize = 512;
        assert!(gains.covers(accumulators.len()) && out.len().is_multiple_of(accumulators.len().max(1)));
        let (size, mut room) = (out.len().checked_div(accumulators.len()).unwrap_or(1), [0; STAGE]);
        for (piece, out) in pieces(0..accumulators.len(), STAGE).zip(out.chunks_mut(STAGE * size)) {
            let (codes, gains, accumulators) =
                (&mut room[..piece.len()], gains.slice(piece.clone()), &accumulators[piece]);
            macro_rules! each_rule {
                ($($rule:ident)*) => {
                    match self.rule {$(
                        ScalingRule::$rule => with_form!(gains => vectorized!(isa => {
                            for ((code, &accumulator), gain) in codes.iter_mut().zip(accumulators).zip(gains) {
                                *code = self.code_by(ScalingRule::$rule, isa.rounds_natively(), accumulator, gain);
                            }
                        })),
                    )*}
                };
            }
            each_rule!(Double DoubleUp Single Float32 Float64);
            let codes = &room;
            with_word!(size, Word => vectorized!(isa => {
                cast_slice_mut::<u8, Word>(out).iter_mut().zip(codes).for_each(|(out, &code)| *out = code as Word);
            }));
        }
    }
}
