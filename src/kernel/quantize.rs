//! Values to codes, and codes to values.

use super::divisor::Divisor;
use super::scalar::{self, Arithmetic, Rounding, with_constant_mode};
use super::{
    Affine, Isa, Operand, Working, isa::vectorized, load, operand::with_form, pieces, round, small, with_word,
};
use crate::tensor::{CodeType, DType};
use bytemuck::{cast, cast_slice_mut};

const STAGE: usize = 512;

/// Writes the codes of `x`, each as wide as `out` has room for. Returns false if a value has no code.
/// Only the stochastic mode reads `noise`.
pub fn quantize<T: Working>(
    isa: Isa,
    rule: &Arithmetic,
    x: &[T::Bytes],
    Affine { factor, zero }: Affine<T>,
    noise: &[T],
    out: &mut [u8],
) -> bool {
    assert!(factor.covers(x.len()) && zero.covers(x.len()) && [1, 2, 4].iter().any(|size| out.len() == size * x.len()));
    let common = rule.is_common() && out.len() == x.len();
    if common && (without_dividing(isa, *rule, x, factor, zero, out) || fused(isa, *rule, x, factor, zero, out)) {
        return true;
    }
    // Without a reciprocal, the only quotient that is NaN is that of a NaN.
    if common && rule.admit_nan && !rule.multiply {
        let rule = *rule;
        with_form!(zero => vectorized!(isa => for ((out, &x), zero) in out.iter_mut().zip(x).zip(zero) {
            *out = if T::is_nan(cast(x)) { rule.shifted_code(T::ZERO, zero).bits() as u8 } else { *out };
        }));
        return true;
    }
    staged(isa, rule, x, Affine { factor, zero }, noise, out)
}

/// [`quantize`] to codes of any type, with the plain arithmetic for small floats.
pub fn quantize_to<T: Working>(
    isa: Isa,
    code: CodeType,
    rule: &Arithmetic,
    x: &[T::Bytes],
    affine: Affine<T>,
    out: &mut [u8],
) -> bool {
    match code.float {
        Some(float) => small::FloatRule::plain(float).quantize(isa, rule, x, affine.factor, &[], out),
        None => quantize(isa, rule, x, affine, &[], out),
    }
}

#[inline(never)]
fn staged<T: Working>(
    isa: Isa,
    rule: &Arithmetic,
    x: &[T::Bytes],
    Affine { factor, zero }: Affine<T>,
    noise: &[T],
    out: &mut [u8],
) -> bool {
    let width = out.len().checked_div(x.len()).unwrap_or(1);
    let mut room = [[T::ZERO; STAGE]; 2];
    pieces(0..x.len(), STAGE).zip(out.chunks_mut(STAGE * width)).fold(true, |all_coded, (piece, out)| {
        let [unrounded, rounded] = room.each_mut().map(|stage| &mut stage[..piece.len()]);
        let (factor, zero) = (factor.slice(piece.clone()), zero.slice(piece.clone()));
        let coded = scale(isa, *rule, &x[piece.clone()], factor, zero, unrounded);
        round(isa, rule.mode, unrounded, noise.get(piece).unwrap_or_default(), rounded);
        finish(isa, *rule, rounded, zero, out);
        all_coded & coded
    })
}

/// The usual job in one loop, so that its division overlaps the wait for memory. Returns false if a quotient
/// was NaN, and then only its code is wrong.
fn fused<T: Working>(
    isa: Isa,
    rule: Arithmetic,
    x: &[T::Bytes],
    factor: Operand<T>,
    zero: Operand<T>,
    out: &mut [u8],
) -> bool {
    with_form!(factor => with_form!(zero => with_constant_mode!(rule.mode, MODE => vectorized!(isa => {
        let rounded = x.iter().zip(factor).map(#[inline(always)] |(&x, factor)| {
            isa.rounder(MODE).round(rule.quotient(cast(x), factor), T::ZERO)
        });
        store_codes(rule, rounded.zip(zero), out)
    }))))
}

