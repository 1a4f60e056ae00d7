//! Statistics over the finite values of a tensor, as they are stored.

use super::Histogram;
use crate::engine::{Buffer, Data, Engine, Phase};
use crate::kernel::{self, Moments, TILE, pieces};
use crate::tensor::DType;
use anyhow::Result;
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct Statistics {
    moments: Moments,
    std: f64,
    count: u64,
}

/// 2^600, which brings the squares of the least float64 values into range, as its reciprocal does the greatest.
pub(super) const GAIN: f64 = f64::from_bits((1023 + 600) << 52);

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
    let (dtype, mut room) = (data.header.dtype, Buffer::new(chunk.len().min(TILE / 2)));
    data.visit_elements(engine, chunk.clone(), |mut elements| {
        for tile in pieces(chunk, TILE / 2) {
            let x = &mut room[..tile.len()];
            kernel::load(engine.isa, dtype, elements.tile(&tile), x);
            work(x);
        }
        Ok(())
    })
}

/// The moments of the values times `gain`.
fn moments(engine: &Engine, data: &Data, gain: f64) -> Result<Moments> {
    let of_chunk = |chunk| {
        let mut moments = NONE;
        each_tile(engine, data, chunk, |x| {
            if gain != 1.0 {
                x.iter_mut().for_each(|x| *x *= gain);
            }
            moments = merge(moments, kernel::moments(engine.isa, x));
        })?;
        Ok(moments)
    };
    let mut all = NONE;
    engine.fold(data.pass(Phase::Compute), of_chunk, |moments| all = merge(all, moments))?;
    Ok(all)
}

impl Statistics {
    pub fn of(engine: &Engine, data: Data) -> Result<Self> {
        // Sums and squares of float64 values can overflow or vanish, and are then taken again with a gain.
        let data = if data.header.dtype == DType::F64 { data.rewindable(engine)? } else { data };
        let plain = moments(engine, &data, 1.0)?;
        let gain = match plain.min.abs().max(plain.max.abs()) {
            peak if peak > 1e140 => 1.0 / GAIN,
            peak if peak > 0.0 && peak < 1e-140 => GAIN,
            _ => 1.0,
        };
        let scaled = if gain == 1.0 { plain } else { moments(engine, &data, gain)? };
        let std = (scaled.scatter / scaled.finite as f64).sqrt() / gain;
        Ok(Self { moments: Moments { mean: scaled.mean / gain, ..plain }, std, count: data.header.count() as u64 })
    }

    /// Those of two tensors together.
    pub fn joined(self, other: Self) -> Self {
        let moments = merge(self.moments, other.moments);
        Self { moments, std: (moments.scatter / moments.finite as f64).sqrt(), count: self.count + other.count }
    }

    /// The minimum, maximum, mean and population standard deviation. Each is NaN if no value is finite.
    pub fn summary(&self) -> [f64; 4] {
        [self.moments.min, self.moments.max, self.moments.mean, self.std]
    }

    /// How many values are NaN, infinite and zero.
    pub fn counts(&self) -> [u64; 3] {
        let Moments { finite, nan, zeros, .. } = self.moments;
        [nan, self.count - finite - nan, zeros]
    }

    /// A second pass over the same data. `None` if no value is finite.
    pub fn histogram(&self, engine: &Engine, data: &Data) -> Result<Option<Histogram>> {
        let fill = || {
            let empty = Histogram::spanning(self.moments.min, self.moments.max, !data.header.dtype.is_float());
            empty.fill(engine, data.pass(Phase::Scan), |chunk, count| each_tile(engine, data, chunk, |x| count(x)))
        };
        (self.moments.finite > 0).then(fill).transpose()
    }
}
