//! The searches for a step that fits some values `x` best under the weights `w`. They serve both levels: the values
//! of a sub-block, and the steps of a block's sub-blocks. The order of every product and sum decides the bits.

use super::layout::IQ4_LEVELS;
use crate::kernel::lanes::{Lanes, Mask, put};
use crate::kernel::least_squares::{Fit, bounds, peak};
use crate::kernel::{Isa, isa::vectorized};

/// Values below this in size count as zeros.
pub const NEGLIGIBLE: f32 = 1e-15;
/// Lower than any integer that [`Lanes::nearest`] gives.
const UNBOUNDED: f32 = -(1 << 22) as f32;

/// The trials of [`affine`]: each stretches the range over `first + stride * n` more levels than there are.
#[derive(Clone, Copy)]
pub struct Trials {
    pub first: f32,
    pub stride: f32,
    pub count: u8,
    /// Whether errors count by their size, and not by its square.
    pub absolute: bool,
}

/// The step and the offset for levels from 0 to `top`. A constant block gets the step 1/∞, and wins no trial.
#[inline(never)]
pub fn affine(isa: Isa, x: &[Lanes], w: &[Lanes], top: f32, trials: Trials, codes: &mut [Lanes]) -> (Lanes, Lanes) {
    #[inline(always)]
    fn error(x: &[Lanes], w: &[Lanes], codes: &[Lanes], step: Lanes, low: Lanes, absolute: bool) -> Lanes {
        let (mut total, each) = (Lanes::ZERO, x.iter().zip(w).zip(codes));
        if absolute {
            for ((&x, &w), &code) in each {
                total = total + w * (step * code + low - x).abs();
            }
        } else {
            for ((&x, &w), &code) in each {
                let miss = step * code + low - x;
                total = total + w * (miss * miss);
            }
        }
        total
    }
    #[inline(always)]
    fn assign(x: &[Lanes], inverse: Lanes, low: Lanes, top: f32, codes: &mut [Lanes]) {
        for (code, &x) in codes.iter_mut().zip(x) {
            put(code, (inverse * (x - low)).nearest(0.0, top));
        }
    }
    vectorized!(isa => {
        let (low, high) = bounds(x);
        let (mut low, mut sum_w, mut sum_x) = (low.min(0.0), -Lanes::ZERO, -Lanes::ZERO);
        for (&x, &w) in x.iter().zip(w) {
            (sum_w, sum_x) = (sum_w + w, sum_x + w * x);
        }
        // The winner's codes are made again at the end, from these two.
        let (mut best_inverse, mut best_low) = (Lanes::from(top) / (high - low), low);
        let mut step = Lanes::from(1.0) / best_inverse;
        assign(x, best_inverse, low, top, codes);
        let mut least = error(x, w, codes, step, low, trials.absolute);
        for trial in 0..trials.count {
            let inverse = Lanes::from(trials.first + trials.stride * f32::from(trial) + top) / (high - low);
            let [mut sum_l, mut sum_ll, mut sum_lx] = [Lanes::ZERO; 3];
            for ((&x, &w), code) in x.iter().zip(w).zip(&mut *codes) {
                let level = (inverse * (x - low)).nearest(0.0, top);
                let weighted = w * level;
                *code = level;
                (sum_l, sum_ll, sum_lx) = (sum_l + weighted, sum_ll + weighted * level, sum_lx + weighted * x);
            }
            let determinant = sum_w * sum_ll - sum_l * sum_l;
            let new_low = (sum_ll * sum_x - sum_l * sum_lx) / determinant;
            // The offset is stored without a sign, so a line that starts above 0 is fitted through 0 instead.
            let new_step = new_low.above(0.0).pick(sum_lx / sum_ll, (sum_w * sum_lx - sum_x * sum_l) / determinant);
            let new_low = new_low.min(0.0);
            let total = error(x, w, codes, new_step, new_low, trials.absolute);
            let wins = determinant.above(0.0) & total.below(least);
            (best_inverse, best_low) = (wins.pick(inverse, best_inverse), wins.pick(low, best_low));
            (least, step, low) = (wins.pick(total, least), wins.pick(new_step, step), wins.pick(new_low, low));
        }
        assign(x, best_inverse, best_low, top, codes);
        (step, -low)
    })
}

/// The step for levels from `-half` to `half - 1`, of 19 that put the peak near the lowest. Codes count from 0.
#[inline(never)]
pub fn signed(isa: Isa, x: &[Lanes], w: &[Lanes], half: f32, codes: &mut [Lanes]) -> Lanes {
    #[inline(always)]
    fn fit(x: &[Lanes], w: &[Lanes], inverse: Lanes, half: f32) -> Fit {
        let mut fit = Fit::EMPTY;
        for (&x, &w) in x.iter().zip(w) {
            fit = fit.with(x, w, (inverse * x).nearest(-half, half - 1.0));
        }
        fit
    }
    vectorized!(isa => {
        let peak = peak(x);
        let mut best_inverse = Lanes::from(-half) / peak;
        let first = fit(x, w, best_inverse, half);
        let mut step = first.squares.dividing(first.products);
        let mut best = step * first.products;
        for trial in (-9..=9_i8).filter(|&trial| trial != 0) {
            let inverse = Lanes::from(-(half + 0.1 * f32::from(trial))) / peak;
            best_inverse = fit(x, w, inverse, half).challenge(&mut step, &mut best).pick(inverse, best_inverse);
        }
        let empty = peak.abs().below(NEGLIGIBLE);
        for (code, &x) in codes.iter_mut().zip(x) {
            put(code, empty.pick(0.0, (best_inverse * x).nearest(-half, half - 1.0) + half));
        }
        empty.pick(0.0, step)
    })
}

