//! Calibrating a group that is too long to hold in memory, by histograms over a few passes.

use super::Calibration;
use super::gather::Gathered;
use super::ranges::Deriver;
use crate::engine::{Buffer, Data, Engine, Pass, Phase};
use crate::kernel::scalar::{Candidates, FRACTIONS, Search, Side};
use crate::kernel::{self, BINS, Operand, TILE, Working, pieces};
use anyhow::Result;
use std::ops::Range;

/// How many candidates that the histogram favours are then measured on the values themselves.
const FINALISTS: usize = 2;

/// 2^32 divided by the golden ratio, whose multiples are spread as evenly as can be.
const GOLDEN: i32 = 0x9e37_79b9_u32 as i32;

/// How many of `count` values reach their `percent`th percentile, as NumPy's `inverted_cdf` ranks them.
pub(super) fn rank_from_top(count: usize, percent: f64) -> usize {
    count + 1 - ((count as f64 * (percent / 100.0)).ceil() as usize).clamp(1, count.max(1))
}

/// One long group.
struct LongGroup<'a> {
    engine: &'a Engine,
    gathered: &'a Gathered,
    group: usize,
    /// Whether it may hold values that are not finite.
    unclean: bool,
}

impl LongGroup<'_> {
    /// Adds each tile to a fresh state per chunk, and merges the states in order. A value that is not finite is
    /// seen as 0. Returns how many are finite.
    fn fold<T: Working, S: Send>(
        &self,
        fresh: impl Fn() -> S + Sync,
        add: impl Fn(&mut S, &[T]) + Sync,
        mut merge: impl FnMut(S) + Send,
    ) -> Result<usize> {
        // The samples are laid end to end, so that many small ones share a chunk and its state.
        let (samples, mut bounds) = (&self.gathered.shares, vec![0]);
        let positions = |sample| self.gathered.positions(sample, self.group..self.group + 1);
        for sample in samples {
            bounds.push(bounds[bounds.len() - 1] + positions(sample).len());
        }
        let of_chunk = |chunk: Range<usize>| {
            let (mut state, mut finite) = (fresh(), 0);
            let first = bounds.partition_point(|&bound| bound <= chunk.start) - 1;
            for index in (first..samples.len()).take_while(|&index| bounds[index] < chunk.end) {
                let (sample, start, end) = (&samples[index], bounds[index], bounds[index + 1]);
                let own = |place: usize| positions(sample).start + place.clamp(start, end) - start;
                finite += self.each_tile(&sample.data, own(chunk.start)..own(chunk.end), |x| add(&mut state, x))?;
            }
            Ok((state, finite))
        };
        let (pass, mut finite) = (Pass { count: bounds[samples.len()], ..samples[0].data.pass(Phase::Calibrate) }, 0);
        self.engine.fold(pass, of_chunk, |(state, count)| {
            finite += count;
            merge(state);
        })?;
        Ok(finite)
    }

    /// Lends `range` a tile at a time, and returns how many of its values are finite.
    fn each_tile<T: Working>(&self, data: &Data, range: Range<usize>, mut work: impl FnMut(&[T])) -> Result<usize> {
        let (isa, dtype, mut room) = (self.engine.isa, data.header.dtype, Buffer::<T>::new(TILE));
        data.visit_elements(self.engine, range.clone(), |mut elements| {
            let mut finite = 0;
            for tile in pieces(range, TILE / 2) {
                let (bytes, room) = (elements.tile(&tile), &mut room[..tile.len()]);
                if self.unclean {
                    kernel::load(isa, dtype, bytes, room);
                    finite += kernel::keep_finite(isa, room);
                    work(room);
                } else {
                    finite += tile.len();
                    work(kernel::widened(isa, dtype, bytes, room));
                }
            }
            Ok(finite)
        })
    }

    /// The totals of the bins that `count` fills, and how many values are finite.
    fn histogram<T: Working>(
        &self,
        bins: usize,
        count: impl Fn(&[T], &mut [u32]) + Sync,
    ) -> Result<(Vec<usize>, usize)> {
        let mut totals = vec![0; bins];
        let merge = |bins: Buffer<u32>| totals.iter_mut().zip(&*bins).for_each(|(total, bin)| *total += *bin as usize);
        let finite = self.fold(|| Buffer::zeroed(bins), |bins, x| count(x, bins), merge)?;
        Ok((totals, finite))
    }

    /// Finds the percentile's bits, sixteen at a time.
    fn percentile<T: Working>(&self, side: Side, percent: f64) -> Result<T> {
        let (mut prefix, mut rank) = (0, None);
        for shift in (0..8 * size_of::<T>() as u32).step_by(16).rev() {
            let (totals, finite) = self
                .histogram(BINS, |x: &[T], bins| kernel::count_digits(self.engine.isa, x, side, prefix, shift, bins))?;
            let rank = rank.get_or_insert(rank_from_top(finite, percent));
            let holds_it = |&digit: &usize| {
                let here = totals[digit] >= *rank;
                *rank -= if here { 0 } else { totals[digit] };
                here
            };
            // If too few values lie on this side, the percentile is beyond 0.
            let Some(digit) = (0..BINS).rev().find(holds_it) else { return Ok(T::ZERO) };
            prefix |= (digit as u64) << shift;
        }
        Ok(T::of_bits(prefix))
    }

    fn best_fraction<T: Working>(&self, search: &Search<T>, [above, below]: [T; 2]) -> Result<T> {
        let (isa, codes) = (self.engine.isa, f64::from(search.rule.hi) - f64::from(search.rule.lo));
        // Few bins stay in the first cache, and 64 to a code are enough to tell candidates apart.
        let bins = ((64.0 * codes).min(BINS as f64) as usize).next_power_of_two().max(BINS / 8);
        let middle = (bins / 2) as f64;
        let width = above.higher(below).wide() / (middle - 1.0);
        if width == 0.0 {
            return Ok(T::ONE);
        }
        let (totals, count) =
            self.histogram(bins, |x: &[T], bins| kernel::count_bins(isa, x, T::of(width), T::of(middle), bins))?;
        // Each bin stands at an uneven place within itself, or the bins would beat against the codes.
        let place = |bin: f64| {
            T::of((bin + f64::from((bin as i32).wrapping_mul(GOLDEN)) / 2_f64.powi(32)) * width)
                .at_most(T::MAX)
                .at_least(-T::MAX)
        };
        let used = totals.iter().enumerate().filter(|(_, total)| **total > 0);
        let (places, weights): (Vec<T>, Vec<T>) =
            used.map(|(bin, &total)| (place(bin as f64 - middle), T::of(total as f64))).unzip();
        let Candidates { scale, factor, zero } = search.candidates::<FRACTIONS>(above, below, 0);
        let loss = |x: &[T], weights: Operand<T>, candidate: usize| {
            let size = scale[candidate].wide() / scale[0].wide();
            kernel::total_loss(isa, search, x, weights, factor[candidate], zero[candidate]) * size * size
        };
        let mut ranked: Vec<(f64, usize)> =
            (1..FRACTIONS).map(|index| (loss(&places, Operand::Each(&weights), index), index)).collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        // A value is within one bin of its place. Rounding to nearest, its error is then within that of the place's.
        let doubt = width / scale[0].wide() * (count as f64).sqrt();
        let (best, whole) = (ranked[0].0.sqrt(), loss(&places, Operand::Each(&weights), 0).sqrt());
        if search.rule.mode.is_nearest()
            && T::of(width) >= T::LEAST_NORMAL
            && best + 2.5 * doubt < whole
            && doubt < best / 8.0
        {
            return Ok(Search::fraction(ranked[0].1));
        }
        // Otherwise the values decide. The whole range is measured too, so the result is never worse than it.
        let finalists: [usize; FINALISTS + 1] =
            std::array::from_fn(|place| if place == 0 { 0 } else { ranked[place - 1].1 });
        let mut losses = [0.0; FINALISTS + 1];
        self.fold(
            || [0.0; FINALISTS + 1],
            |sums, x| {
                sums.iter_mut().zip(finalists).for_each(|(sum, index)| *sum += loss(x, Operand::One(T::ONE), index))
            },
            |sums| losses.iter_mut().zip(sums).for_each(|(loss, sum)| *loss += sum),
        )?;
        losses[0] *= Search::<T>::MARGIN;
        let best = (1..losses.len()).fold(0, |best, place| if losses[place] < losses[best] { place } else { best });
        Ok(Search::fraction(finalists[best]))
    }
}

