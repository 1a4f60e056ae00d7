//! The sums behind the reports. Each runs in a fixed order, so it is the same on every ISA.

use super::scalar::Real;
use super::{Isa, Operand, Working, isa::vectorized};

const LANES: usize = 32;

#[inline(always)]
fn sum_pairs<T: Working>(a: &[T], b: &[T], term: impl Fn(T, T) -> T) -> T {
    let ((a, a_tail), (b, b_tail)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [T::ZERO; LANES];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            sums[lane] = sums[lane] + term(a[lane], b[lane]);
        }
    }
    let tail = a_tail.iter().zip(b_tail).fold(T::ZERO, |sum, (&a, &b)| sum + term(a, b));
    total(sums, tail)
}

#[inline(always)]
fn total<T: Working>(sums: [T; LANES], tail: T) -> T {
    // Hiding how the lanes are added up keeps that from steering, and so spoiling, the vectorized loop.
    let sums = std::hint::black_box(sums);
    let quarters: [T; 8] = std::array::from_fn(|i| (sums[i] + sums[i + 8]) + (sums[i + 16] + sums[i + 24]));
    quarters.into_iter().fold(tail, |total, sum| total + sum)
}

pub fn dot<T: Working>(isa: Isa, a: &[T], b: Operand<T>) -> T {
    assert!(b.covers(a.len()));
    vectorized!(isa => match b {
        Operand::One(b) => sum_pairs(a, a, |a, _| a) * b,
        Operand::Each(b) => sum_pairs(a, b, |a, b| a * b),
    })
}

/// The sums of `a * a`, `b * b`, `a * b` and of the squared error.
#[derive(Clone, Copy, Debug, Default)]
pub struct Products {
    pub aa: f64,
    pub bb: f64,
    pub ab: f64,
    pub noise: f64,
}

impl Products {
    pub fn add(&mut self, other: Self) {
        self.aa += other.aa;
        self.bb += other.bb;
        self.ab += other.ab;
        self.noise += other.noise;
    }
}

/// Each sum has the bits of a [`dot`], but they share one pass over the values.
pub fn products(isa: Isa, a: &[f64], b: &[f64], error: &[f64]) -> Products {
    assert!(a.len() == b.len() && a.len() == error.len());
    let [(a, a_tail), (b, b_tail), (error, error_tail)] = [a, b, error].map(<[f64]>::as_chunks::<LANES>);
    let tail = |x: &[f64], y: &[f64]| x.iter().zip(y).fold(0.0, |sum, (x, y)| sum + x * y);
    vectorized!(isa => {
        let [mut aa, mut bb, mut ab, mut noise] = [[0.0; LANES]; 4];
        for ((a, b), error) in a.iter().zip(b).zip(error) {
            for lane in 0..LANES {
                aa[lane] += a[lane] * a[lane];
                bb[lane] += b[lane] * b[lane];
                ab[lane] += a[lane] * b[lane];
                noise[lane] += error[lane] * error[lane];
            }
        }
        Products {
            aa: total(aa, tail(a_tail, a_tail)),
            bb: total(bb, tail(b_tail, b_tail)),
            ab: total(ab, tail(a_tail, b_tail)),
            noise: total(noise, tail(error_tail, error_tail)),
        }
    })
}

/// Whether the squared error of any element is more than `ratio` times its square.
pub fn any_noisier(isa: Isa, a: &[f64], error: &[f64], ratio: f64) -> bool {
    assert_eq!(a.len(), error.len());
    vectorized!(isa => a.iter().zip(error).fold(false, |any, (a, error)| any | (error * error > ratio * (a * a))))
}

/// Statistics of the finite values, and counts of the others.
#[derive(Clone, Copy, Debug)]
pub struct Moments {
    pub finite: u64,
    pub nan: u64,
    pub zeros: u64,
    pub min: f64,
    pub max: f64,
    pub mean: f64,
    /// The sum of the squared distances from the mean.
    pub scatter: f64,
}

