//! Small floats. A value is measured in the steps of its own binade, and that count is rounded as any other number is.
//! So every rounding mode works on every type's grid, and an even count is an even bit pattern.

use super::scalar::{self, Arithmetic, Real, Rounder, Rounding, with_constant_mode};
use super::{Isa, Operand, Working, isa::vectorized, operand::with_form, pieces};
use crate::tensor::{DType, Facts, SmallFloat};
use bytemuck::cast;

const STAGE: usize = 512;
const EXPONENT: u32 = 0x7f80_0000;

/// A type's facts, in the form that the loops need.
#[derive(Clone, Copy)]
pub struct Grid {
    largest: f32,
    least_normal: f32,
    /// The bits of float32's mantissa that the type lacks.
    dropped: u32,
    sign: u32,
    /// The sign's bit if zero can have it, and else 0.
    sign_of_zero: u32,
}

impl Grid {
    pub fn of(float: SmallFloat) -> Self {
        let Facts { bits, mantissa_bits, nan, .. } = float.facts();
        let (largest, least_normal, sign) = (float.largest(), float.least_normal(), 1 << (bits - 1));
        Self {
            largest,
            least_normal,
            dropped: 23 - mantissa_bits,
            sign,
            sign_of_zero: if nan == Some(0x80) { 0 } else { sign },
        }
    }

    /// The bits of the power of two that starts the binade of `x`, and `x` in that binade's steps.
    #[inline(always)]
    fn measure(self, x: f32) -> (u32, f32) {
        let x = x.at_least(-self.largest).at_most(self.largest);
        let binade = f32::from_bits(x.to_bits() & EXPONENT).at_least(self.least_normal).to_bits();
        (binade, x * f32::from_bits(((2 * 127 + 23 - self.dropped) << 23) - binade))
    }

    /// The nearest value of the type, ties to even, saturating.
    #[inline(always)]
    pub fn nearest(self, x: f32) -> f32 {
        let (binade, steps) = self.measure(x);
        (steps + f32::SHIFT - f32::SHIFT) * f32::from_bits(binade - ((23 - self.dropped) << 23))
    }

    #[inline(always)]
    fn pattern(self, x: f32, rounder: Rounder, noise: f32) -> u8 {
        let (binade, steps) = self.measure(x);
        let count = (rounder.round(steps, noise).abs() + f32::WHOLE).to_bits() & 0xff;
        let size = ((binade - self.least_normal.to_bits()) >> self.dropped) + count;
        let sign = if size == 0 { self.sign_of_zero } else { self.sign };
        (size | ((x.to_bits() as i32 >> 31) as u32 & sign)) as u8
    }
}

/// The bit patterns of `x`, none of which is NaN. Only the stochastic mode reads `noise`.
fn round(isa: Isa, grid: Grid, mode: Rounding, x: &[f32], noise: &[f32], out: &mut [u8]) {
    let noise = if mode == Rounding::Stochastic { &noise[..x.len()] } else { x };
    with_constant_mode!(mode, MODE => vectorized!(isa => for ((out, &x), &noise) in out.iter_mut().zip(x).zip(noise) {
        *out = grid.pattern(x, isa.rounder(MODE), noise);
    }))
}

/// Rounded so that rounding it again to a small float gives what rounding `x` would.
#[inline(always)]
fn narrowed<T: Working>(x: T) -> f32 {
    if T::DTYPE == DType::F32 { cast(x) } else { scalar::to_f32_sticky(x.wide()) }
}

/// `x` rounded to a 16-bit float, if `dtype` is one.
#[inline(always)]
pub(super) fn rounded_to(dtype: DType, x: f32) -> f32 {
    let (half, brain) = (scalar::f16_to_f32(scalar::f32_to_f16(x)), scalar::bf16_to_f32(scalar::f32_to_bf16(x)));
    if dtype == DType::F16 {
        half
    } else if dtype == DType::BF16 {
        brain
    } else {
        x
    }
}

/// What making codes of a small float needs besides the common [`Arithmetic`].
#[derive(Clone, Copy)]
pub struct FloatRule {
    pub float: SmallFloat,
    /// The type that a quotient is rounded to first, by a peer that computes in 16 bits.
    pub quotient: DType,
    /// Whether a value of -0 keeps its sign.
    pub signed_zero: bool,
}

impl FloatRule {
    pub fn plain(float: SmallFloat) -> Self {
        Self { float, quotient: DType::F32, signed_zero: true }
    }

    /// Writes the codes of `x`. Returns false if one is NaN, and `rule` does not admit that.
    pub fn quantize<T: Working>(
        self,
        isa: Isa,
        rule: &Arithmetic,
        x: &[T::Bytes],
        factor: Operand<T>,
        noise: &[T],
        out: &mut [u8],
    ) -> bool {
        assert!(factor.covers(x.len()) && out.len() == x.len());
        let (grid, mut room, mut any_nan) = (Grid::of(self.float), [[0.0; STAGE]; 2], false);
        for piece in pieces(0..x.len(), STAGE) {
            let [quotients, random] = room.each_mut().map(|stage| &mut stage[..piece.len()]);
            any_nan |= self.divide(isa, *rule, &x[piece.clone()], factor.slice(piece.clone()), quotients);
            random
                .iter_mut()
                .zip(noise.get(piece.clone()).unwrap_or_default())
                .for_each(|(to, &from)| *to = narrowed(from));
            round(isa, grid, rule.mode, quotients, random, &mut out[piece]);
        }
        !any_nan || rule.admit_nan
    }

