//! The search behind `--calibrate mse`: which fraction of a group's range gives the least squared error.
//!
//! The lanes hold candidates, not elements. So each error is summed in the order of the elements on every
//! ISA and on the GPU, and a group of four values fills the vectors as well as a group of thousands.

use super::{Group, Real, Recipe, Rounder, Rounding, Rule};

/// The candidates are 100/100, 99/100, ... 1/100 of the range.
pub const FRACTIONS: usize = 100;
const LANES: usize = 16;
/// Summing in two levels keeps the rounding error of a long sum far below the margin.
const TERMS: usize = 256;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Search<T> {
    pub recipe: Recipe<T>,
    pub rule: Rule,
}

impl<T: Real> Search<T> {
    /// A shrunken range must lose less than this share of what the whole one does: a smaller gain may be
    /// only the rounding of the sums.
    pub const MARGIN: f64 = 0.9995;

    #[inline(always)]
    pub fn fraction(candidate: usize) -> T {
        T::of(f64::from((FRACTIONS as i32 - candidate as i32).max(1))) / T::of(FRACTIONS as f64)
    }

    #[inline(always)]
    pub fn candidate(&self, above: T, below: T, candidate: usize) -> Group<T> {
        self.recipe.derive(above * Self::fraction(candidate), below * Self::fraction(candidate))
    }

    /// The squared error of one value, in units of the scale. For stochastic rounding, its expectation.
    #[inline(always)]
    pub fn loss(&self, x: T, factor: T, zero: T, rounder: Rounder) -> T {
        let early = zero.only_if(self.rule.zero_point_first);
        let exact = self.rule.quotient(x, factor) + early;
        let clamped = exact.at_least(self.recipe.lo - (zero - early)).at_most(self.recipe.hi - (zero - early));
        if rounder.mode == Rounding::Stochastic {
            let fraction = clamped - Rounder { mode: Rounding::Floor, ..rounder }.round(clamped, T::ZERO);
            return fraction * (T::ONE - fraction) + (exact - clamped) * (exact - clamped);
        }
        let error = exact - rounder.round(clamped, T::ZERO);
        error * error
    }

    /// The best fraction for the finite values `x`, whose range is `-below..=above`.
    #[inline(always)]
    pub fn best_fraction(&self, x: &[T], above: T, below: T, rounder: Rounder) -> T {
        let unit = self.recipe.derive(above, below).scale;
        let (mut best, mut least) = (0, T::MAX);
        let mut first = 0;
        while first < FRACTIONS {
            let (mut size, mut factor, mut zero) = ([T::ZERO; LANES], [T::ZERO; LANES], [T::ZERO; LANES]);
            for lane in 0..LANES {
                let group = self.candidate(above, below, first + lane);
                (size[lane], factor[lane], zero[lane]) = (group.scale / unit, group.factor, group.zero);
            }
            let losses = self.losses(x, &factor, &zero, rounder);
            for lane in 0..LANES {
                let loss = losses[lane] * size[lane] * size[lane];
                if loss < least {
                    best = first + lane;
                    least = if best == 0 { loss * T::of(Self::MARGIN) } else { loss };
                }
            }
            if self.clipping(above / unit + below / unit, size[LANES - 1]) >= least {
                break;
            }
            first += LANES;
        }
        Self::fraction(best)
    }

    #[inline(always)]
    fn losses(&self, x: &[T], factor: &[T; LANES], zero: &[T; LANES], rounder: Rounder) -> [T; LANES] {
        let mut total = [T::ZERO; LANES];
        for terms in x.chunks(TERMS) {
            let mut sum = [T::ZERO; LANES];
            for &x in terms {
                for lane in 0..LANES {
                    sum[lane] = sum[lane] + self.loss(x, factor[lane], zero[lane], rounder);
                }
            }
            for lane in 0..LANES {
                total[lane] = total[lane] + sum[lane];
            }
        }
        total
    }

    /// What the extreme values alone must lose under a scale of `size` or less, which ends the search.
    #[inline(always)]
    fn clipping(&self, range: T, size: T) -> T {
        let Recipe { lo, hi, middle, symmetric, .. } = self.recipe;
        let reach = if symmetric { (hi - middle).at_least(middle - lo) } else { hi - lo };
        let excess = (range - reach * size).at_least(T::ZERO);
        excess * excess * if symmetric { T::ONE } else { T::HALF }
    }
}
