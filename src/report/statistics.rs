//! Statistics over the finite values of a tensor, as they are stored.

use super::Histogram;
use crate::engine::{Buffer, Data, Engine, Phase};
use crate::kernel::{self, Moments, TILE, pieces};
use anyhow::Result;
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct Statistics(Moments, u64);

const NONE: Moments =
    Moments { finite: 0, nan: 0, zeros: 0, min: f64::NAN, max: f64::NAN, mean: f64::NAN, scatter: f64::NAN };

/// Chan's formula, which keeps its precision when the mean is far from 0.
fn merge(a: Moments, b: Moments) -> Moments {
    let (finite, nan, zeros) = (a.finite + b.finite, a.nan + b.nan, a.zeros + b.zeros);
    if a.finite == 0 || b.finite == 0 {
        return Moments { finite, nan, zeros, ..if b.finite == 0 { a } else { b } };
    }
    let (shift, share) = (b.mean - a.mean, b.finite as f64 / finite as f64);
    let scatter = a.scatter + b.scatter + shift * shift * share * a.finite as f64;
    Moments { finite, nan, zeros, min: a.min.min(b.min), max: a.max.max(b.max), mean: a.mean + shift * share, scatter }
}

fn each_tile(engine: &Engine, data: &Data, chunk: Range<usize>, mut work: impl FnMut(&mut [f64])) -> Result<()> {
    let (dtype, mut room) = (data.header.dtype, Buffer::of::<f64>(TILE));
    data.visit_elements(engine, chunk.clone(), |mut elements| {
        for tile in pieces(chunk, TILE / 2) {
            let x = &mut room.values()[..tile.len()];
            kernel::load(engine.isa, dtype, elements.tile(&tile), x);
            work(x);
        }
        Ok(())
    })
}

impl Statistics {
    pub fn of(engine: &Engine, data: &Data) -> Result<Self> {
        let of_chunk = |chunk| {
            let mut moments = NONE;
            each_tile(engine, data, chunk, |x| moments = merge(moments, kernel::moments(engine.isa, x)))
                .map(|()| moments)
        };
        let mut all = NONE;
        engine.fold(data.pass(Phase::Compute), of_chunk, |moments| all = merge(all, moments))?;
        Ok(Self(all, data.header.count() as u64))
    }

    /// The minimum, maximum, mean and population standard deviation. Each is NaN if no value is finite.
    pub fn summary(&self) -> [f64; 4] {
        let Moments { min, max, mean, scatter, finite, .. } = self.0;
        [min, max, mean, (scatter / finite as f64).sqrt()]
    }

    /// How many values are NaN, infinite and zero.
    pub fn counts(&self) -> [u64; 3] {
        [self.0.nan, self.1 - self.0.finite - self.0.nan, self.0.zeros]
    }

    /// A second pass over the same data. `None` if no value is finite.
    pub fn histogram(&self, engine: &Engine, data: &Data) -> Result<Option<Histogram>> {
        let fill = || {
            let empty = Histogram::spanning(self.0.min, self.0.max, !data.header.dtype.is_float());
            empty.fill(engine, data.pass(Phase::Scan), |chunk, count| each_tile(engine, data, chunk, |x| count(x)))
        };
        (self.0.finite > 0).then(fill).transpose()
    }
}
