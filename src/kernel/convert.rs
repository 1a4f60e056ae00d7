//! Conversions between the element types, each with one rounding.
//!
//! A type is loaded into a working type and stored from one, so there is no function per pair.

use super::scalar::{self, Real};
use super::{Isa, Working, intrinsics, isa::vectorized, small, with_real, with_word};
use crate::tensor::DType;
use bytemuck::{Pod, cast_slice, cast_slice_mut};

const STAGE: usize = 512;
/// The lowest bit of a 64-bit integer that float64 always has room for.
const STICKY: u64 = 1 << 11;

#[inline(always)]
fn map<A: Pod, B>(x: &[u8], out: &mut [B], function: impl Fn(A) -> B) {
    for (out, &x) in out.iter_mut().zip(cast_slice(x)) {
        *out = function(x);
    }
}

/// Converts elements of `dtype`, rounding to nearest.
pub fn load<T: Working>(isa: Isa, dtype: DType, x: &[u8], out: &mut [T]) {
    assert_eq!(x.len(), out.len() * dtype.size());
    vectorized!(isa => match dtype {
        DType::Small(float) => small::load(isa, float, x, out),
        DType::Bool => map(x, out, |x: u8| T::ONE.only_if(x != 0)),
        DType::I8 => map(x, out, |x: i8| T::of(x.into())),
        DType::U8 => map(x, out, |x: u8| T::of(x.into())),
        DType::I16 => map(x, out, |x: i16| T::of(x.into())),
        DType::U16 => map(x, out, |x: u16| T::of(x.into())),
        DType::I32 => map(x, out, |x: i32| T::of_i64(x.into())),
        DType::U32 => map(x, out, |x: u32| T::of_u64(x.into())),
        DType::I64 => map(x, out, T::of_i64),
        DType::U64 => map(x, out, T::of_u64),
        DType::BF16 => map(x, out, |x| T::of(scalar::bf16_to_f32(x).into())),
        DType::F32 => map(x, out, |x: f32| T::of(x.into())),
        DType::F64 => map(x, out, T::of),
        DType::F16 if T::DTYPE == DType::F32 => intrinsics::from_f16(isa, cast_slice(x), cast_slice_mut(out)),
        DType::F16 => {
            let mut singles = [0.0; STAGE];
            for (x, out) in cast_slice(x).chunks(STAGE).zip(out.chunks_mut(STAGE)) {
                intrinsics::from_f16(isa, x, &mut singles[..x.len()]);
                map(cast_slice(&singles[..x.len()]), out, |x: f32| T::of(x.into()));
            }
        }
    })
}

/// `x` in the working type: itself if it has that type, and otherwise the start of `room`.
pub fn widened<'a, T: Working>(isa: Isa, dtype: DType, x: &'a [u8], room: &'a mut [T]) -> &'a [T] {
    if dtype == T::DTYPE {
        return cast_slice(x);
    }
    let room = &mut room[..x.len() / dtype.size()];
    load(isa, dtype, x, room);
    room
}

/// Splits 64-bit integers into two floats whose sum is exact.
pub fn load_parts(isa: Isa, dtype: DType, x: &[u8], high: &mut [f64], low: &mut [f64]) {
    assert!(x.len() == 8 * high.len() && high.len() == low.len());
    let signed = dtype == DType::I64;
    vectorized!(isa => {
        map(x, low, |x: u64| f64::from(excess(x, signed) as i32));
        match signed {
            true => map(x, high, |x: u64| (x - excess(x, true)) as i64 as f64),
            false => map(x, high, |x: u64| (x - excess(x, false)) as f64),
        }
    })
}

/// The low bits of a 64-bit integer that float64 may have no room for.
#[inline(always)]
fn excess(x: u64, signed: bool) -> u64 {
    let size = if signed { (x as i64).unsigned_abs() } else { x };
    if size > 1 << 53 { x & (STICKY - 1) } else { 0 }
}

/// Stores each `function(x)`, and returns whether all of them fit.
#[inline(always)]
fn try_map<A: Copy, B: Pod>(x: &[A], out: &mut [u8], function: impl Fn(A) -> (B, bool)) -> bool {
    let mut all_fit = true;
    for (out, &x) in cast_slice_mut(out).iter_mut().zip(x) {
        let fits;
        (*out, fits) = function(x);
        all_fit &= fits;
    }
    all_fit
}

/// Converts to `dtype`. Returns false if a finite value became infinite or an integer type cannot hold one.
pub fn store<T: Working>(isa: Isa, x: &[T], dtype: DType, out: &mut [u8]) -> bool {
    assert_eq!(x.len() * dtype.size(), out.len());
    match dtype {
        DType::F64 => vectorized!(isa => try_map(x, out, |x| (x.wide(), true))),
        DType::F32 => vectorized!(isa => try_map(x, out, |x| {
            let single = x.wide() as f32;
            (single, Real::is_finite(single) | !x.is_finite())
        })),
        DType::F16 | DType::BF16 if T::DTYPE == DType::F32 => store_half(isa, cast_slice(x), dtype, out),
        DType::F16 | DType::BF16 => x.chunks(STAGE).zip(out.chunks_mut(2 * STAGE)).fold(true, |all_fit, (x, out)| {
            let singles = &mut [0.0; STAGE][..x.len()];
            let room = &mut *singles;
            vectorized!(isa => map(cast_slice(x), room, scalar::to_f32_sticky));
            store_half(isa, singles, dtype, out) & all_fit
        }),
        DType::Small(float) => small::store(isa, x, float, out),
        _ => store_integer(isa, x, dtype, out),
    }
}

