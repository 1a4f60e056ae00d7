//! A histogram small enough for a terminal.

use crate::engine::{Engine, Pass};
use crate::kernel::{self, ROWS};
use anyhow::Result;
use std::ops::Range;

/// Row `n` counts the finite values nearest to `(first + n) * step`.
pub struct Histogram {
    first: f64,
    pub step: f64,
    pub counts: Vec<u64>,
}

impl Histogram {
    /// Empty rows from `min` to `max`. They fall on integers if the values are `whole`.
    pub(super) fn spanning(min: f64, max: f64, whole: bool) -> Self {
        // An odd number of rows has a middle one.
        let gaps = (ROWS - 2) as f64;
        let step = max / gaps - min / gaps;
        // Rows must be far enough apart to be told apart in float64.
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
        // The nudge sends every tie up, so that all rows hold as many integers.
        let (factor, offset, last) = (1.0 / self.step, 1e-3 - self.first, self.counts.len() - 1);
        let count = |chunk| {
            let mut counts = [0; ROWS];
            produce(chunk, &mut |x| kernel::count_rows(engine.isa, x, factor, offset, last, &mut counts))?;
            Ok(counts)
        };
        engine.fold(pass, count, |counts| self.counts.iter_mut().zip(counts).for_each(|(all, count)| *all += count))?;
        Ok(self)
    }
}
