//! The search behind `--calibrate mse`: which fraction of a group's range gives the least squared error.
//!
//! The lanes hold candidates, not elements. So each error is summed in the order of the elements on every
//! ISA and on the GPU, and a group of four values fills the vectors as well as a group of thousands.

use super::{Arithmetic, Real, Recipe, Rounder, Rounding};

/// The candidates are 100/100, 99/100, ... 1/100 of the range.
pub const FRACTIONS: usize = 100;
const LANES: usize = 16;
/// Summing in two levels keeps the rounding error of a long sum far below the margin.
const TERMS: usize = 256;

/// The last fraction is repeated to fill the lanes.
const FRACTION_TABLE: &[f32; FRACTIONS.next_multiple_of(LANES)] = &{
    let (mut table, mut index) = ([1.0 / FRACTIONS as f32; FRACTIONS.next_multiple_of(LANES)], 0);
    while index < FRACTIONS {
        table[index] = (FRACTIONS - index) as f32 / FRACTIONS as f32;
        index += 1;
    }
    table
};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Search<T> {
    pub recipe: Recipe<T>,
    pub rule: Arithmetic,
}

pub struct Candidates<T, const N: usize> {
    pub scale: [T; N],
    pub factor: [T; N],
    pub zero: [T; N],
}

impl<T: Real> Search<T> {
    /// A shrunken range must lose less than this share of what the whole one does: a smaller gain may be
    /// only the rounding of the sums.
    pub const MARGIN: f64 = 0.9995;

    #[inline(always)]
    pub fn fraction(candidate: usize) -> T {
        T::of(FRACTION_TABLE[candidate.min(FRACTIONS - 1)].into())
    }

    /// The `N` candidates from `first` on, for a group whose range is `-below..=above`.
    #[inline(always)]
    pub fn candidates<const N: usize>(&self, above: T, below: T, first: usize) -> Candidates<T, N> {
        let mut all = Candidates { scale: [T::ZERO; N], factor: [T::ZERO; N], zero: [T::ZERO; N] };
        for (lane, &fraction) in FRACTION_TABLE[first.min(FRACTION_TABLE.len() - N)..][..N].iter().enumerate() {
            (all.factor[lane], all.zero[lane]) = (above * T::of(fraction.into()), below * T::of(fraction.into()));
        }
        self.recipe.derive(&mut all.factor, &mut all.zero, &mut all.scale);
        if self.recipe.symmetric {
            all.zero = [self.recipe.middle; N];
        }
        all
    }

    /// The squared error of one value, in units of the scale. For stochastic rounding, its expectation.
    #[inline(always)]
    pub fn loss(&self, x: T, factor: T, zero: T, rounder: Rounder) -> T {
        // Adding minus zero changes nothing, so the compiler can drop it.
        let early = if self.rule.zero_point_first { zero } else { -T::ZERO };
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
        let (mut best, mut least, mut unit) = (0, T::MAX, T::ONE);
        let mut first = 0;
        while first < FRACTIONS {
            let Candidates { scale, factor, zero } = self.candidates::<LANES>(above, below, first);
            let mut losses = self.losses(x, &factor, &zero, rounder);
            unit = if first == 0 { scale[0] } else { unit };
            for lane in 0..LANES {
                losses[lane] = losses[lane] * (scale[lane] / unit) * (scale[lane] / unit);
            }
            least = if first == 0 { losses[0] * T::of(Self::MARGIN) } else { least };
            for (lane, &loss) in losses.iter().enumerate() {
                (best, least) = if loss.is_below(least) { (first + lane, loss) } else { (best, least) };
            }
            if self.clipping(x, [above, below], unit, scale[LANES - 1] / unit, zero[LANES - 1]).is_at_least(least) {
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

    /// What clipping alone must lose, in squared `unit`s, under a scale of `size` units or less. It ends the search.
    #[inline(always)]
    fn clipping(&self, x: &[T], [above, below]: [T; 2], unit: T, size: T, zero: T) -> T {
        let Recipe { lo, hi, symmetric, pow2, .. } = self.recipe;
        // How far the zero point may still move.
        let drift = if symmetric {
            T::ZERO
        } else if pow2 {
            hi - lo
        } else {
            T::ONE
        };
        let (least, most, inverse) = ((lo - zero - drift) * size, (hi - zero + drift) * size, T::ONE / unit);
        let mut sums = [T::ZERO; LANES];
        // Values that do not fill the lanes are left out, which only weakens the bound. The peaks stand in for them.
        let peak_excess = (above.at_least(below) * inverse - most.at_least(-least)).at_least(T::ZERO);
        for values in x.as_chunks::<LANES>().0 {
            for lane in 0..LANES {
                let excess = values[lane] * inverse - (values[lane] * inverse).at_least(least).at_most(most);
                sums[lane] = sums[lane] + excess * excess;
            }
        }
        sums.into_iter().fold(T::ZERO, |total, sum| total + sum).at_least(peak_excess * peak_excess)
    }
}
