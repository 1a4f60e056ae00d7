//! How one tensor differs from a reference of the same shape and order.

use super::Histogram;
use super::values::Values;
use crate::engine::{Buffer, Elements, Engine, Pass, Phase};
use crate::kernel::{self, Differences, Isa, Operand, TILE, Tolerance, pieces};
use crate::tensor::DType;
use anyhow::Result;
use std::ops::Range;

const LISTED: usize = 8;
/// Three float64 stages must fit the first cache together.
const STAGE: usize = TILE / 4;

pub struct Mismatch {
    pub index: Vec<usize>,
    pub values: [String; 2],
}

pub struct Errors {
    pub found: Differences,
    pub rmse: f64,
    pub sqnr_db: f64,
    pub cosine: f64,
    /// The index along axis 0 with the least SQNR, and that.
    pub worst_row: (usize, f64),
    pub first: Vec<Mismatch>,
    pub histogram: Option<Histogram>,
}

/// The sums of squares of the reference and of the error over a row, or part of one.
#[derive(Clone, Copy, Default)]
struct Row {
    index: usize,
    signal: f64,
    noise: f64,
}

impl Row {
    fn sqnr_db(self) -> f64 {
        if self.noise == 0.0 { f64::INFINITY } else { 10.0 * (self.signal / self.noise).log10() }
    }

    fn add(&mut self, other: Self) {
        (self.signal, self.noise) = (self.signal + other.signal, self.noise + other.noise);
    }
}

#[derive(Default)]
struct Totals {
    found: Differences,
    all: Row,
    /// The sums of `b * b` and `a * b`.
    products: [f64; 2],
    /// The worst whole row, with its ratio of noise to signal.
    worst: (f64, Row),
    /// Rows of which only part has been seen.
    partial: Vec<Row>,
    /// The first few tiles with a mismatch.
    suspects: Vec<Range<usize>>,
}

impl Totals {
    #[inline(always)]
    fn judge(&mut self, row: Row) {
        if row.noise > self.worst.0 * row.signal || (row.noise > 0.0 && self.worst.1.noise == 0.0) {
            self.worst = (row.noise / row.signal, row);
        }
    }

    fn add_partial(&mut self, part: Row) {
        match self.partial.last_mut().filter(|row| row.index == part.index) {
            Some(row) => row.add(part),
            None => self.partial.push(part),
        }
    }

    fn add(&mut self, other: Self) {
        self.found.add(other.found);
        self.all.add(other.all);
        self.products = [0, 1].map(|index| self.products[index] + other.products[index]);
        other.partial.into_iter().for_each(|part| self.add_partial(part));
        for row in
            self.partial.drain(..self.partial.len().saturating_sub(1)).chain([other.worst.1]).collect::<Vec<Row>>()
        {
            self.judge(row);
        }
        self.suspects.extend(other.suspects);
        self.suspects.truncate(LISTED);
    }

    /// `a` and `error` start at the position `start`, in a tensor whose rows have `len` elements.
    fn add_rows(&mut self, isa: Isa, (mut start, len): (usize, usize), mut a: &[f64], mut error: &[f64]) {
        let squares = |x: &[f64]| match x.len() {
            ..32 => x.iter().fold(0.0, |sum, x| sum + x * x),
            _ => kernel::dot(isa, x, Operand::Each(x)),
        };
        while !a.is_empty() {
            let whole = start % len == 0 && a.len() >= len;
            let taken = if whole { a.len() / len * len } else { (len - start % len).min(a.len()) };
            for ((a, error), index) in a[..taken].chunks(len).zip(error.chunks(len.min(taken))).zip(start / len..) {
                let row = Row { index, signal: squares(a), noise: squares(error) };
                self.all.add(row);
                if whole { self.judge(row) } else { self.add_partial(row) }
            }
            (start, a, error) = (start + taken, &a[taken..], &error[taken..]);
        }
    }
}

pub(super) struct Pair<'a> {
    pub engine: &'a Engine,
    /// The reference first.
    pub sides: [Values; 2],
    pub tolerance: Tolerance,
}