/// Starts from the levels of `x * inverse`, and moves one at a time for as long as that improves the fit. Levels with
/// no lower bound are kept in unsigned bytes, which wrap. Returns the step.
#[inline(never)]
fn refine(isa: Isa, x: &[Lanes], w: &[Lanes], inverse: &Lanes, (low, high): (f32, f32), levels: &mut [Lanes]) -> Lanes {
    const SWEEPS: usize = 5;
    let unsigned = low == UNBOUNDED;
    vectorized!(isa => {
        let mut fit = Fit::EMPTY;
        for ((&x, &w), kept) in x.iter().zip(w).zip(&mut *levels) {
            let level = (*inverse * x).nearest(low, high);
            put(kept, if unsigned { level.wrapped() } else { level });
            fit = fit.with(x, w, level);
        }
        for _ in 0..SWEEPS {
            let mut moves = Lanes::ZERO;
            for ((&x, &w), kept) in x.iter().zip(w).zip(&mut *levels) {
                let others = Fit { products: fit.products - w * x * *kept, squares: fit.squares - w * *kept * *kept };
                let level = (x * others.squares / others.products).nearest(low, high);
                let new = others.with(x, w, level);
                let better = (new.products * new.products * fit.squares).above(fit.products * fit.products * new.squares);
                let sound = others.products.above(0.0) & if unsigned { others.squares } else { new.squares }.above(0.0);
                let wins = sound & level.differs(*kept) & better;
                *kept = wins.pick(if unsigned { level.wrapped() } else { level }, *kept);
                fit = Fit { products: wins.pick(new.products, fit.products), squares: wins.pick(new.squares, fit.squares) };
                moves = wins.pick(1.0, moves);
            }
            if !moves.above(0.0).any() {
                break;
            }
        }
        fit.step()
    })
}

/// Like [`signed`], by moving single levels in place of trying other steps.
#[inline(never)]
pub fn signed_greedily(isa: Isa, x: &[Lanes], w: &[Lanes], half: f32, codes: &mut [Lanes]) -> Lanes {
    vectorized!(isa => {
        let peak = peak(x);
        let step = refine(isa, x, w, &(Lanes::from(-half) / peak), (-half, half - 1.0), codes);
        let empty = peak.abs().below(NEGLIGIBLE);
        for code in codes {
            put(code, empty.pick(0.0, *code + half));
        }
        empty.pick(0.0, step)
    })
}

/// The step for levels from 0 to `top`: the best of nine, and then refined.
#[inline(never)]
pub fn unsigned(isa: Isa, x: &[Lanes], w: &[Lanes], top: f32, codes: &mut [Lanes]) -> Lanes {
    vectorized!(isa => {
        let high = bounds(x).1;
        let (mut best_inverse, mut least) = (Lanes::ZERO, Lanes::ZERO);
        for trial in [0, -4, -3, -2, -1, 1, 2, 3, 4_i8] {
            let inverse = Lanes::from(0.1 * f32::from(trial) + top) / high;
            let (step, mut total) = (Lanes::from(1.0) / inverse, Lanes::ZERO);
            for (&x, &w) in x.iter().zip(w) {
                let level = if trial == 0 { (inverse * x).wrapped() } else { (inverse * x).nearest(UNBOUNDED, top) };
                let miss = x - step * level;
                total = total + w * miss * miss;
            }
            let wins = if trial == 0 { !Mask::NONE } else { total.below(least) };
            (best_inverse, least) = (wins.pick(inverse, best_inverse), wins.pick(total, least));
        }
        let step = refine(isa, x, w, &best_inverse, (UNBOUNDED, top), codes);
        let empty = high.below(NEGLIGIBLE);
        for code in codes {
            put(code, empty.pick(0.0, *code));
        }
        empty.pick(0.0, step)
    })
}

/// `meanings[i]` for the level `i` of IQ4 that is nearest to `x`. A tie goes up.
#[inline(always)]
pub fn nearest_iq4(x: Lanes, meanings: &[i8; 16]) -> Lanes {
    let mut found = Lanes::from(f32::from(meanings[15]));
    for index in (0..15).rev() {
        let middle = (f32::from(IQ4_LEVELS[index]) + f32::from(IQ4_LEVELS[index + 1])) / 2.0;
        found = x.below(middle).pick(f32::from(meanings[index]), found);
    }
    found
}

/// The step for the uneven levels of IQ4: one that puts the peak at the top, or one of 15 that put it near the bottom.
#[inline(never)]
pub fn uneven(isa: Isa, x: &[Lanes], w: &[Lanes]) -> Lanes {
    let lowest = f32::from(IQ4_LEVELS[0]);
    vectorized!(isa => {
        let (peak, mut step, mut best) = (peak(x), Lanes::ZERO, Lanes::ZERO);
        for trial in -8..=7_i8 {
            let is_first = trial == -8;
            let inverse =
                if is_first { Lanes::from(1.0) / (-peak / lowest) } else { Lanes::from(f32::from(trial) + lowest) / peak };
            let mut fit = Fit::EMPTY;
            for (&x, &w) in x.iter().zip(w) {
                let level = nearest_iq4(inverse * x, &IQ4_LEVELS);
                fit = Fit { products: fit.products + w * level * x, squares: fit.squares + w * level * level };
            }
            if is_first {
                (step, best) = (fit.step(), fit.step() * fit.products);
            } else {
                fit.challenge(&mut step, &mut best);
            }
        }
        peak.abs().below(NEGLIGIBLE).pick(0.0, step)
    })
}