impl<T: Working> Deriver<'_, T> {
    pub(super) fn search(&self) -> Search<T> {
        Search { recipe: self.recipe, rule: self.quantizer.rule }
    }

    /// The percentile of a group on each side, or its whole range where that would leave none.
    pub(super) fn percentile(
        &self,
        [above, below]: [T; 2],
        mut kth: impl FnMut(Side, T) -> Result<T>,
    ) -> Result<[T; 2]> {
        let range = match self.recipe.symmetric {
            true => [kth(Side::Both, above)?, T::ZERO],
            false => [kth(Side::Above, above)?, kth(Side::Below, below)?],
        };
        Ok(if range == [T::ZERO; 2] { [above, below] } else { range })
    }

    pub(super) fn shrink_long(
        &self,
        engine: &Engine,
        gathered: &Gathered,
        group: usize,
        peaks: [T; 2],
    ) -> Result<[T; 2]> {
        let values = LongGroup { engine, gathered, group, unclean: self.quantizer.rule.admit_nan };
        match self.derivation.calibration {
            Calibration::Percentile(percent) => self.percentile(peaks, |side, _| values.percentile(side, percent)),
            _ => values.best_fraction(&self.search(), peaks).map(|fraction| peaks.map(|peak| peak * fraction)),
        }
    }
}
