//! `--calibrate fit`: for each group, the range whose codes have the least weighted error. A group has a lane, as a
//! block has in ggml's searches, and each trial is refitted to its own codes in the same way.

use super::block_scales::BlockScales;
use super::lanes::{LANES, Lanes, each, put, spread};
use super::least_squares::{Fit, bounds};
use super::scalar::Real;
use super::small::Grid;
use super::{Isa, isa::vectorized};
use crate::tensor::SmallFloat;

/// What the codes of a group can stand for.
#[derive(Clone, Copy)]
pub enum Levels {
    /// The integers from `low` to `high`, which is that many steps to a peak.
    Symmetric {
        low: f32,
        high: f32,
        steps: f32,
    },
    /// `steps + 1` integers, one of which is 0.
    Asymmetric {
        steps: f32,
    },
    Floats(SmallFloat, Option<BlockScales>),
}

/// How many levels each trial adds to the range. It is clipping that pays most often.
const STRETCHES: [f32; 12] = [0.0, -0.8, -0.55, -0.35, -0.15, 0.15, 0.3, 0.5, 0.7, 0.9, 1.15, 1.45];

/// How much each value of some groups matters.
pub enum Weights<'a> {
    Given(&'a [f32]),
    /// The root of this, which is for a group, plus the value's square.
    BySize(&'a [f32]),
}

pub struct Fitter {
    isa: Isa,
    levels: Levels,
    x: Vec<Lanes>,
    w: Vec<Lanes>,
}

#[inline(always)]
fn trial(x: &[Lanes], w: &[Lanes], inverse: Lanes, low: Lanes, high: Lanes) -> Fit {
    let mut fit = Fit::EMPTY;
    for (&x, &w) in x.iter().zip(w) {
        let level = (inverse * x).max(low).min(high) + f32::SHIFT - f32::SHIFT;
        let weighted = w * level;
        fit = Fit { products: fit.products + weighted * x, squares: fit.squares + weighted * level };
    }
    fit
}

impl Fitter {
    /// For groups of `len` values.
    pub fn new(isa: Isa, levels: Levels, len: usize) -> Self {
        Self { isa, levels, x: vec![Lanes::ZERO; len], w: vec![Lanes::ZERO; len] }
    }

    /// How far above and below 0 the ranges of up to [`LANES`] groups should reach.
    pub fn fit(&mut self, x: &[f32], weights: Weights) -> [[f32; LANES]; 2] {
        let (isa, len) = (self.isa, self.x.len());
        assert!(x.len() <= LANES * len && x.len().is_multiple_of(len));
        spread(isa, x, len, &mut self.x);
        match weights {
            Weights::Given(weights) => spread(isa, weights, len, &mut self.w),
            Weights::BySize(floors) => {
                let (mut floor, Self { x, w, .. }) = (Lanes::ZERO, &mut *self);
                floor.0[..floors.len()].copy_from_slice(floors);
                vectorized!(isa => for (w, &x) in w.iter_mut().zip(&*x) {
                    put(w, (floor + x * x).sqrt());
                });
            }
        }
        match self.levels {
            Levels::Symmetric { low, high, steps } => [self.symmetric(low, high, steps).0, [0.0; LANES]],
            Levels::Asymmetric { steps } => self.asymmetric(steps).map(|reach| reach.0),
            Levels::Floats(float, scales) => [self.floats(float, scales).0, [0.0; LANES]],
        }
    }

    fn symmetric(&self, low: f32, high: f32, steps: f32) -> Lanes {
        let Self { isa, ref x, ref w, .. } = *self;
        vectorized!(isa => {
            let (least, most) = bounds(x);
            let usual = (most / high).max(least / low);
            let (mut step, mut best) = (usual, Lanes::ZERO);
            for stretch in STRETCHES {
                trial(x, w, usual.dividing(1.0 + stretch / steps), low.into(), high.into()).challenge(&mut step, &mut best);
            }
            step * steps
        })
    }

    fn asymmetric(&self, steps: f32) -> [Lanes; 2] {
        let Self { isa, ref x, ref w, .. } = *self;
        vectorized!(isa => {
            let (least, most) = bounds(x);
            let (least, most) = (least.min(0.0), most.max(0.0));
            let (mut step, mut best) = ((most - least) / steps, Lanes::ZERO);
            let mut zero = step.dividing(-least).nearest(0.0, steps);
            for stretch in STRETCHES {
                let inverse = (most - least).dividing(steps + 1.5 * stretch);
                // The zero points on both sides of the one that centres the values.
                let centred = (inverse * (least + most) * -0.5 + steps / 2.0).floor();
                for own in [centred, centred + 1.0] {
                    let own = own.max(0.0).min(steps);
                    zero = trial(x, w, inverse, -own, -own + steps).challenge(&mut step, &mut best).pick(own, zero);
                }
            }
            [(-zero + steps) * step, zero * step]
        })
    }

    /// A scale that is a small float cannot follow a refit, so each trial is measured under the one it would get.
    fn floats(&self, float: SmallFloat, scales: Option<BlockScales>) -> Lanes {
        let (Self { isa, x, w, .. }, grid, largest) = (self, Grid::of(float), float.largest());
        let fractions: &[f32] = match scales {
            Some(BlockScales::Mx { .. }) => &[1.0, 2.0, 0.5],
            // These send the peak to the codes 6, 4, 4.5 and so on to 7.
            Some(BlockScales::Nv { .. }) => &[1.0, 1.5, 6.0 / 4.5, 1.2, 6.0 / 5.5, 6.0 / 6.5, 6.0 / 7.0],
            None => &[1.0, 1.5, 1.25, 1.125, 1.0625, 0.95, 0.9, 0.8],
        };
        let isa = *isa;
        vectorized!(isa => {
            let (least, most) = bounds(x);
            let peak = most.max(-least);
            let (mut best, mut least_error) = (peak, Lanes::from(f32::INFINITY));
            for &fraction in fractions {
                let reach = peak * fraction;
                let step = match scales {
                    Some(scales) => Lanes(each!(lane => scales.of(reach.0[lane]).1)),
                    None => reach / largest,
                };
                let (inverse, mut error) = (step.dividing(1.0), Lanes::ZERO);
                for (&x, &w) in x.iter().zip(w) {
                    let steps = x * inverse;
                    let miss = Lanes(each!(lane => grid.nearest(steps.0[lane]))) * step - x;
                    error = error + w * miss * miss;
                }
                let wins = error.below(least_error);
                (best, least_error) = (wins.pick(reach, best), wins.pick(error, least_error));
            }
            best
        })
    }
}
