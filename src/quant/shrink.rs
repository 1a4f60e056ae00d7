//! `--calibrate percentile` and `mse`, which shrink the ranges that a scan has found.
//!
//! Short groups are worked on in memory, many to a job. Long ones are in `long_groups.rs`.

use super::Calibration;
use super::gather::Gathered;
use super::long_groups::rank_from_top;
use super::ranges::{Deriver, Peaks, Sample};
use crate::engine::{Engine, Pass, Phase, lock};
use crate::kernel::{self, Working};
use anyhow::Result;
use std::ops::Range;
use std::sync::Mutex;

/// The most values of a group that is held in memory.
const SHORT: usize = 1 << 18;

impl<T: Working> Deriver<'_, T> {
    pub(super) fn shrink_ranges(&self, engine: &Engine, samples: &[Sample], all: &Mutex<Peaks<T>>) -> Result<()> {
        let (calibration, count) = (self.derivation.calibration, lock(all).above.len());
        if calibration == Calibration::MinMax || samples.iter().all(|sample| sample.data.header.count() == 0) {
            return Ok(());
        }
        let gathered = Gathered::new::<T>(engine, self.quantizer, calibration, samples, count)?;
        let shrink = |groups: Range<usize>| {
            let places: Vec<usize> = groups.clone().map(|group| gathered.original(group)).collect();
            let peaks = lock(all);
            let pick = |peaks: &[T]| places.iter().map(|&place| peaks.get(place).copied().unwrap_or(T::ZERO)).collect();
            let (mut above, mut below): (Vec<T>, Vec<T>) = (pick(peaks.above), pick(peaks.below));
            drop(peaks);
            if gathered.size(0) > SHORT {
                [above[0], below[0]] = self.shrink_long(engine, &gathered, groups.start, [above[0], below[0]])?;
            } else {
                gathered.visit(engine, groups, |x, ends| self.shrink_short(engine, x, ends, &mut above, &mut below))?;
            }
            for ((_, peaks), shrunk) in lock(all).sides().zip([above, below]) {
                places.iter().zip(shrunk).for_each(|(&place, peak)| peaks[place] = peak);
            }
            Ok(())
        };
        let size = gathered.size(0);
        if size > SHORT {
            return (0..count).try_for_each(|group| shrink(group..group + 1));
        }
        // Groups that had to be gathered lie in short pieces, which are read with those of their neighbours.
        let chunk = (engine.backend.tile().max(1 << 16) / size).max((4 * SHORT / size).min(8));
        engine.run(Pass { phase: Phase::Calibrate, count, size: size * size_of::<T>(), chunk }, shrink)
    }

    fn shrink_short(&self, engine: &Engine, x: &[T], ends: &[u32], above: &mut [T], below: &mut [T]) -> Result<()> {
        let bounds = || [0].iter().chain(ends).zip(ends).map(|(&start, &end)| start as usize..end as usize);
        let (mut cleaned, mut counts): (Vec<T>, Vec<usize>) =
            (Vec::new(), bounds().map(|bounds| bounds.len()).collect());
        if self.quantizer.rule.admit_nan {
            cleaned = x.to_vec();
            counts = bounds().map(|bounds| kernel::keep_finite(engine.isa, &mut cleaned[bounds])).collect();
        }
        let x = if cleaned.is_empty() { x } else { &cleaned };
        if let Calibration::Percentile(percent) = self.derivation.calibration {
            for (group, bounds) in bounds().enumerate() {
                let (x, k) = (&x[bounds], rank_from_top(counts[group], percent));
                let kth = |side, peak| Ok(kernel::kth_highest(engine.isa, x, side, k, peak));
                [above[group], below[group]] = self.percentile([above[group], below[group]], kth)?;
            }
            return Ok(());
        }
        let mut fractions = vec![T::ZERO; ends.len()];
        engine.backend.best_fractions(&self.search(), x, ends, above, below, &mut fractions)?;
        for peaks in [above, below] {
            peaks.iter_mut().zip(&fractions).for_each(|(peak, &fraction)| *peak = *peak * fraction);
        }
        Ok(())
    }
}