impl Pair<'_> {
    fn pass(&self, phase: Phase) -> Pass {
        self.sides[0].data.pass(phase)
    }

    /// Calls `work` with each tile of `range` and its `a`, `b` and `b - a`.
    fn each_tile(&self, range: Range<usize>, mut work: impl FnMut(Range<usize>, [&mut [f64]; 3])) -> Result<()> {
        let (engine, [a, b]) = (self.engine, &self.sides);
        let (mut stages, mut room) = (Buffer::of::<f64>(4 * STAGE), Values::room());
        let mut tiles = |mut elements: [Elements; 2]| {
            for tile in pieces(range.clone(), STAGE) {
                let [a, b, error, low] = stages.split::<f64, 4>().map(|stage| &mut stage[..tile.len()]);
                let mut lows = Vec::new();
                for (side, (values, out)) in self.sides.iter().zip([&mut *a, &mut *b]).enumerate() {
                    let bytes = elements[side].tile(&tile);
                    if DType::F64.holds(values.dtype()) {
                        values.load(engine, &tile, bytes, &mut room, out)?;
                    } else {
                        kernel::load_parts(engine.isa, values.dtype(), bytes, out, low);
                        lows.push((side, low.to_vec()));
                    }
                }
                kernel::subtract(engine.isa, b, a, error);
                restore_low_parts(&lows, [a, b, error]);
                work(tile, [a, b, error]);
            }
            Ok(())
        };
        a.data
            .visit_elements(engine, range.clone(), |a| b.data.visit_elements(engine, range.clone(), |b| tiles([a, b])))
    }

    /// The sums are of the values times `gain`.
    fn totals(&self, gain: f64) -> Result<Totals> {
        let (isa, header) = (self.engine.isa, &self.sides[0].data.header);
        let row_len = header.shape().iter().skip(1).product::<usize>().max(1);
        let of_chunk = |chunk| {
            let mut totals = Totals::default();
            let done = self.each_tile(chunk, |tile, [a, b, error]| {
                let found = kernel::differences(isa, [a, b, error], self.tolerance);
                totals.found.add(found);
                totals.suspects.extend((found.mismatches > 0 && totals.suspects.len() < LISTED).then(|| tile.clone()));
                if gain != 1.0 {
                    a.iter_mut().chain(&mut *b).chain(&mut *error).for_each(|x| *x *= gain);
                }
                totals.products[0] += kernel::dot(isa, b, Operand::Each(b));
                totals.products[1] += kernel::dot(isa, a, Operand::Each(b));
                totals.add_rows(isa, (tile.start, row_len), a, error);
            });
            done.map(|()| totals)
        };
        let mut totals = Totals::default();
        self.engine.fold(self.pass(Phase::Compute), of_chunk, |chunk| totals.add(chunk))?;
        totals.partial.pop().into_iter().for_each(|row| totals.judge(row));
        Ok(totals)
    }

    pub fn measure(&self, with_histogram: bool) -> Result<Errors> {
        let (mut totals, mut gain) = (self.totals(1.0)?, 1.0);
        // Squares of float64 values can overflow or vanish, and the verdict must not depend on that.
        let overflowed = !(totals.all.signal + totals.all.noise + totals.products[0]).is_finite();
        if overflowed || (totals.found.max_error > 0.0 && totals.all.noise < 1e-280) {
            gain = 2_f64.powi(if overflowed { -600 } else { 600 });
            totals = self.totals(gain)?;
        }
        let Totals { found, all, products, worst, suspects, .. } = totals;
        let finite = self.sides[0].data.header.count() as u64 - found.nonfinite;
        let drawable = with_histogram && found.max_error > 0.0 && found.max_error.is_finite();
        Ok(Errors {
            found,
            rmse: (all.noise / finite as f64).sqrt() / gain,
            sqnr_db: all.sqnr_db(),
            cosine: (products[1] / all.signal.sqrt() / products[0].sqrt()).clamp(-1.0, 1.0),
            worst_row: (worst.1.index, worst.1.sqnr_db()),
            first: self.first_mismatches(suspects)?,
            histogram: drawable.then(|| self.histogram(found.max_error)).transpose()?,
        })
    }

    fn first_mismatches(&self, suspects: Vec<Range<usize>>) -> Result<Vec<Mismatch>> {
        let mut positions = Vec::new();
        for suspect in suspects {
            self.each_tile(suspect, |tile, [a, b, error]| {
                let differs = |&at: &usize| {
                    let one = [&mut a[at..=at], &mut b[at..=at], &mut error[at..=at]];
                    kernel::differences(self.engine.isa, one, self.tolerance).mismatches > 0
                };
                positions
                    .extend((0..tile.len()).filter(differs).map(|at| tile.start + at).take(LISTED - positions.len()));
            })?;
        }
        let describe = |position| {
            let [a, b] = self.sides.each_ref().map(|side| side.text(self.engine, position));
            Ok(Mismatch { index: self.sides[0].data.header.index_of(position), values: [a?, b?] })
        };
        positions.into_iter().map(describe).collect()
    }

    fn histogram(&self, reach: f64) -> Result<Histogram> {
        let empty = Histogram::spanning(-reach, reach, self.sides.iter().all(|side| !side.dtype().is_float()));
        empty.fill(self.engine, self.pass(Phase::Scan), |chunk, count| {
            self.each_tile(chunk, |_, [.., error]| count(error))
        })
    }
}

/// Adds the low parts of 64-bit integers, each with its side, after the high parts have cancelled.
fn restore_low_parts(lows: &[(usize, Vec<f64>)], [a, b, error]: [&mut [f64]; 3]) {
    for (side, low) in lows {
        let (values, sign) = if *side == 0 { (&mut *a, -1.0) } else { (&mut *b, 1.0) };
        for ((value, error), low) in values.iter_mut().zip(&mut *error).zip(low) {
            (*value, *error) = (*value + low, *error + sign * low);
        }
    }
}
