//! What every search for a step starts from, and how it judges a trial. The order of each product decides the bits.

use super::lanes::{Lanes, Mask};

/// The first of the values that are largest in size.
#[inline(always)]
pub fn peak(x: &[Lanes]) -> Lanes {
    let mut peak = Lanes::ZERO;
    for &x in x {
        peak = x.abs().above(peak.abs()).pick(x, peak);
    }
    peak
}

#[inline(always)]
pub fn bounds(x: &[Lanes]) -> (Lanes, Lanes) {
    let (mut low, mut high) = (x[0], x[0]);
    for &x in x {
        (low, high) = (low.min(x), high.max(x));
    }
    (low, high)
}

/// The sums of a weighted least-squares fit of `x` to `step * level`.
#[derive(Clone, Copy)]
pub struct Fit {
    pub products: Lanes,
    pub squares: Lanes,
}

impl Fit {
    pub const EMPTY: Self = Self { products: Lanes::ZERO, squares: Lanes::ZERO };

    #[inline(always)]
    pub fn with(self, x: Lanes, w: Lanes, level: Lanes) -> Self {
        Self { products: self.products + w * x * level, squares: self.squares + w * level * level }
    }

    #[inline(always)]
    pub fn step(self) -> Lanes {
        self.squares.above(0.0).pick(self.products / self.squares, 0.0)
    }

    /// Takes the place of `step` where it explains more of the values than the `best` so far, and says where.
    #[inline(always)]
    pub fn challenge(self, step: &mut Lanes, best: &mut Lanes) -> Mask {
        let wins = self.squares.above(0.0) & (self.products * self.products).above(*best * self.squares);
        *step = wins.pick(self.products / self.squares, *step);
        *best = wins.pick(*step * self.products, *best);
        wins
    }
}
