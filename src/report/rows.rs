//! The row with the most noise for its signal. A row is an index of axis 0.

use crate::kernel::{self, Isa, Operand, Products};
use std::ops::Range;

/// The sums of squares of the reference and of the error over a row, or part of one.
#[derive(Clone, Copy, Default)]
pub struct Row {
    pub index: usize,
    pub signal: f64,
    pub noise: f64,
}

pub fn sqnr_db(signal: f64, noise: f64) -> f64 {
    if noise == 0.0 { f64::INFINITY } else { 10.0 * (signal / noise).log10() }
}

/// What a stretch of the tensor says about its rows.
#[derive(Default)]
pub struct Rows {
    /// The worst of the whole rows, and its ratio of noise to signal.
    worst: Row,
    ratio: f64,
    /// Rows of which only part has been seen.
    partial: Vec<Row>,
}

impl Rows {
    #[inline(always)]
    fn judge(&mut self, row: Row) {
        if row.noise > self.ratio * row.signal || (row.noise > 0.0 && self.worst.noise == 0.0) {
            (self.worst, self.ratio) = (row, row.noise / row.signal);
        }
    }

    fn add_partial(&mut self, part: Row) {
        match self.partial.last_mut().filter(|row| row.index == part.index) {
            Some(row) => (row.signal, row.noise) = (row.signal + part.signal, row.noise + part.noise),
            None => self.partial.push(part),
        }
    }

    /// Adds the next `tile` of a tensor whose rows have `len` elements. `all` are the sums over the tile.
    pub fn add_tile(&mut self, isa: Isa, len: usize, tile: &Range<usize>, [a, error]: [&[f64]; 2], all: Products) {
        let first = tile.start / len;
        if (tile.end - 1) / len == first {
            return self.add_partial(Row { index: first, signal: all.aa, noise: all.noise });
        }
        let squares = |x: &[f64]| match x.len() {
            ..32 => x.iter().fold(0.0, |sum, x| sum + x * x),
            _ => kernel::dot(isa, x, Operand::Each(x)),
        };
        let row = |index, a: &[f64], error: &[f64]| Row { index, signal: squares(a), noise: squares(error) };
        let whole = tile.start.next_multiple_of(len) - tile.start..tile.len() - tile.end % len;
        for (index, part) in [(first, 0..whole.start), (tile.end / len, whole.end..tile.len())] {
            if !part.is_empty() {
                self.add_partial(row(index, &a[part.clone()], &error[part]));
            }
        }
        // A row is no worse than its worst element, which spares looking at most of the shortest rows.
        let (a, error) = (&a[whole.clone()], &error[whole]);
        if kernel::any_noisier(isa, a, error, self.ratio) {
            let rows = (tile.start.div_ceil(len)..).zip(a.chunks_exact(len).zip(error.chunks_exact(len)));
            rows.for_each(|(index, (a, error))| self.judge(row(index, a, error)));
        }
    }

    /// Adds the stretch that follows. This one starts the tensor, so only its last row can be incomplete.
    pub fn add(&mut self, next: Self) {
        next.partial.into_iter().for_each(|part| self.add_partial(part));
        let complete: Vec<Row> = self.partial.drain(..self.partial.len().saturating_sub(1)).collect();
        complete.into_iter().chain([next.worst]).for_each(|row| self.judge(row));
    }

    /// The worst row, once the whole tensor has been added.
    pub fn worst(mut self) -> Row {
        self.partial.pop().into_iter().for_each(|row| self.judge(row));
        self.worst
    }
}
