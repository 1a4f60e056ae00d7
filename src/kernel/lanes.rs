//! One float32 for each block of a batch. Code on [`Lanes`] reads like code on one block, with `pick` in place of `if`.

use super::scalar::Real;
use crate::kernel::{Axis, Isa, copy_strided};
use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

/// Two of the widest vectors, so that one's sums advance while the other's wait.
pub const LANES: usize = 32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Lanes(pub [f32; LANES]);

#[derive(Clone, Copy)]
pub struct Mask([bool; LANES]);

/// One byte for each block of a batch.
pub type Bytes = [u8; LANES];

/// An array with `$value` for each `$lane`.
macro_rules! each {
    ($lane:ident => $value:expr) => {{
        let mut all = [Default::default(); LANES];
        let mut $lane = 0;
        while $lane < LANES {
            all[$lane] = $value;
            $lane += 1;
        }
        all
    }};
}
pub(super) use each;

/// Stores the result of one turn of a loop. The barrier keeps the compiler from vectorizing that loop a second time,
/// across its turns, which it does with gathers at a tenth of the speed.
#[inline(always)]
pub fn put<T>(place: &mut T, value: T) {
    *place = value;
    std::hint::black_box(());
}

/// From here on, floats are integers that show in their low bits.
const INTEGERS: f32 = (1 << 23) as f32;
/// Adding this rounds to an integer, ties to even, and leaves room for a sign.
const ROUNDING: f32 = 1.5 * INTEGERS;

impl From<f32> for Lanes {
    #[inline(always)]
    fn from(value: f32) -> Self {
        Self([value; LANES])
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $operator:tt),*) => {$(
        impl<T: Into<Self>> $trait<T> for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: T) -> Self {
                let other: Self = other.into();
                Self(each!(lane => self.0[lane] $operator other.0[lane]))
            }
        }
    )*};
}
arithmetic!(Add add +, Sub sub -, Mul mul *, Div div /);

macro_rules! comparisons {
    ($($method:ident $of_one:ident),*) => {$(
        #[inline(always)]
        pub fn $method(self, other: impl Into<Self>) -> Mask {
            let other: Self = other.into();
            Mask(each!(lane => self.0[lane].$of_one(other.0[lane])))
        }
    )*};
}

impl Neg for Lanes {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(each!(lane => -self.0[lane]))
    }
}

impl Lanes {
    pub const ZERO: Self = Self([0.0; LANES]);

    comparisons!(below is_below, above is_above, equal_to equals);

    #[inline(always)]
    pub fn differs(self, other: impl Into<Self>) -> Mask {
        !self.equal_to(other)
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        Self(each!(lane => self.0[lane].abs()))
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        Self(each!(lane => self.0[lane].sqrt()))
    }

    /// Of two that are equal or unordered, this keeps `self`.
    #[inline(always)]
    pub fn min(self, other: impl Into<Self>) -> Self {
        let other: Self = other.into();
        other.below(self).pick(other, self)
    }

    #[inline(always)]
    pub fn max(self, other: impl Into<Self>) -> Self {
        let other: Self = other.into();
        other.above(self).pick(other, self)
    }

    /// `numerator / self`, or 0 where that would divide by 0.
    #[inline(always)]
    pub fn dividing(self, numerator: impl Into<Self>) -> Self {
        self.differs(0.0).pick(numerator.into() / self, 0.0)
    }

    /// 2^23 plus the low `bits` of the nearest integer.
    #[inline(always)]
    fn low_bits(self, bits: u32) -> Self {
        let rounded = self + ROUNDING;
        Self(each!(lane => f32::from_bits(rounded.0[lane].to_bits() & ((1 << bits) - 1) | INTEGERS.to_bits())))
    }

    /// The nearest integer, kept within `low` and `high`. As in ggml, one beyond 2^22 wraps first, and NaN gives 0.
    #[inline(always)]
    pub fn nearest(self, low: f32, high: f32) -> Self {
        let (rounded, low, high) = (self.low_bits(23), low + ROUNDING, high + ROUNDING);
        let raised = rounded.above(low).pick(rounded, low);
        raised.below(high).pick(raised, high) - ROUNDING
    }

    /// The nearest integer, as an unsigned byte would hold it. What is not finite gives 0.
    #[inline(always)]
    pub fn wrapped(self) -> Self {
        self.low_bits(8) - INTEGERS
    }

    #[inline(always)]
    pub fn floor(self) -> Self {
        let rounded = self + ROUNDING - ROUNDING;
        rounded.above(self).pick(rounded - 1.0, rounded)
    }

    /// The low bytes of integers.
    #[inline(always)]
    pub fn to_bytes(self) -> Bytes {
        let rounded = self + ROUNDING;
        each!(lane => rounded.0[lane].to_bits() as u8)
    }

    #[inline(always)]
    pub fn of_signed(bytes: Bytes) -> Self {
        Self(each!(lane => (bytes[lane] as i8).into()))
    }
}

impl Mask {
    pub const NONE: Self = Self([false; LANES]);

    #[inline(always)]
    pub fn pick(self, yes: impl Into<Lanes>, no: impl Into<Lanes>) -> Lanes {
        let (yes, no): (Lanes, Lanes) = (yes.into(), no.into());
        Lanes(each!(lane => {
            let (yes, no) = (yes.0[lane], no.0[lane]);
            if self.0[lane] { yes } else { no }
        }))
    }

    #[inline(always)]
    pub fn any(self) -> bool {
        self.0 != Self::NONE.0
    }
}

impl BitAnd for Mask {
    type Output = Self;

    #[inline(always)]
    fn bitand(self, other: Self) -> Self {
        Self(each!(lane => self.0[lane] & other.0[lane]))
    }
}

impl BitOr for Mask {
    type Output = Self;

    #[inline(always)]
    fn bitor(self, other: Self) -> Self {
        Self(each!(lane => self.0[lane] | other.0[lane]))
    }
}

impl Not for Mask {
    type Output = Self;

    #[inline(always)]
    fn not(self) -> Self {
        Self(each!(lane => !self.0[lane]))
    }
}

/// Gives a lane to each run of `out.len()` items in `runs`, which start `stride` apart. Other lanes keep what they had.
pub fn spread<W: Pod, L: Pod>(isa: Isa, runs: &[W], stride: usize, out: &mut [L]) {
    let within = Axis { len: out.len(), from: 1, to: LANES };
    let across = Axis { len: runs.len().div_ceil(stride), from: stride, to: 1 };
    copy_strided(isa, runs, within, across, cast_slice_mut(out));
}

/// Lays as many lanes end to end as `runs` has room for.
pub fn collect<L: Pod, W: Pod>(isa: Isa, lanes: &[L], runs: &mut [W]) {
    let across = Axis { len: runs.len() / lanes.len(), from: 1, to: lanes.len() };
    copy_strided(isa, cast_slice(lanes), across, Axis { len: lanes.len(), from: LANES, to: 1 }, runs);
}
