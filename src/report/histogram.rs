//! A histogram small enough for a terminal.

use crate::engine::{Buffer, Engine, Pass};
use crate::kernel;
use anyhow::Result;
use std::ops::Range;

const ROWS: f64 = 15.0;
/// Rows are counted in this many parts, so that a run of like values does not wait on one counter.
const PARTS: usize = 65;

/// Row `n` counts the finite values nearest to `(first + n) * step`.
pub struct Histogram {
    first: f64,
    pub step: f64,
    pub counts: Vec<u64>,
}

impl Histogram {
    /// Empty rows from `min` to `max`. They fall on integers if the values are `whole`.
    pub(super) fn spanning(min: f64, max: f64, whole: bool) -> Self {
        let step = max / (ROWS - 1.0) - min / (ROWS - 1.0);
        // Rows must be far enough apart for their parts to be told apart in float64.
        let step = step.max(max.abs().max(min.abs()) * 1e-12).max(1e-305);
        let step = if min == max {
            min.abs().max(1.0)
        } else if whole {
            step.ceil()
        } else {
            step
        };
        // Rows that are symmetric about 0 keep one at 0.
        let first = if min == -max { (min / step).round() } else { min / step };
        Self { first, step, counts: vec![0; (max / step - first).round() as usize + 1] }
    }

    pub fn value(&self, row: usize) -> f64 {
        ((self.first + row as f64) * self.step).clamp(f64::MIN, f64::MAX)
    }

    /// Counts the tiles that `produce` gives for each chunk of `pass`.
    pub(super) fn fill(
        mut self,
        engine: &Engine,
        pass: Pass,
        produce: impl Fn(Range<usize>, &mut dyn FnMut(&[f64])) -> Result<()> + Sync,
    ) -> Result<Self> {
        // A spare row comes first, for NaN and minus infinity to land in.
        let (width, offset) = (self.step / PARTS as f64, (1.5 - self.first) * PARTS as f64 - 0.5);
        let count = |chunk| {
            let mut bins = Buffer::zeroed::<u32>(4096);
            produce(chunk, &mut |x| kernel::count_bins(engine.isa, x, width, offset, bins.values())).map(|()| bins)
        };
        let last = self.counts.len() - 1;
        engine.fold(pass, count, |mut bins| {
            for (bin, &count) in bins.values::<u32>()[..(last + 3) * PARTS].iter().enumerate().skip(1) {
                self.counts[(bin / PARTS).saturating_sub(1).min(last)] += u64::from(count);
            }
        })?;
        Ok(self)
    }
}