    /// Returns whether any value was NaN, which gets the quotient 0.
    fn divide<T: Working>(
        self,
        isa: Isa,
        rule: Arithmetic,
        x: &[T::Bytes],
        factor: Operand<T>,
        out: &mut [f32],
    ) -> bool {
        // Adding -0 changes nothing, and adding 0 only the sign of -0.
        let zero = if self.signed_zero { -T::ZERO } else { T::ZERO };
        with_form!(factor => vectorized!(isa => {
            let mut any_nan = false;
            for ((out, &x), factor) in out.iter_mut().zip(x).zip(factor) {
                let x: T = cast(x);
                let quotient = rule.quotient(x + zero, factor);
                (*out, any_nan) = (narrowed(quotient.only_if(!quotient.is_nan())), any_nan | x.is_nan());
            }
            if self.quotient.size() == 2 {
                out.iter_mut().for_each(#[inline(always)] |x| *x = rounded_to(self.quotient, *x));
            }
            any_nan
        }))
    }
}

/// Whether rounding `x` to nearest stays within the range of `float`.
pub fn is_within(float: SmallFloat, x: f32) -> bool {
    let Facts { top, mantissa_bits, .. } = float.facts();
    let tie = f32::from_bits(float.largest().to_bits() + (1 << (22 - mantissa_bits)));
    x.abs() < tie || (x.abs() == tie && top % 2 == 0)
}

/// Rounds to nearest. Returns false if a value is out of range, or is not finite in a way that the type lacks.
pub(super) fn store<T: Working>(isa: Isa, x: &[T], float: SmallFloat, out: &mut [u8]) -> bool {
    if float == SmallFloat::E8M0 {
        // These are scales, which are powers of two already.
        vectorized!(isa => out.iter_mut().zip(x).for_each(|(out, &x)| *out = (narrowed(x).to_bits() >> 23) as u8));
        return true;
    }
    let (grid, mut room, mut all_fit) = (Grid::of(float), [0.0; STAGE], true);
    for (x, out) in x.chunks(STAGE).zip(out.chunks_mut(STAGE)) {
        let singles = &mut room[..x.len()];
        let peak = vectorized!(isa => {
            let mut peak = 0.0_f32;
            for (single, &x) in singles.iter_mut().zip(x) {
                *single = narrowed(x);
                peak = peak.higher(single.abs());
            }
            peak
        });
        round(isa, grid, Rounding::Even, &room[..x.len()], &[], out);
        if peak <= grid.largest {
            continue;
        }
        for (out, x) in out.iter_mut().zip(x).filter(|(_, x)| !is_within(float, narrowed(**x))) {
            let sign = if narrowed(*x).is_sign_negative() { 0x80 } else { 0 };
            let infinity = (float.has_infinity() && !x.is_finite()).then_some(float.facts().top + 1);
            let special = if x.is_nan() { float.facts().nan } else { infinity };
            (*out, all_fit) = (special.map_or(*out, |pattern| pattern | sign), all_fit & special.is_some());
        }
    }
    all_fit
}

/// A pattern with more bits than the type has is NaN.
pub(super) fn load<T: Working>(isa: Isa, float: SmallFloat, codes: &[u8], out: &mut [T]) {
    let (Facts { mantissa_bits, bias, top, nan, .. }, top_bits) = (float.facts(), u32::from(float.facts().top));
    if float == SmallFloat::E8M0 {
        return vectorized!(isa => for (out, &code) in out.iter_mut().zip(codes) {
            let power = f32::from_bits((u32::from(code) << 23).max(1 << 22));
            *out = T::of(if code > top { f32::NAN } else { power }.into());
        });
    }
    let (Grid { sign, dropped, least_normal, .. }, rebias) = (Grid::of(float), ((127 - bias) as u32) << 23);
    let (infinity, lone_nan) =
        (if float.has_infinity() { top_bits + 1 } else { 256 }, if nan == Some(0x80) { 0x80 } else { 256 });
    vectorized!(isa => for (out, &code) in out.iter_mut().zip(codes) {
        let (code, size) = (u32::from(code), u32::from(code) & !sign);
        // Give a subnormal the leading one that it lacks, then take it away again.
        let subnormal = f32::from_bits(size << dropped | least_normal.to_bits()) - least_normal;
        let finite = if size >> mantissa_bits == 0 { subnormal } else { f32::from_bits((size << dropped) + rebias) };
        let beyond = if size == infinity { f32::INFINITY } else { f32::NAN };
        let magnitude = if (size > top_bits) | (code == lone_nan) { beyond } else { finite };
        *out = T::of(f32::from_bits(magnitude.to_bits() | if code & sign == 0 { 0 } else { 1 << 31 }).into());
    })
}

/// Multiplies loaded codes by their scales. Only a code that is not finite gives a value that is not.
pub(super) fn scale<T: Working>(isa: Isa, scale: Operand<T>, values: &mut [T]) {
    with_form!(scale => vectorized!(isa => for (value, scale) in values.iter_mut().zip(scale) {
        *value = if value.is_finite() { scalar::value(*value, scale, T::ZERO) } else { *value };
    }))
}