/// Maps floats to integers of the same order, and back.
#[inline(always)]
fn ordered(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

/// `x` is overwritten.
pub fn moments(isa: Isa, x: &mut [f64]) -> Moments {
    vectorized!(isa => {
        let (mut nan, mut zeros, mut finite) = (0, 0, x.len() as u64);
        let (mut min, mut max) = (i64::MAX, i64::MIN);
        for &x in &*x {
            zeros += u64::from(x == 0.0);
            (min, max) = (min.min(ordered(x.to_bits() as i64)), max.max(ordered(x.to_bits() as i64)));
        }
        let value = |key: i64| f64::from_bits(ordered(key) as u64);
        let all_finite = value(min).is_finite() && value(max).is_finite();
        if !all_finite {
            (min, max, finite) = (i64::MAX, i64::MIN, 0);
            for &x in &*x {
                let (key, counts) = (ordered(x.to_bits() as i64), Real::is_finite(x));
                (nan, finite) = (nan + u64::from(x.is_nan()), finite + u64::from(counts));
                min = min.min(if counts { key } else { i64::MAX });
                max = max.max(if counts { key } else { i64::MIN });
            }
            x.iter_mut().for_each(|x| *x = if Real::is_finite(*x) { *x } else { f64::NAN });
        }
        let or_zero = |term: f64| term.only_if(all_finite || !term.is_nan());
        let mean = sum_pairs(x, x, |x, _| or_zero(x)) / finite as f64;
        let scatter = sum_pairs(x, x, |x, _| or_zero((x - mean) * (x - mean)));
        Moments { finite, nan, zeros, min: value(min), max: value(max), mean, scatter }
    })
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tolerance {
    pub absolute: f64,
    pub relative: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Differences {
    pub mismatches: u64,
    /// Pairs with a NaN or an infinity, and how many of those are unequal.
    pub nonfinite: u64,
    pub nonfinite_mismatches: u64,
    pub off_by_one: u64,
    pub zeroed: u64,
    pub max_error: f64,
}

impl Differences {
    pub fn add(&mut self, other: Self) {
        self.mismatches += other.mismatches;
        self.nonfinite += other.nonfinite;
        self.nonfinite_mismatches += other.nonfinite_mismatches;
        self.off_by_one += other.off_by_one;
        self.zeroed += other.zeroed;
        self.max_error = self.max_error.max(other.max_error);
    }
}

pub fn subtract(isa: Isa, a: &[f64], b: &[f64], out: &mut [f64]) {
    assert!(a.len() == out.len() && b.len() == out.len());
    vectorized!(isa => out.iter_mut().zip(a).zip(b).for_each(|((out, a), b)| *out = a - b))
}

/// Compares `b` with the reference `a`, given `error`, their difference. Pairs that are not both finite are
/// counted, and then set to 0 in all three so that sums can ignore them.
pub fn differences(isa: Isa, a: &mut [f64], b: &mut [f64], error: &mut [f64], tolerance: Tolerance) -> Differences {
    assert!(a.len() == error.len() && b.len() == error.len());
    vectorized!(isa => {
        let mut found = Differences::default();
        let mut max_error = 0.0;
        for ((&a, &b), &error) in a.iter().zip(&*b).zip(&*error) {
            found.mismatches += u64::from(error.abs() > tolerance.absolute + tolerance.relative * a.abs());
            found.off_by_one += u64::from(error.abs() == 1.0);
            found.zeroed += u64::from((b == 0.0) & (a != 0.0));
            max_error = max_error.higher(error.abs());
        }
        if !max_error.is_finite() {
            (max_error, found.mismatches) = (0.0, 0);
            for ((a, b), error) in a.iter_mut().zip(b.iter_mut()).zip(error.iter_mut()) {
                let finite = Real::is_finite(*a) & Real::is_finite(*b);
                found.nonfinite += u64::from(!finite);
                found.nonfinite_mismatches += u64::from(!finite & (*a != *b) & !(a.is_nan() & b.is_nan()));
                (*a, *b, *error) = (a.only_if(finite), b.only_if(finite), error.only_if(finite));
                found.mismatches += u64::from(error.abs() > tolerance.absolute + tolerance.relative * a.abs());
                max_error = max_error.higher(error.abs());
            }
            found.mismatches += found.nonfinite_mismatches;
        }
        Differences { max_error, ..found }
    })
}

pub fn count_unequal<W: Copy + Eq>(isa: Isa, a: &[W], b: &[W]) -> usize {
    assert_eq!(a.len(), b.len());
    vectorized!(isa => a.iter().zip(b).fold(0_u32, |count, (a, b)| count + u32::from(a != b)) as usize)
}

/// The index of the first of `x` that `is_outside` some range. Vectors rule that out, so only a failure is searched for.
#[inline(always)]
pub fn first_outside<W: Copy>(isa: Isa, x: &[W], is_outside: impl Fn(W) -> bool + Copy) -> Option<usize> {
    let any = vectorized!(isa => x.iter().fold(false, |any, &x| any | is_outside(x)));
    if any { x.iter().position(|&x| is_outside(x)) } else { None }
}
