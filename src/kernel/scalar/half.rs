//! The 16-bit floats, as bits. Narrowing rounds to nearest, ties to even.

use super::Real;

/// The difference between the exponent biases of float32 and float16, in place.
const REBIAS: u32 = (127 - 15) << 23;
const F16_LEAST_NORMAL: f32 = 1.0 / 16384.0;

#[inline(always)]
pub fn f16_to_f32(half: u16) -> f32 {
    let shifted = u32::from(half & 0x7fff) << 13;
    let magnitude = if shifted >= 0x7c00 << 13 {
        shifted | f32::INFINITY.to_bits()
    } else if shifted >= 1 << 23 {
        shifted + REBIAS
    } else {
        // Give a subnormal the leading one that it lacks, then take it away again.
        (f32::from_bits(shifted | F16_LEAST_NORMAL.to_bits()) - F16_LEAST_NORMAL).to_bits()
    };
    f32::from_bits(magnitude | u32::from(half & 0x8000) << 16)
}

#[inline(always)]
pub fn f32_to_f16(x: f32) -> u16 {
    let size = x.abs();
    let magnitude = if size.is_below(F16_LEAST_NORMAL) {
        // The last place of 0.5 is that of a float16 subnormal, so the addition does the rounding.
        (size + 0.5).to_bits() - 0.5_f32.to_bits()
    } else if size.is_below(65536.0) {
        drop_bits(size.to_bits() - REBIAS, 13)
    } else if Real::is_nan(size) {
        0x7e00
    } else {
        0x7c00
    };
    (magnitude | (x.to_bits() >> 16 & 0x8000)) as u16
}

#[inline(always)]
pub fn bf16_to_f32(half: u16) -> f32 {
    f32::from_bits(u32::from(half) << 16)
}

#[inline(always)]
pub fn f32_to_bf16(x: f32) -> u16 {
    (if Real::is_nan(x) { x.to_bits() >> 16 | 0x40 } else { drop_bits(x.to_bits(), 16) }) as u16
}

#[inline(always)]
fn drop_bits(bits: u32, count: u32) -> u32 {
    bits.wrapping_add((1 << (count - 1)) - 1 + (bits >> count & 1)) >> count
}

/// Rounds to odd: the last bit records that something was lost. Rounding the result to a 16-bit float
/// then gives what rounding `x` itself would.
#[inline(always)]
pub fn to_f32_sticky(x: f64) -> f32 {
    let nearest = x as f32;
    let (grew, shrank) = (f64::from(nearest).abs() > x.abs(), f64::from(nearest).abs() < x.abs());
    f32::from_bits((nearest.to_bits() - u32::from(grew)) | u32::from(grew | shrank))
}