/// [`fused`] for one scale that a [`Divisor`] can stand for. Returns false if there is none, or a quotient is not finite.
fn without_dividing<T: Working>(
    isa: Isa,
    rule: Arithmetic,
    x: &[T::Bytes],
    factor: Operand<T>,
    zero: Operand<T>,
    out: &mut [u8],
) -> bool {
    // Whoever admits NaN probably has some, and each would make this pass a waste.
    let (Operand::One(scale), Operand::One(zero), false) = (factor, zero, rule.multiply || rule.admit_nan) else {
        return false;
    };
    let Some(divisor) = Divisor::new(isa, scale, rule.mode) else { return false };
    // Making the code rounds to even anyway, as long as the zero point does not change which integers are even.
    if rule.mode == Rounding::Even && (zero + T::SHIFT).bits() % 2 == 0 {
        return vectorized!(isa => isa.fuses_multiply_add() && {
            store_codes(rule, x.iter().map(#[inline(always)] |&x| (divisor.quotient(cast(x)), zero)), out)
        });
    }
    with_constant_mode!(rule.mode, MODE => vectorized!(isa => isa.fuses_multiply_add() && {
        let rounded = x.iter().map(#[inline(always)] |&x| (isa.rounder(MODE).round(divisor.quotient(cast(x)), T::ZERO), zero));
        store_codes(rule, rounded, out)
    }))
}

/// Takes each rounded quotient with its zero point. Returns false if one was NaN.
#[inline(always)]
fn store_codes<T: Working>(rule: Arithmetic, rounded: impl Iterator<Item = (T, T)>, out: &mut [u8]) -> bool {
    let mut any_bits = T::ZERO;
    for (out, (rounded, zero)) in out.iter_mut().zip(rounded) {
        let code = rule.shifted_code(rounded, zero);
        (*out, any_bits) = (code.bits() as u8, any_bits.or_bits(code));
    }
    // All codes share one exponent, so only a NaN can fill it.
    any_bits.is_finite()
}

fn scale<T: Working>(
    isa: Isa,
    rule: Arithmetic,
    x: &[T::Bytes],
    factor: Operand<T>,
    zero: Operand<T>,
    out: &mut [T],
) -> bool {
    with_form!(factor => with_form!(zero => vectorized!(isa => {
        let mut any_refused = false;
        for (((out, &x), factor), zero) in out.iter_mut().zip(x).zip(factor).zip(zero) {
            let refused;
            (*out, refused) = rule.unrounded(cast(x), factor, zero);
            any_refused |= refused;
        }
        !any_refused
    })))
}

fn finish<T: Working>(isa: Isa, rule: Arithmetic, rounded: &[T], zero: Operand<T>, out: &mut [u8]) {
    with_word!(out.len() / rounded.len(), Word => with_form!(zero => vectorized!(isa => {
        for ((out, &rounded), zero) in cast_slice_mut::<u8, Word>(out).iter_mut().zip(rounded).zip(zero) {
            *out = rule.code(rounded, zero, isa.rounds_natively()) as Word;
        }
    })))
}

/// The index of the first of `x` whose code is out of range before it is clamped.
pub fn first_overflow<T: Working>(
    isa: Isa,
    rule: &Arithmetic,
    x: &[T::Bytes],
    Affine { factor, zero }: Affine<T>,
    noise: &[T],
) -> Option<usize> {
    let (rule, mut room) = (*rule, [[T::ZERO; STAGE]; 2]);
    // In float64, which holds the ends of every code type.
    let is_outside = move |rounded: T, zero: T| {
        let code = rounded.wide() + zero.only_if(!rule.zero_point_first).wide();
        (code < rule.lo.into()) | (code > rule.hi.into())
    };
    pieces(0..x.len(), STAGE).find_map(|piece| {
        let [unrounded, rounded] = room.each_mut().map(|stage| &mut stage[..piece.len()]);
        let (x, zero) = (&x[piece.clone()], zero.slice(piece.clone()));
        scale(isa, rule, x, factor.slice(piece.clone()), zero, unrounded);
        round(isa, rule.mode, unrounded, noise.get(piece.clone()).unwrap_or_default(), rounded);
        let (rounded, zeros) = (&*rounded, zero);
        let any = with_form!(zeros => vectorized!(isa => {
            rounded.iter().zip(zeros).fold(false, |any, (&rounded, zero)| any | is_outside(rounded, zero))
        }));
        // `admit_nan` also asks for infinities to saturate.
        let overflows =
            |&at: &usize| is_outside(rounded[at], zero.at(at)) && (T::is_finite(cast(x[at])) || !rule.admit_nan);
        (0..if any { piece.len() } else { 0 }).find(overflows).map(|at| piece.start + at)
    })
}

/// Writes the values of `codes`, which are of `dtype`.
pub fn dequantize<T: Working>(
    isa: Isa,
    dtype: DType,
    codes: &[u8],
    Affine { factor: scale, zero }: Affine<T>,
    out: &mut [T],
) {
    assert!(scale.covers(out.len()) && zero.covers(out.len()));
    load(isa, dtype, codes, out);
    if dtype.small().is_some() {
        return small::scale(isa, scale, out);
    }
    with_form!(scale => with_form!(zero => vectorized!(isa => {
        for ((code, scale), zero) in out.iter_mut().zip(scale).zip(zero) {
            *code = scalar::value(*code, scale, zero);
        }
    })))
}
