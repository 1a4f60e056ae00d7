//! How one tensor differs from a reference of the same shape and order.

use super::rows::{Rows, sqnr_db};
use super::{Histogram, statistics::GAIN};
use crate::engine::{Buffer, Data, Elements, Engine, Pass, Phase};
use crate::kernel::{self, Differences, Products, TILE, Tolerance, decimal, pieces};
use crate::tensor::DType;
use anyhow::Result;
use std::ops::Range;

const LISTED: usize = 8;
/// Three float64 stages must fit the first cache together.
const STAGE: usize = TILE / 2;

#[derive(serde::Serialize)]
pub struct Mismatch {
    pub index: Vec<usize>,
    /// The value of the reference, and that of the other side.
    pub a: String,
    pub b: String,
}

pub struct Errors {
    pub found: Differences,
    pub rmse: f64,
    pub sqnr_db: f64,
    /// The sums of the squares of the reference, and of the error.
    pub energies: [f64; 2],
    pub cosine: f64,
    /// The index along axis 0 with the least SQNR, and that.
    pub worst_row: (usize, f64),
    pub first: Vec<Mismatch>,
    pub histogram: Option<Histogram>,
}

#[derive(Default)]
struct Totals {
    found: Differences,
    products: Products,
    rows: Rows,
    /// The first few tiles with a mismatch.
    suspects: Vec<Range<usize>>,
}

impl Totals {
    fn add(&mut self, next: Self) {
        self.found.add(next.found);
        self.products.add(next.products);
        self.rows.add(next.rows);
        self.suspects.extend(next.suspects);
        self.suspects.truncate(LISTED);
    }
}

pub(super) struct Pair<'a> {
    pub engine: &'a Engine,
    /// The reference first.
    pub sides: [Data; 2],
    pub tolerance: Tolerance,
}

impl Pair<'_> {
    fn pass(&self, phase: Phase) -> Pass {
        self.sides[0].pass(phase)
    }

    /// Calls `work` with each tile of `range` and its `a`, `b` and `b - a`.
    fn each_tile(&self, range: Range<usize>, mut work: impl FnMut(Range<usize>, [&mut [f64]; 3])) -> Result<()> {
        let (engine, [a, b]) = (self.engine, &self.sides);
        let [mut reference, mut judged, mut error, mut low] =
            [(); 4].map(|()| Buffer::<f64>::new(STAGE.min(range.len())));
        let mut tiles = |mut elements: [Elements; 2]| {
            for tile in pieces(range.clone(), STAGE) {
                let [a, b, error, low] =
                    [&mut reference, &mut judged, &mut error, &mut low].map(|all| &mut all[..tile.len()]);
                let mut lows = Vec::new();
                for (side, (data, out)) in self.sides.iter().zip([&mut *a, &mut *b]).enumerate() {
                    let (dtype, bytes) = (data.header.dtype, elements[side].tile(&tile));
                    if DType::F64.holds(dtype) {
                        kernel::load(engine.isa, dtype, bytes, out);
                    } else {
                        kernel::load_parts(engine.isa, dtype, bytes, out, low);
                        lows.push((side, low.to_vec()));
                    }
                }
                kernel::subtract(engine.isa, b, a, error);
                restore_low_parts(&lows, [a, b, error]);
                work(tile, [a, b, error]);
            }
            Ok(())
        };
        a.visit_elements(engine, range.clone(), |a| b.visit_elements(engine, range.clone(), |b| tiles([a, b])))
    }

    /// The totals of the first `count` elements. The sums are of the values times `gain`.
    fn totals(&self, count: usize, gain: f64) -> Result<Totals> {
        let (isa, header) = (self.engine.isa, &self.sides[0].header);
        let row_len = header.shape().iter().skip(1).product::<usize>().max(1);
        let of_chunk = |chunk| {
            let mut totals = Totals::default();
            let done = self.each_tile(chunk, |tile, [a, b, error]| {
                let found = kernel::differences(isa, a, b, error, self.tolerance);
                totals.found.add(found);
                totals.suspects.extend((found.mismatches > 0 && totals.suspects.len() < LISTED).then(|| tile.clone()));
                if gain != 1.0 {
                    a.iter_mut().chain(&mut *b).chain(&mut *error).for_each(|x| *x *= gain);
                }
                let products = kernel::products(isa, a, b, error);
                totals.products.add(products);
                totals.rows.add_tile(isa, row_len, &tile, [a, error], products);
            });
            done.map(|()| totals)
        };
        let mut totals = Totals::default();
        self.engine.fold(Pass { count, ..self.pass(Phase::Compute) }, of_chunk, |chunk| totals.add(chunk))?;
        Ok(totals)
    }

    /// Sides that are known to be `identical` may be in any order.
    pub fn measure(&self, identical: bool, with_histogram: bool) -> Result<Errors> {
        let count = self.sides[0].header.count();
        // All the figures of identical sides are settled by the first value that is finite and not 0.
        let start = identical.then(|| self.totals(count.min(STAGE), 1.0)).transpose()?;
        let settled = start.filter(|start| start.products.aa.is_normal());
        let (mut totals, mut gain) = (settled.map_or_else(|| self.totals(count, 1.0), Ok)?, 1.0);
        // Squares of float64 values can overflow or vanish, and the verdict must not depend on that.
        let Products { aa, bb, noise, .. } = totals.products;
        let overflowed = !(aa + bb + noise).is_finite();
        if overflowed || (totals.found.max_error > 0.0 && noise < 1e-280) {
            gain = if overflowed { 1.0 / GAIN } else { GAIN };
            totals = self.totals(count, gain)?;
        }
        let Totals { found, products: Products { aa, bb, ab, noise }, rows, suspects } = totals;
        let (finite, worst) = (count as u64 - found.nonfinite, rows.worst());
        let drawable = with_histogram && found.max_error > 0.0 && found.max_error.is_finite();
        Ok(Errors {
            found,
            rmse: (noise / finite as f64).sqrt() / gain,
            sqnr_db: sqnr_db(aa, noise),
            energies: [aa, noise],
            cosine: (ab / aa.sqrt() / bb.sqrt()).clamp(-1.0, 1.0),
            worst_row: (worst.index, sqnr_db(worst.signal, worst.noise)),
            first: self.first_mismatches(suspects)?,
            histogram: drawable.then(|| self.histogram(found.max_error)).transpose()?,
        })
    }

    fn first_mismatches(&self, suspects: Vec<Range<usize>>) -> Result<Vec<Mismatch>> {
        let mut positions = Vec::new();
        for suspect in suspects {
            self.each_tile(suspect, |tile, [a, b, error]| {
                let differs = |&at: &usize| {
                    kernel::differences(
                        self.engine.isa,
                        &mut a[at..=at],
                        &mut b[at..=at],
                        &mut error[at..=at],
                        self.tolerance,
                    )
                    .mismatches
                        > 0
                };
                positions
                    .extend((0..tile.len()).filter(differs).map(|at| tile.start + at).take(LISTED - positions.len()));
            })?;
        }
        let describe = |position| {
            let [a, b] = self.sides.each_ref().map(|side| {
                side.visit(self.engine, position..position + 1, |bytes| {
                    Ok(decimal::to_string(side.header.dtype, bytes))
                })
            });
            Ok(Mismatch { index: self.sides[0].header.index_of(position), a: a?, b: b? })
        };
        positions.into_iter().map(describe).collect()
    }

    fn histogram(&self, reach: f64) -> Result<Histogram> {
        let empty = Histogram::spanning(-reach, reach, self.sides.iter().all(|side| !side.header.dtype.is_float()));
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
