//! IEEE 754-2019 maximumNumber and minimumNumber.
//!
//! They work on bits, because the instructions of different CPUs disagree about zeros and signalling NaNs.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Extremum {
    Max,
    Min,
}

impl Extremum {
    #[inline(always)]
    pub fn of_integers<I: Ord>(self, a: I, b: I) -> I {
        if self == Self::Max { a.max(b) } else { a.min(b) }
    }
}

/// The bits of a float, as a signed integer.
pub trait FloatBits: Copy {
    /// `infinity` is the bits of the format's infinity, which is all that tells two formats of one size apart.
    fn extremum(self, other: Self, which: Extremum, infinity: Self) -> Self;
}

macro_rules! float_bits {
    ($($bits:ty),*) => {$(
        impl FloatBits for $bits {
            #[inline(always)]
            fn extremum(self, other: Self, which: Extremum, infinity: Self) -> Self {
                let is_nan = |x: Self| x & Self::MAX > infinity;
                // As integers, floats are in order unless both are negative, when the order is reversed.
                let other_is_greater = (other > self) != (self & other < 0);
                let winner = if other_is_greater == (which == Extremum::Max) { other } else { self };
                let quiet_nan = infinity | infinity >> 1;
                let survivor = if is_nan(other) { quiet_nan } else { other };
                if is_nan(self) { survivor } else if is_nan(other) { self } else { winner }
            }
        }
    )*};
}

float_bits!(i16, i32, i64);
