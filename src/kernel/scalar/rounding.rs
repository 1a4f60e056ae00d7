//! The rounding modes. Each is exact for every input and keeps the sign of zero, infinities and NaN.

use super::Real;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Rounding {
    Even,
    Away,
    Zero,
    Floor,
    Ceil,
    HalfUp,
    HalfDown,
    HalfZero,
    Odd,
    Stochastic,
}

impl Rounding {
    /// Each mode with its name and meaning, in the order of the declaration.
    pub const ALL: [(Self, &'static str, &'static str); 10] = [
        (Self::Even, "even", "to nearest, ties to even"),
        (Self::Away, "away", "to nearest, ties away from zero"),
        (Self::Zero, "zero", "toward zero"),
        (Self::Floor, "floor", "down"),
        (Self::Ceil, "ceil", "up"),
        (Self::HalfUp, "half-up", "to nearest, ties up"),
        (Self::HalfDown, "half-down", "to nearest, ties down"),
        (Self::HalfZero, "half-zero", "to nearest, ties toward zero"),
        (Self::Odd, "odd", "to nearest, ties to odd"),
        (Self::Stochastic, "stochastic", "up with a probability equal to the fraction"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    pub fn is_nearest(self) -> bool {
        !matches!(self, Self::Zero | Self::Floor | Self::Ceil | Self::Stochastic)
    }

    pub fn meaning(self) -> &'static str {
        Self::ALL[self as usize].2
    }
}

/// Compiles `$body` once per mode, with `$constant` that mode, so that its loop has no branch.
macro_rules! with_constant_mode {
    ($mode:expr, $constant:ident => $body:expr) => {
        $crate::kernel::scalar::with_constant_mode!(
            @each $mode, $constant, $body, Even Away Zero Floor Ceil HalfUp HalfDown HalfZero Odd Stochastic
        )
    };
    (@each $mode:expr, $constant:ident, $body:expr, $($name:ident)*) => {
        match $mode {
            $(Rounding::$name => {
                const $constant: Rounding = Rounding::$name;
                $body
            })*
        }
    };
}
pub(crate) use with_constant_mode;

/// Rounds to integers.
#[derive(Clone, Copy)]
pub struct Rounder {
    pub mode: Rounding,
    /// Whether the target has rounding instructions. Without them each would be a call into libm.
    pub native: bool,
}

impl Rounder {
    /// `noise` lies between 0 and 1, and only the stochastic mode reads it.
    #[inline(always)]
    pub fn round<T: Real>(self, x: T, noise: T) -> T {
        match self.mode {
            Rounding::Even => self.even(x),
            Rounding::Zero => self.trunc(x),
            Rounding::Floor => self.floor(x),
            Rounding::Ceil if self.native => x.native_ceil(),
            Rounding::Ceil => -self.floor(-x),
            // Adding a whole half would carry 0.49999997 up to 1; the number just below it carries only ties.
            Rounding::Away => self.trunc(x + T::of_bits(T::HALF.bits() - 1).copysign(x)),
            Rounding::HalfUp => self.nearest(x, x.is_above(T::ZERO)),
            Rounding::HalfDown => self.nearest(x, x.is_below(T::ZERO)),
            Rounding::HalfZero => self.nearest(x, false),
            Rounding::Odd => {
                let even = self.even(x);
                if (x - even).abs().equals(T::HALF) { x + (x - even) } else { even }
            }
            Rounding::Stochastic => {
                let down = self.floor(x);
                (down + T::ONE.only_if(noise.is_below(x - down))).copysign(x)
            }
        }
    }

    #[inline(always)]
    fn even<T: Real>(self, x: T) -> T {
        if self.native {
            return x.native_even();
        }
        let shift = T::WHOLE.only_if(x.abs().is_below(T::WHOLE));
        (x.abs() + shift - shift).copysign(x)
    }

    #[inline(always)]
    fn floor<T: Real>(self, x: T) -> T {
        if self.native { x.native_floor() } else { self.even(x) - T::ONE.only_if(self.even(x).is_above(x)) }
    }

    #[inline(always)]
    fn trunc<T: Real>(self, x: T) -> T {
        if self.native { x.native_trunc() } else { self.floor(x.abs()).copysign(x) }
    }

    #[inline(always)]
    fn nearest<T: Real>(self, x: T, tie_goes_outward: bool) -> T {
        let inner = self.trunc(x.abs());
        let least_fraction = if tie_goes_outward { T::HALF } else { T::of_bits(T::HALF.bits() + 1) };
        (inner + T::ONE.only_if((x.abs() - inner).is_at_least(least_fraction))).copysign(x)
    }
}

/// Spreads a seed over 64 bits, so that neighbouring seeds give unrelated noise.
pub fn noise_key(seed: u64) -> u64 {
    let low = mix(seed as u32 ^ 0x9e37_79b9);
    let high = mix((seed >> 32) as u32 ^ low);
    u64::from(high) << 32 | u64::from(mix(low.wrapping_add(high)))
}

/// A number spread evenly between 0 and 1 that depends on the key and the element's C-order index alone.
#[inline(always)]
pub fn noise<T: Real>(key: u64, index: u64) -> T {
    let high = ((index >> 32) as u32).wrapping_mul(0x9e37_79b9) ^ (key >> 32) as u32;
    let hash = mix(mix(index as u32 ^ key as u32).wrapping_add(high));
    T::of(f64::from(((hash >> 8) | 1) as i32 as f32 / (1 << 24) as f32))
}

/// The multipliers are MurmurHash3's. They are 32 bits wide because every ISA has that product.
#[inline(always)]
fn mix(x: u32) -> u32 {
    let x = (x ^ (x >> 16)).wrapping_mul(0x85eb_ca6b);
    let x = (x ^ (x >> 13)).wrapping_mul(0xc2b2_ae35);
    x ^ (x >> 16)
}
