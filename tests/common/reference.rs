//! The arithmetic of the manual, as plainly as it can be written. It shares no code with the kernels.

pub const MODES: [&str; 9] = ["even", "away", "zero", "floor", "ceil", "half-up", "half-down", "half-zero", "odd"];

/// `mode` is an index of [`MODES`].
pub fn round(x: f64, mode: usize) -> f64 {
    let (down, up) = (x.floor(), x.ceil());
    let is_even = |whole: f64| (whole / 2.0).floor() * 2.0 == whole;
    let goes_up = match mode {
        _ if down == up || x.is_nan() => return x,
        2 => x < 0.0,
        3 => false,
        4 => true,
        _ if x != down + 0.5 => x > down + 0.5,
        0 => is_even(up),
        1 => x > 0.0,
        5 => true,
        6 => false,
        7 => x < 0.0,
        _ => is_even(down),
    };
    if goes_up { up } else { down }
}

#[derive(Clone, Copy, Debug)]
pub struct Quantizer {
    pub lo: i64,
    pub hi: i64,
    pub mode: usize,
    pub reciprocal: bool,
    pub zero_point_first: bool,
    pub wrap: bool,
    pub double: bool,
}

impl Quantizer {
    pub const INT8: Self =
        Self { lo: -128, hi: 127, mode: 0, reciprocal: false, zero_point_first: false, wrap: false, double: false };

    /// One float32 operation done in float64 and then rounded is still rounded only once in effect.
    pub fn working(self, x: f64) -> f64 {
        if self.double { x } else { f64::from(x as f32) }
    }

    pub fn code(self, x: f64, scale: f64, zero: f64) -> i64 {
        let quotient = self.working(if self.reciprocal { x * self.working(1.0 / scale) } else { x / scale });
        let (rounded, zero) = match self.zero_point_first {
            _ if x.is_nan() => (0.0, zero),
            true => (round(self.working(quotient + zero), self.mode), 0.0),
            false => (round(quotient, self.mode), zero),
        };
        let codes = self.hi - self.lo + 1;
        match self.wrap {
            true => ((rounded % codes as f64) as i64 + zero as i64 - self.lo).rem_euclid(codes) + self.lo,
            false => (rounded + zero).clamp(self.lo as f64, self.hi as f64) as i64,
        }
    }

    /// The scale and zero point of a group.
    pub fn derive(self, group: &[f64], symmetric: bool) -> (f64, f64) {
        let (min, max) = group.iter().fold((0.0, 0.0), |(min, max), x| (x.min(min), x.max(max)));
        let (lo, hi) = (self.lo as f64, self.hi as f64);
        let scale = if symmetric { max.max(-min) / ((hi - lo) / 2.0) } else { self.working(max - min) / (hi - lo) };
        let scale = if min == max { 1.0 } else { self.working(scale).max(f32::MIN_POSITIVE.into()) };
        let zero = round(self.working(lo - self.working(min / scale)), 0).clamp(lo, hi);
        (scale, if symmetric { (lo + hi) / 2.0 } else { zero })
    }
}

pub fn fmax(a: f64, b: f64) -> f64 {
    if b.is_nan() || a > b || (a == b && a.is_sign_positive()) { a } else { b }
}

/// The same bits, or both NaN.
pub fn identical(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
}

/// Ties, integers, their float32 neighbours, and some values out of range.
pub fn near_ties(seed: u64, scale: f64, count: usize) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut one = || {
        let x = (f64::from(random.i32(-600..600)) / 2.0 * scale) as f32;
        f64::from([x.next_down(), x, x.next_up(), x * random.f32()][random.usize(..4)])
    };
    (0..count).map(|_| one()).collect()
}

/// Bell-shaped float32 values.
pub fn noise(seed: u64, count: usize) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| f64::from((random.f32() + random.f32() + random.f32() - 1.4) * 2.0)).collect()
}