fn store_half(isa: Isa, x: &[f32], dtype: DType, out: &mut [u8]) -> bool {
    // The ties between the largest finite value and the next power of two.
    let overflow = if dtype == DType::F16 { 65520.0 } else { f32::from_bits(0x7f7f_8000) };
    vectorized!(isa => {
        match dtype {
            DType::BF16 => map(cast_slice(x), cast_slice_mut(out), scalar::f32_to_bf16),
            _ => intrinsics::to_f16(isa, x, cast_slice_mut(out)),
        }
        // One cheap pass settles it, unless some value is huge or not finite.
        x.iter().fold(0.0, |peak: f32, x| peak.higher(x.abs())) < overflow
            || x.iter().fold(0.0, |peak: f32, x| peak.higher(x.abs().only_if(Real::is_finite(*x)))) < overflow
    })
}

fn store_integer<T: Working>(isa: Isa, x: &[T], dtype: DType, out: &mut [u8]) -> bool {
    let (lo, hi) = dtype.limits();
    // Both are powers of two or 0, so they are exact.
    let (lo, end) = (lo as f64, (hi + 1) as f64);
    /// Good for any integer well within `R`'s precision.
    #[inline(always)]
    fn small<R: Real>(x: R, lo: f64, end: f64) -> (u64, bool) {
        ((x + R::SHIFT).bits(), x.is_at_least(R::of(lo)) & x.is_below(R::of(end)) & x.equals(x + R::SHIFT - R::SHIFT))
    }
    vectorized!(isa => match dtype.size() {
        1 => try_map(x, out, |x| (small(x, lo, end).0 as u8, small(x, lo, end).1)),
        2 => try_map(x, out, |x| (small(x, lo, end).0 as u16, small(x, lo, end).1)),
        4 => try_map(x, out, |x| (small(x.wide(), lo, end).0 as u32, small(x.wide(), lo, end).1)),
        _ => try_map(x, out, |x| {
            const WORD: f64 = (1_u64 << 32) as f64;
            let high = x.wide() / WORD + f64::SHIFT;
            let (low, whole) = small(x.wide() - (high - f64::SHIFT) * WORD, -WORD, WORD);
            let value = (high.to_bits() << 32).wrapping_add(low.wrapping_sub(f64::SHIFT.to_bits()));
            (value, whole & (x.wide() >= lo) & (x.wide() < end))
        }),
    })
}

/// Converts between any two types. Returns false where [`store`] would.
pub fn convert(isa: Isa, from: DType, x: &[u8], to: DType, out: &mut [u8]) -> bool {
    assert_eq!(x.len() * to.size(), out.len() * from.size());
    if from == to {
        out.copy_from_slice(x);
        return true;
    }
    let too_wide = !DType::F64.holds(from);
    if too_wide && to.is_integer() && to.size() == 8 {
        return vectorized!(isa => try_map(cast_slice(x), out, |x: i64| (x, x >= 0)));
    }
    if matches!(to, DType::F32 | DType::F64) && from != DType::F64 {
        with_real!(to == DType::F64, T => load::<T>(isa, from, x, cast_slice_mut(out)));
        return true;
    }
    with_real!(!DType::F32.holds(from), T => {
        let mut room = [T::ZERO; STAGE];
        x.chunks(STAGE * from.size()).zip(out.chunks_mut(STAGE * to.size())).fold(true, |all_fit, (x, out)| {
            let values = if too_wide { load_sticky(isa, from, x, &mut room) } else { widened(isa, from, x, &mut room) };
            store(isa, values, to, out) & all_fit
        })
    })
}

/// Loads 64-bit integers rounded to odd, so that storing them is their only true rounding.
fn load_sticky<'a, T: Working>(isa: Isa, dtype: DType, x: &[u8], room: &'a mut [T]) -> &'a [T] {
    let sticky = |x: u64, signed: bool| if excess(x, signed) != 0 { (x - excess(x, signed)) | STICKY } else { x };
    let out = &mut room[..x.len() / 8];
    vectorized!(isa => match dtype {
        DType::I64 => map(x, out, |x| T::of_i64(sticky(x, true) as i64)),
        _ => map(x, out, |x| T::of_u64(sticky(x, false))),
    });
    &room[..x.len() / 8]
}

/// Copies words of `size` bytes from any address, and makes them little-endian.
pub fn copy_words(isa: Isa, size: usize, big_endian: bool, x: &[u8], out: &mut [u8]) {
    assert_eq!(x.len(), out.len());
    // The compiler would turn a plain copy into a call of `memcpy`, which is slow between unlike alignments. An OR with
    // a zero that it cannot see keeps the loop.
    let nothing = std::hint::black_box(0_u64);
    with_word!(size, Word => vectorized!(isa => match big_endian {
        true => map(x, cast_slice_mut(out), Word::from_be_bytes),
        false => map(x, cast_slice_mut(out), |bytes| Word::from_le_bytes(bytes) | nothing as Word),
    }))
}
